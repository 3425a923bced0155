//! Each job's call stacks and MPI calls, summed over all runs and hosts.

use std::collections::HashMap;

use super::spans::Covered;
use super::{Identity, Spans};
use crate::analysis::paths::Limits;
use crate::model::{MpiCalls, Note, Profile, mpi};

/// A host's name, and the number of a process set on that host.
type HostSet = (String, usize);

#[derive(Default)]
pub struct Details {
    profiles: HashMap<Identity, (Profile, HashMap<HostSet, Covered>)>,
    calls: HashMap<Identity, (MpiCalls, HashMap<mpi::Process, Covered>)>,
    /// The run that is being read: its number, the processes that it saw, and its extent.
    run: (u64, HostSet, Spans),
    pub notes: Vec<Note>,
}

impl Details {
    pub fn begin(&mut self, host: &str, process_set: usize, extent: Spans) {
        self.run = (self.run.0 + 1, (host.to_owned(), process_set), extent);
    }

    /// If several runs sampled the same processes of a job at the same time, only the first counts.
    pub fn add_profile(&mut self, job: &Identity, more: &Profile) {
        let (run, host_set, extent) = &self.run;
        let (sum, covered) = self.profiles.entry(job.clone()).or_default();
        if covered.entry(host_set.clone()).or_default().admits(*run, extent)
            && let Err(note) = Limits::MERGED.add(sum, more)
        {
            note.add_to(&mut self.notes);
        }
    }

    /// If several runs measured a process at the same time, only the first counts.
    pub fn add_calls(&mut self, job: &Identity, mut more: MpiCalls) {
        let (run, _, extent) = &self.run;
        let (sum, covered) = self.calls.entry(job.clone()).or_default();
        more.ranks.retain(|id, _| covered.entry(id.clone()).or_default().admits(*run, extent));
        mpi::add(sum, &more);
    }

    pub fn profile(&self, job: &Identity) -> Option<&Profile> {
        self.profiles.get(job).map(|(sum, _)| sum).filter(|sum| !sum.weights.is_empty())
    }

    pub fn calls(&self, job: &Identity) -> Option<&MpiCalls> {
        self.calls.get(job).map(|(sum, _)| sum)
    }

    pub fn forget(&mut self, job: &Identity) {
        self.profiles.remove(job);
        self.calls.remove(job);
    }
}
