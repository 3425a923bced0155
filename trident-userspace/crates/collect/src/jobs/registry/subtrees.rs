//! The parts of a job that are processes with their descendants.

use std::collections::HashMap;

use trident_core::model::JobId;

/// A thread that has counts in this interval.
pub struct Thread<'a> {
    pub pid: u32,
    pub parent: u32,
    pub process_start: u64,
    pub process_comm: &'a str,
    /// Its real user and group.
    pub user: [u32; 2],
    /// It has exited and is not the main thread, so its process may have ended already.
    pub is_straggler: bool,
}

/// For each live process that is in a part: that part, and when the process started.
#[derive(Default)]
pub struct Subtrees(HashMap<u32, (JobId, u64)>);

impl Subtrees {
    /// Returns the part of a thread's process, and whether the process has just joined it. Its
    /// parent must have been placed first. If the parent is in no part, `start` may begin one.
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
        // The pid of a parent that has exited may have been reused by a younger process.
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
