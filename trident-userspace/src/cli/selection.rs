//! `--job`, `--since` and `--until`: which part of the recordings to read.

use anyhow::{Context, Result};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use trident_core::model::Job;
use trident_store::recording::{Detail, Selection};

/// A smaller number, such as `2026` or `20261225`, is unlikely to mean Unix seconds.
const EARLIEST_UNIX_SECONDS: f64 = 1e8;

#[derive(clap::Args, Clone, Default)]
#[group(id = "selection")]
pub struct Arguments {
    /// Only this job, by its scheduler's id, its name or its cgroup; repeat for more
    #[arg(long = "job", value_name = "ID")]
    pub jobs: Vec<String>,

    /// Only what came after: 2026-12-25, "2026-12-25 10:00", Unix seconds, or 10m (before now)
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub since: Option<Timestamp>,

    /// Only what came up to this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub until: Option<Timestamp>,
}

impl Arguments {
    pub fn wants(&self, job: &Job) -> bool {
        self.jobs.is_empty() || self.jobs.iter().any(|id| refers_to(id, job))
    }

    /// The window, for all jobs. Set `jobs` to a closure that calls [`Self::wants`].
    pub fn window(&self, detail: Detail) -> Selection<'static> {
        Selection { since: self.since, until: self.until, jobs: None, detail }
    }
}

/// Whether `id` is the job's name, its scheduler's id or its cgroup.
pub fn refers_to(id: &str, job: &Job) -> bool {
    job.name == id
        || job.batch.as_ref().is_some_and(|batch| batch.id.as_deref() == Some(id))
        || job.cgroup.as_deref() == Some(id)
}

fn time(text: &str) -> Result<Timestamp> {
    let text = text.trim();
    let unix = || {
        let seconds: f64 = text.trim_start_matches('@').parse().ok()?;
        let since_epoch = jiff::SignedDuration::try_from_secs_f64(seconds).ok()?;
        let meant = text.starts_with('@') || seconds == 0.0 || seconds >= EARLIEST_UNIX_SECONDS;
        Timestamp::from_duration(since_epoch).ok().filter(|_| meant)
    };
    let local = || TimeZone::system().to_timestamp(text.parse::<DateTime>().ok()?).ok();
    let ago = || {
        let length = if text == "now" { "0s" } else { text.trim_end_matches("ago") };
        Timestamp::now().checked_sub(humantime::parse_duration(length).ok()?).ok()
    };
    text.parse().ok().or_else(unix).or_else(local).or_else(ago).context(
        "give a local time (2026-12-25, \"2026-12-25 10:00\"), RFC 3339 \
             (2026-12-25T10:00:00Z), Unix seconds, or how long before now (10m, 2h, 7d)",
    )
}
