//! The sums of jobs, their parts and the node over a stretch of time.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::{
    Timeline,
    cells::{Cells, Layout},
    phases::{Histories, Layouts},
};
use crate::model::{Cost, JobId, MpiCalls, Place, Profile};

pub(super) type Places = BTreeMap<Place, Cells>;

#[derive(Default)]
pub(super) struct Ledger {
    pub end: Timestamp,
    pub length: Duration,
    pub jobs: BTreeMap<JobId, Cells>,
    /// By the job, and then the part.
    pub parts: BTreeMap<(JobId, JobId), Cells>,
    pub node: Places,
    /// Of all jobs together.
    pub cpu_seconds: f64,
    pub cost: Option<Cost>,
    pub timeline: Timeline,
    /// Empty for a single interval.
    pub histories: Histories,
    pub profiles: BTreeMap<JobId, Profile>,
    pub mpi: BTreeMap<JobId, MpiCalls>,
}

impl Ledger {
    pub fn add(&mut self, next: &Self, layouts: Layouts) {
        self.end = next.end;
        self.length += next.length;
        self.cpu_seconds += next.cpu_seconds;
        for (job, cells) in &next.jobs {
            layouts.job.merge(self.jobs.entry(*job).or_default(), cells);
        }
        for (part, cells) in &next.parts {
            layouts.job.merge(self.parts.entry(*part).or_default(), cells);
        }
        for (place, cells) in &next.node {
            layouts.node.merge(self.node.entry(place.clone()).or_default(), cells);
        }
        if let Some(next) = next.cost {
            self.cost.get_or_insert_default().add(next);
        }
    }

    pub fn parts_of(&self, job: JobId) -> impl Iterator<Item = (JobId, &Cells)> {
        let own = self.parts.range((job, JobId(0))..=(job, JobId(u64::MAX)));
        own.map(|((_, part), cells)| (*part, cells))
    }
}

/// The node's own cells, with the counts of all its places added.
pub(super) fn whole_node(places: &Places, layout: &Layout) -> Cells {
    let mut sums = places.get(&Place::Node).cloned().unwrap_or_default();
    for (_, cells) in places.iter().filter(|(place, _)| **place != Place::Node) {
        layout.merge_counts(&mut sums, cells);
    }
    sums
}
