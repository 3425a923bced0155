//! From raw counts to totals and metrics. Pure: it reads nothing but the records it is given.

mod accumulator;
mod cells;
mod counter;
#[cfg(test)]
pub mod example;
mod gauge;
pub mod metrics;
mod quality;
mod summary;
mod tasks;
#[cfg(test)]
mod tests;
mod timeline;

pub use accumulator::Accumulator;
pub use cells::SCHEDULER_TIMES;
pub use counter::{Amount, Counter};
pub use gauge::Gauge;
pub use quality::Quality;
pub use summary::{Figures, Summary};
pub use tasks::TaskRow;
pub use timeline::Timeline;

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
