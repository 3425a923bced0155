//! What a job's MPI calls add up to, and what that says of the program.

mod condense;
mod efficiency;
#[cfg(any(test, feature = "testing"))]
pub mod example;
mod network;
mod notes;
mod outside;
mod rank;
mod report;
mod runs;
mod seating;

pub(super) use condense::condense;
pub use efficiency::Efficiency;
pub use network::Network;
pub use rank::{RankReport, Volume, byte_range, moved};
pub use report::MpiReport;
pub(super) use runs::Runs;
pub use seating::CommunicatorRanks;

pub use crate::model::mpi::add;
