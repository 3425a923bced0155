//! Turns raw counts into totals, metrics and verdicts. It reads only the records it is given.
//!
//! Each folder imports only those above it in this list:
//!
//! - `totals` sums readings exactly.
//! - `metrics` derives counters, gauges and metrics from those sums.
//! - `mpi` derives the figures of a job's MPI calls.
//! - `verdict` says what limits a job.
//! - `paths` says where in the code a job ran and waited.
//! - `phases` finds the stages of a job.
//! - `run` follows the records of one run, and `merge` adds up many runs.
//! - `report` builds what the outputs show, from a run or a merge.
//! - `scaling` and `compare` set two reports against each other.

mod compare;
#[cfg(any(test, feature = "testing"))]
pub mod example;
mod libraries;
mod merge;
pub mod metrics;
pub mod mpi;
pub mod paths;
mod phases;
mod report;
mod run;
pub mod scaling;
#[cfg(test)]
mod tests;
mod totals;
pub mod units;
mod verdict;

pub use compare::{Change, Check, Comparison, Direction, Outcome, Pair, Threshold};
pub use merge::{Identity, IdentityAssigner, Merge, ProcessSets};
pub use metrics::{Amount, Counter, Figures};
pub use report::{HostReport, Imbalance, JobReport, PartReport, Quality, Report};
pub use run::{Accumulator, Amounts, Columns, Curves, Summary, Tallies, Tally};
pub use totals::{Per, SCHEDULER_TIMES, TaskRow, Timeline};
pub use verdict::{Bottleneck, Phase, Verdict};
