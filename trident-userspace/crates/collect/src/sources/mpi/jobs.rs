//! Finds the job that a rank's calls belong to.

use std::collections::HashSet;

use trident_core::model::JobId;
use trident_ebpf::mpi::Watched;

use crate::sources::owners::OwnerMap;

/// The jobs that a record may name after this interval's sample, and those that end with it.
pub struct Jobs<'a> {
    pub owners: &'a OwnerMap,
    pub known: &'a HashSet<JobId>,
    pub ending: &'a HashSet<JobId>,
    pub last: bool,
}

impl Jobs<'_> {
    /// `None` until the process's job is known, and `Some(None)` if it is in no watched job.
    #[expect(clippy::option_option, reason = "as in `OwnerMap`")]
    pub fn of(&self, process: Watched) -> Option<Option<JobId>> {
        let job = self.owners.processes.get(&(process.owner, process.pid));
        job.map(|job| Some(*job)).or_else(|| self.owners.owners.get(&process.owner).copied())
    }

    /// Fills in a rank's `job` if that is not yet known. Returns whether the rank need not be
    /// measured any longer, or `None` while its job remains unknown.
    pub fn assign(&self, job: &mut Option<JobId>, process: Option<Watched>) -> Option<bool> {
        if job.is_none() {
            *job = self.of(process?)?;
        }
        Some(job.is_none_or(|job| self.is_over(job)))
    }

    pub fn is_over(&self, job: JobId) -> bool {
        self.last || self.ending.contains(&job) || !self.owners.live.contains(&job)
    }
}
