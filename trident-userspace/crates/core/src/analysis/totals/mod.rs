//! Exact sums of readings: of jobs, their parts and tasks, and the node.

mod downsampled;
mod layout;
mod snapshot;
mod tasks;
mod timeline;

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use crate::model::{Cost, JobId, MpiCalls, Place, Profile};

pub use self::downsampled::DownsampledJobs;
pub use self::layout::{Counts, Layout, Layouts, PackedCounts, SCHEDULER_TIMES, SeriesIndex};
pub use self::snapshot::{NodeDelta, Snapshot};
pub use self::tasks::{FOLDED, Key, MAX_EXITED_TASKS, Per, Rows, TaskRow, Tasks};
pub use self::timeline::Timeline;

pub type Places = BTreeMap<Place, Counts>;

/// The sums over one interval, or over a whole run.
#[derive(Default)]
pub struct Totals {
    pub end: Timestamp,
    pub length: Duration,
    pub jobs: BTreeMap<JobId, Counts>,
    /// Keyed by the job and then the part.
    pub parts: BTreeMap<(JobId, JobId), Counts>,
    pub node: Places,
    /// The CPU time of all jobs together.
    pub cpu_seconds: f64,
    pub cost: Option<Cost>,
    pub timeline: Timeline,
    /// These two are empty for a single interval.
    pub profiles: BTreeMap<JobId, Profile>,
    pub mpi: BTreeMap<JobId, MpiCalls>,
}

impl Totals {
    pub fn add(&mut self, next: &Self, layouts: Layouts) {
        self.end = next.end;
        self.length += next.length;
        self.cpu_seconds += next.cpu_seconds;
        for (job, counts) in &next.jobs {
            layouts.job.merge(self.jobs.entry(*job).or_default(), counts);
        }
        for (part, counts) in &next.parts {
            layouts.job.merge(self.parts.entry(*part).or_default(), counts);
        }
        for (place, counts) in &next.node {
            layouts.node.merge(self.node.entry(place.clone()).or_default(), counts);
        }
        if let Some(next) = next.cost {
            self.cost.get_or_insert_default().add(next);
        }
    }

    pub fn parts_of(&self, job: JobId) -> impl Iterator<Item = (JobId, &Counts)> {
        self.parts.range(job.parts()).map(|((_, part), counts)| (*part, counts))
    }
}

/// The node's own sums, with the counts of all its sockets and devices added.
pub fn whole_node(places: &Places, layout: &Layout) -> Counts {
    let mut sums = places.get(&Place::Node).cloned().unwrap_or_default();
    for (_, counts) in places.iter().filter(|(place, _)| **place != Place::Node) {
        layout.merge_counts(&mut sums, counts);
    }
    sums
}
