//! The figures that follow from a job's MPI calls: traffic, efficiencies and the network needed.

mod communicators;
mod efficiency;
#[cfg(any(test, feature = "testing"))]
pub mod example;
mod network;
mod outside;
mod rank;
mod report;

pub use communicators::CommunicatorRanks;
pub use efficiency::Efficiency;
pub use network::Network;
pub use rank::{RankReport, Volume, byte_range, moved};
pub use report::MpiReport;
