//! Maps the members of a job's communicators to world ranks, using all of the job's recordings.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::Result;
use trident_core::analysis::mpi::CommunicatorRanks;
use trident_core::analysis::{Identity, IdentityAssigner};
use trident_core::model::{MpiCalls, mpi};

use crate::recording::{Recording, Selection};

/// Building the map takes a pass over all the files, so it is built only when a job needs it.
pub struct JobCommunicators<'a> {
    files: &'a [PathBuf],
    jobs: OnceCell<HashMap<Identity, CommunicatorRanks>>,
}

impl<'a> JobCommunicators<'a> {
    pub fn new(files: &'a [PathBuf]) -> Self {
        Self { files, jobs: OnceCell::new() }
    }

    /// Every call must have the same `selection`.
    pub(super) fn of(
        &self,
        wanted: &Identity,
        selection: Selection,
    ) -> Result<Option<&CommunicatorRanks>> {
        if let Some(jobs) = self.jobs.get() {
            return Ok(jobs.get(wanted));
        }
        let mut jobs: HashMap<Identity, MpiCalls> = HashMap::new();
        for path in self.files {
            let recording = Recording::open(path)?;
            for run in recording.runs() {
                let mut identities = IdentityAssigner::default();
                for job in selection.jobs(run) {
                    let identity = identities.identify(job);
                    let Some(mut calls) = recording.mpi_totals(run, job.id)? else { continue };
                    for rank in calls.ranks.values_mut() {
                        rank.operations.clear();
                        rank.readings.clear();
                    }
                    mpi::add(jobs.entry(identity).or_default(), &calls);
                }
            }
        }
        let ranks = |(job, calls): (_, MpiCalls)| (job, CommunicatorRanks::new(&calls.ranks));
        Ok(self.jobs.get_or_init(|| jobs.into_iter().map(ranks).collect()).get(wanted))
    }
}
