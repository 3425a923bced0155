//! From raw counts to totals and metrics. Pure: it reads nothing but the records it is given.

mod accumulator;
mod cells;
mod combine;
mod compare;
mod counter;
mod course;
mod curves;
#[cfg(any(test, feature = "testing"))]
pub mod example;
mod excerpt;
mod figure;
mod gauge;
mod identity;
mod imbalance;
mod lanes;
mod ledger;
mod libraries;
mod lives;
mod marks;
mod merge;
mod merged;
pub mod metrics;
pub mod mpi;
mod parts;
pub mod paths;
mod peak;
mod phases;
mod quality;
mod report;
pub mod scaling;
mod spans;
mod summary;
mod tally;
mod tasks;
#[cfg(test)]
mod tests;
mod threshold;
mod timeline;
mod traffic;
pub mod units;
mod unreaped;
mod verdict;

pub use accumulator::Accumulator;
pub use cells::SCHEDULER_TIMES;
pub use compare::{Change, Comparison, Pair};
pub use counter::{Amount, Counter};
pub use curves::{Columns, Curves};
pub use gauge::Gauge;
pub use identity::{Identity, Namesakes};
pub use imbalance::Imbalance;
pub use lanes::Lanes;
pub use merge::Merge;
pub use parts::PartReport;
pub use phases::Phase;
pub use quality::Quality;
pub use report::{HostReport, JobReport, Report};
pub use summary::{Figures, Summary};
pub use tally::{Amounts, Tallies, Tally};
pub use tasks::TaskRow;
pub use threshold::{Check, Direction, Outcome, Threshold};
pub use timeline::Timeline;
pub use verdict::{Bottleneck, Verdict};

/// What a job is broken down into.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Per {
    /// The job's totals only
    Job,
    /// One row for each process, with its threads added up
    #[default]
    Process,
    /// One row for each thread
    Thread,
}
