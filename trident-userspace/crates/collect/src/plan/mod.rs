//! Decides which events are counted together, and where.

mod assemble;
mod budget;
mod core;
mod defaults;
mod generic;
mod own;
mod pack;
mod resolve;
mod sampling;
mod syntax;
#[cfg(test)]
mod tests;
mod turns;
mod uncore;

use std::{collections::BTreeMap, sync::Arc};

use trident_core::model::{Group, Note, Place, Series};

pub use assemble::plan;
pub use budget::Budget;
pub use sampling::{Pace, Sampling, SamplingRequest};
pub use turns::Turns;

use crate::host::perf::Encoding;

/// What the user wants counted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Request {
    /// The arguments of `-e`, as typed. With none, the CPU table's default set is counted.
    pub events: Vec<String>,
    pub sampling: Option<SamplingRequest>,
    pub mpi: Option<MpiRequest>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MpiRequest {
    /// Each call is recorded.
    pub trace: bool,
    /// Every poll is timed, however fast they come.
    pub exact: bool,
}

/// How MPI's ranks are measured.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MpiPlan {
    pub request: MpiRequest,
    /// What each of their threads gets a counter of, if the machine has one kind of core that can.
    pub instructions: Option<Encoding>,
}

/// The events were asked for wrongly: a matter of usage, not a failure of the machine.
#[derive(Debug, thiserror::Error, PartialEq, Eq)]
#[error("{0}")]
pub struct EventError(String);

/// An event that can be opened.
#[derive(Clone, Debug, PartialEq)]
pub struct Counter {
    pub series: Series,
    pub encoding: Encoding,
}

/// Everything to count in one run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    /// Per-task events that take no hardware counter (software, tracepoint, `msr`): always on.
    /// Switches and migrations are never here, as the switch program counts them itself.
    pub software: Vec<Counter>,
    /// Other names under which the user asked for a series of the scheduler, such as `task-clock`
    /// or `cs`, each with the name in [`trident_core::model::sched`] that it repeats.
    pub sched_aliases: Vec<(Series, &'static str)>,
    /// One for each kind of core; none without a PMU.
    pub cores: Vec<CorePlan>,
    pub uncore: Vec<UncorePlan>,
    /// Bandwidth or the user's own events are among those that take turns there, so each interval
    /// needs a whole round.
    pub uncore_round_per_interval: bool,
    pub sampling: Option<Sampling>,
    pub mpi: Option<MpiPlan>,
    /// Events that were wanted and cannot be counted here, with the reason.
    pub absent: BTreeMap<String, String>,
    pub notes: Vec<Note>,
    /// Some of the core's events run but stay at zero.
    pub is_filtered: bool,
}

/// The counters of one core PMU.
#[derive(Clone, Debug, PartialEq)]
pub struct CorePlan {
    pub pmu: String,
    /// Its CPUs; `None` for all, those that come online later too.
    pub cpus: Option<Vec<u32>>,
    /// One perf group that is always on: cycles and instructions, or every event if all fit.
    pub steady: Vec<Counter>,
    /// Perf groups that take turns, each of which fits beside `steady`.
    pub rotating: Vec<Vec<Counter>>,
    /// So many of them, from the first, hold Top-Down's level 1, and get most of the [`Turns`].
    pub leading: usize,
}

/// One group to open on one uncore PMU instance. Readings of one group and place are summed.
#[derive(Clone, Debug, PartialEq)]
pub struct UncorePlan {
    pub group: Arc<Group>,
    /// One for each of the group's series, but for the references with which it may start.
    pub encodings: Vec<Encoding>,
    pub cpu: u32,
    pub place: Place,
    /// Its turn among the instance's rotating groups; `None` if it is always on.
    pub turn: Option<usize>,
}
