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
    /// The runs that it is of, by their host.
    covered: HashMap<String, Covered>,
}

#[derive(Default)]
pub struct Profiles {
    sums: HashMap<Identity, Sum>,
    /// The run that is being read: its number, host and extent.
    run: (u64, String, Spans),
    pub notes: Vec<Note>,
}

impl Profiles {
    pub fn begin(&mut self, host: &str, extent: Spans) {
        self.run = (self.run.0 + 1, host.to_owned(), extent);
    }

    /// Of runs that sampled a job on one host at the same time, only the first counts.
    pub fn add(&mut self, job: &Identity, more: &Profile) {
        let (run, host, extent) = &self.run;
        let sum = self.sums.entry(job.clone()).or_default();
        if sum.covered.entry(host.clone()).or_default().admits(*run, extent)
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
