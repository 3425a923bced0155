//! `--mpi`: each rank's calls.

mod jobs;
mod probes;

use self::jobs::Jobs;
#[cfg(test)]
pub use self::probes::library;
pub use self::probes::{Feed, Mpi, Probes, Room};
