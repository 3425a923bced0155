//! Which job an interval's samples and calls belong to, for the sources that the kernel charges by owner.

use std::collections::{HashMap, HashSet};

use trident_core::model::{Job, JobId, Record};
use trident_ebpf::{Owner, stacks::Worth};

/// Whose the samples were, up to the end of an interval.
#[derive(Default)]
pub struct OwnerMap {
    /// `None` is nobody's that is watched. Those of an owner that is not listed wait.
    pub owners: HashMap<Owner, Option<JobId>>,
    /// The processes that belong to another job than their owner does now.
    pub processes: HashMap<(Owner, u32), JobId>,
    pub lost: Vec<(Owner, Worth)>,
    /// The jobs that go on.
    pub live: HashSet<JobId>,
}

/// The job that a record announces or ends, unless that is a part.
pub fn whole_job(record: &Record) -> Option<&Job> {
    match record {
        Record::Job(job) if job.part_of.is_none() => Some(job),
        _ => None,
    }
}
