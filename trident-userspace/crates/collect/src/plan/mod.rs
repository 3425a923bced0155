//! Decides which events are counted together, and where.

mod assemble;
mod budget;
mod core;
mod defaults;
mod generic;
mod measure;
mod pack;
mod resolve;
mod sampling;
mod syntax;
#[cfg(test)]
mod tests;
mod turns;
mod uncore;

use std::collections::BTreeMap;
use std::sync::Arc;

use trident_core::model::{Group, Note, Place, Series};

pub use assemble::plan;
pub use budget::Budget;
pub(crate) use pack::distinct;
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
    /// Every polling call is timed, however frequent they are.
    pub exact: bool,
}

/// How MPI's ranks are measured.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MpiPlan {
    pub request: MpiRequest,
    /// The event that counts each rank thread's instructions, if exactly one core PMU has it.
    pub instructions: Option<Encoding>,
}

/// A mistake in the events that the user asked for, as opposed to a failure of the machine.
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
    /// The user's aliases for series of the scheduler, such as `task-clock` or `cs`. Each comes
    /// with the name in [`trident_core::model::sched`] that it repeats.
    pub sched_aliases: Vec<(Series, &'static str)>,
    /// One for each kind of core; none without a PMU.
    pub cores: Vec<CorePlan>,
    pub uncore: Vec<UncorePlan>,
    /// Bandwidth or the user's events take turns on the uncore: each interval needs a full round.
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
    /// The PMU's CPUs; `None` for all, including those that come online later.
    pub cpus: Option<Vec<u32>>,
    /// One perf group that is always on: cycles and instructions, or every event if all fit.
    pub steady: Vec<Counter>,
    /// Perf groups that take turns, each of which fits beside `steady`.
    pub rotating: Vec<Vec<Counter>>,
    /// How many of the first rotating groups hold Top-Down's level 1. They get most [`Turns`].
    pub leading: usize,
}

impl CorePlan {
    /// Each event, once.
    pub fn events(&self) -> Vec<Counter> {
        distinct(self.steady.iter().chain(self.rotating.iter().flatten()))
    }
}

/// One group to open on one uncore PMU instance. Readings of one group and place are summed.
#[derive(Clone, Debug, PartialEq)]
pub struct UncorePlan {
    pub group: Arc<Group>,
    /// One for each of the group's series, except the reference series at its start.
    pub encodings: Vec<Encoding>,
    pub cpu: u32,
    pub place: Place,
    /// The group's turn among the instance's rotating groups; `None` if it is always on.
    pub turn: Option<usize>,
}
