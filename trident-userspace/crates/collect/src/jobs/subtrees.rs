//! The parts of a job that are processes with their descendants.

use std::collections::HashMap;

use trident_core::model::JobId;

use super::Thread;

/// The part of each live process that is in one, and when that process began.
#[derive(Default)]
pub struct Subtrees(HashMap<u32, (JobId, u64)>);

impl Subtrees {
    /// The part of a thread's process, and whether the process has only now joined it. Its parent
    /// must have come first. `start` may begin a part for it.
    pub fn place(
        &mut self,
        thread: &Thread,
        start: impl FnOnce() -> Option<JobId>,
    ) -> Option<(JobId, bool)> {
        if let Some((part, _)) = self.0.get(&thread.pid) {
            return Some((*part, false));
        }
        if thread.is_straggler {
            return None;
        }
        // The id of a parent that is gone may be a younger process's by now.
        let parent = self.0.get(&thread.parent).filter(|(_, born)| *born <= thread.process_start);
        let part = parent.map(|(part, _)| *part).or_else(start)?;
        self.0.insert(thread.pid, (part, thread.process_start));
        Some((part, true))
    }

    /// Returns the part that the process was in.
    pub fn leave(&mut self, pid: u32) -> Option<JobId> {
        self.0.remove(&pid).map(|(part, _)| part)
    }
}
