//! Keeps track of what the recordings hold, to skip copies and to explain an empty selection.

use std::collections::{BTreeSet, HashSet};

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use trident_core::catalog::did_you_mean;
use trident_store::query::fingerprint;
use trident_store::recording::{Recording, Run};

use super::selection;

/// The most jobs that an error lists.
const MAX_LISTED: usize = 20;

#[derive(Default)]
pub struct Inventory {
    runs: HashSet<(u64, Option<(Timestamp, Timestamp)>)>,
    jobs: BTreeSet<String>,
    matched: HashSet<String>,
    /// The first and last time of the runs that have a wanted job.
    times: Option<(Timestamp, Timestamp)>,
    /// Some interval of a wanted job lay in the window.
    pub sampled: bool,
}

impl Inventory {
    /// Returns false for a copy of a run that was added before.
    pub fn add(
        &mut self,
        recording: &Recording,
        run: &Run,
        wanted: &selection::Arguments,
    ) -> Result<bool> {
        self.jobs.extend(run.jobs.iter().map(|job| job.name.clone()));
        let matches = |id: &&String| run.jobs.iter().any(|job| selection::refers_to(id, job));
        self.matched.extend(wanted.jobs.iter().filter(matches).cloned());
        if let Some((_, last)) = run.times
            && (wanted.jobs.is_empty() || wanted.jobs.iter().any(|id| matches(&id)))
        {
            let (start, end) = self.times.unwrap_or((run.header.start, last));
            self.times = Some((start.min(run.header.start), end.max(last)));
        }
        Ok(self.runs.insert((fingerprint(recording, run)?, run.times)))
    }

    pub fn check_jobs(&self, what: &str, wanted: &[String], every_job: bool) -> Result<()> {
        if let Some(id) = wanted.iter().find(|id| !self.matched.contains(*id))
            && (every_job || self.matched.is_empty())
        {
            let mut names: Vec<_> = self.jobs.iter().map(String::as_str).collect();
            names.sort_by_key(|name| !name.contains(id));
            let more = format!("and {} more", names.len().saturating_sub(MAX_LISTED));
            if names.len() > MAX_LISTED {
                names.splice(MAX_LISTED.., [&*more]);
            }
            let names = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
            bail!("no job {id:?} in {what}{}\nThe jobs are: {names}", did_you_mean(id, &self.jobs));
        }
        Ok(())
    }

    pub fn check_times(&self, what: &str) -> Result<()> {
        let Some((start, end)) = self.times else { bail!("there are no intervals in {what}") };
        ensure!(
            self.sampled,
            "no interval of {what} ends between --since and --until\nThe time recorded is {} to {}",
            local_time(start),
            local_time(end)
        );
        Ok(())
    }
}

pub fn local_time(time: Timestamp) -> String {
    time.to_zoned(TimeZone::system()).strftime("%F %T%:z").to_string()
}
