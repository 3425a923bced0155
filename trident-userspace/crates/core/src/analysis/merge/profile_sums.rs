//! Each job's profile over many runs and hosts.

use std::collections::HashMap;

use super::{Identity, Spans, spans::Covered};
use crate::{
    analysis::paths::Limits,
    model::{Note, Profile},
};

#[derive(Default)]
struct Sum {
    profile: Profile,
    /// The runs that it is of, by their host and lane.
    covered: HashMap<(String, usize), Covered>,
}

#[derive(Default)]
pub struct ProfileSums {
    sums: HashMap<Identity, Sum>,
    /// The run that is being read: its number, its host and lane, and its extent.
    run: (u64, (String, usize), Spans),
    pub notes: Vec<Note>,
}

impl ProfileSums {
    pub fn begin(&mut self, host: &str, process_set: usize, extent: Spans) {
        self.run = (self.run.0 + 1, (host.to_owned(), process_set), extent);
    }

    /// Of runs that sampled a job in one lane of a host at the same time, only the first counts.
    pub fn add(&mut self, job: &Identity, more: &Profile) {
        let (run, process_set, extent) = &self.run;
        let sum = self.sums.entry(job.clone()).or_default();
        if sum.covered.entry(process_set.clone()).or_default().admits(*run, extent)
            && let Err(note) = Limits::MERGED.add(&mut sum.profile, more)
        {
            note.add_to(&mut self.notes);
        }
    }

    pub fn of(&self, job: &Identity) -> Option<&Profile> {
        self.sums.get(job).map(|sum| &sum.profile).filter(|sum| !sum.weights.is_empty())
    }

    pub fn forget(&mut self, job: &Identity) {
        self.sums.remove(job);
    }
}
