//! Each job's MPI calls over many runs and hosts.

use std::collections::HashMap;

use super::{Identity, Spans, spans::Covered};
use crate::{
    analysis::mpi,
    model::{MpiCalls, mpi::Process},
};

#[derive(Default)]
struct Sum {
    calls: MpiCalls,
    covered: HashMap<Process, Covered>,
}

#[derive(Default)]
pub struct MpiSums {
    sums: HashMap<Identity, Sum>,
    /// The run that is being read: its number and extent.
    run: (u64, Spans),
}

impl MpiSums {
    pub fn begin(&mut self, extent: Spans) {
        self.run = (self.run.0 + 1, extent);
    }

    /// Of runs that probed a process at the same time, only the first counts.
    pub fn add(&mut self, job: &Identity, mut more: MpiCalls) {
        let (run, extent) = &self.run;
        let Sum { calls, covered } = self.sums.entry(job.clone()).or_default();
        more.ranks.retain(|own, _| covered.entry(own.clone()).or_default().admits(*run, extent));
        mpi::add(calls, &more);
    }

    pub fn of(&self, job: &Identity) -> Option<&MpiCalls> {
        self.sums.get(job).map(|sum| &sum.calls)
    }

    pub fn forget(&mut self, job: &Identity) {
        self.sums.remove(job);
    }
}
