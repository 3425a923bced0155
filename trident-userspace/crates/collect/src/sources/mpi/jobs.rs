//! Which job a rank's calls go to.

use std::collections::HashSet;

use trident_core::model::JobId;
use trident_ebpf::mpi::Watched;

use crate::sources::owners::OwnerMap;

/// Which jobs a record may name after this interval's sample, and which never again.
pub struct Jobs<'a> {
    pub seating: &'a OwnerMap,
    pub known: &'a HashSet<JobId>,
    pub ending: &'a HashSet<JobId>,
    pub last: bool,
}

impl Jobs<'_> {
    /// `None` until that is known, and `Some(None)` for a process of no job that is watched.
    #[expect(clippy::option_option, reason = "as in the seating")]
    pub fn of(&self, who: Watched) -> Option<Option<JobId>> {
        let own = self.seating.processes.get(&(who.owner, who.pid));
        own.map(|job| Some(*job)).or_else(|| self.seating.owners.get(&who.owner).copied())
    }

    pub fn is_over(&self, job: JobId) -> bool {
        self.last || self.ending.contains(&job) || !self.seating.live.contains(&job)
    }
}
