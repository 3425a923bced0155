//! Each job's profile over many runs and hosts.

use std::collections::HashMap;

use super::Limits;
use crate::{
    analysis::{
        Identity,
        accumulator::add_note,
        spans::{Covered, Spans},
    },
    model::{Note, Profile},
};

#[derive(Default)]
struct Sum {
    profile: Profile,
    /// The runs that it is of, by their host and lane.
    covered: HashMap<(String, usize), Covered>,
}

#[derive(Default)]
pub struct Profiles {
    sums: HashMap<Identity, Sum>,
    /// The run that is being read: its number, its host and lane, and its extent.
    run: (u64, (String, usize), Spans),
    pub notes: Vec<Note>,
}

impl Profiles {
    pub fn begin(&mut self, host: &str, lane: usize, extent: Spans) {
        self.run = (self.run.0 + 1, (host.to_owned(), lane), extent);
    }

    /// Of runs that sampled a job in one lane of a host at the same time, only the first counts.
    pub fn add(&mut self, job: &Identity, more: &Profile) {
        let (run, lane, extent) = &self.run;
        let sum = self.sums.entry(job.clone()).or_default();
        if sum.covered.entry(lane.clone()).or_default().admits(*run, extent)
            && let Err(note) = Limits::MERGED.add(&mut sum.profile, more)
        {
            add_note(&mut self.notes, &note);
        }
    }

    pub fn of(&self, job: &Identity) -> Option<&Profile> {
        self.sums.get(job).map(|sum| &sum.profile).filter(|sum| !sum.weights.is_empty())
    }

    pub fn forget(&mut self, job: &Identity) {
        self.sums.remove(job);
    }
}
