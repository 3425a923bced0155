//! The rows of `jobs` and `parts`.

use anyhow::Result;
use trident_core::model::Job;

use super::{Cell, Rows, Table};

impl<'a> Rows<'a> {
    /// The row of a job or a part.
    pub(super) fn job(&mut self, job: &'a Job, cpu_seconds: Option<f64>) -> Result<()> {
        let (cgroup, life) = (job.cgroup.as_ref().into(), [job.start.into(), job.end.into()]);
        if let Some(owner) = self.part(job) {
            let row = [&owner[..], &[cgroup, cpu_seconds.into()], &life].concat();
            return self.put(Table::Parts, &row);
        }
        let (run, batch) = (self.run, job.batch.as_deref());
        let row = [
            self.id(job.id.0).into(),
            Cell::Text(&run.header.host.name),
            Cell::Text(&job.name),
            cgroup,
            cpu_seconds.into(),
            self.run_id().into(),
            batch.map(|batch| <&str>::from(batch.scheduler)).into(),
            batch.and_then(|batch| batch.id.as_ref()).into(),
            batch.and_then(|batch| batch.title.as_ref()).into(),
            batch.and_then(|batch| batch.user.as_ref()).into(),
            batch.and_then(|batch| batch.uid).into(),
            batch.and_then(|batch| batch.account.as_ref()).into(),
            batch.and_then(|batch| batch.cpus).into(),
            batch.and_then(|batch| i64::try_from(batch.memory_bytes?).ok()).into(),
        ];
        self.put(Table::Jobs, &[&row[..], &life].concat())
    }

    /// The cells that a part's rows start with. `None` for a job.
    pub(super) fn part(&mut self, part: &'a Job) -> Option<[Cell<'a>; 5]> {
        let (run, job) = (self.run, *self.jobs.get(&part.part_of?)?);
        Some([
            self.id(part.id.0).into(),
            self.id(job.id.0).into(),
            Cell::Text(&run.header.host.name),
            Cell::Text(&job.name),
            Cell::Text(&part.name),
        ])
    }
}
