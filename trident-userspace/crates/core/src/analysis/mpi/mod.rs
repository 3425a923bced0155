//! The figures that follow from a job's MPI calls: traffic, efficiencies and the network needed.

mod condense;
mod efficiency;
#[cfg(any(test, feature = "testing"))]
pub mod example;
mod network;
mod notes;
mod outside;
mod rank;
mod report;

mod communicators;

pub(super) use condense::condense;
pub use efficiency::Efficiency;
pub use network::Network;
pub use rank::{RankReport, Volume, byte_range, moved};
pub use report::MpiReport;

pub use communicators::CommunicatorRanks;

pub use crate::model::mpi::add;
use crate::{
    catalog::Catalog,
    model::{Host, MpiCalls},
};

/// `host` finds a host by its name.
pub(super) fn report<'a>(
    calls: &'a MpiCalls,
    catalog: &'a Catalog,
    host: impl Fn(&str) -> &'a Host,
) -> MpiReport<'a> {
    let mut report = MpiReport::new(calls, catalog, host);
    report.notes = notes::of(&report, &calls.obstacles);
    report
}
