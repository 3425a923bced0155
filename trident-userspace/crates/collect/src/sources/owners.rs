//! The kernel programs charge samples and MPI calls to *owners*. This maps owners to jobs.

use std::collections::{HashMap, HashSet};

use trident_core::model::JobId;
use trident_ebpf::Owner;
use trident_ebpf::stacks::SampleWeight;

/// The state at the end of an interval.
#[derive(Default)]
pub struct OwnerMap {
    /// By the monotonic clock. Later samples belong to the next interval.
    pub time: std::time::Duration,
    /// `None` is an owner that is not watched. The samples of an owner that is not listed wait for
    /// a later interval.
    pub owners: HashMap<Owner, Option<JobId>>,
    /// The processes that belong to another job than their owner does now.
    pub processes: HashMap<(Owner, u32), JobId>,
    /// The samples that the kernel could not send.
    pub lost: Vec<(Owner, SampleWeight)>,
    /// The jobs that go on.
    pub live: HashSet<JobId>,
    /// The job `other`, which holds the tasks of no job.
    pub other: Option<JobId>,
}
