//! Everything that one interval adds to a run, as one value.

use jiff::Timestamp;
use serde::Serialize;

use super::{Job, JobId, MpiCalls, Note, Place, Profile, Reading, Record, Sample, Task};

/// The sources fill it in. Its fields are in the order of the records that it becomes, so a job is
/// always announced before its counts and ended after them.
#[derive(Debug, Default)]
pub struct Interval {
    pub notes: Vec<Note>,
    /// The jobs and parts that are new or have changed, each job before its parts.
    pub started: Vec<Job>,
    /// The tasks that are new or have a new name.
    pub tasks: Vec<Task>,
    pub markers: Vec<Marker>,
    pub gap: Option<Gap>,
    pub sample: Sample,
    pub after: AfterSample,
}

/// What follows a sample. Naming call paths takes time, so this can also come between two samples.
#[derive(Debug, Default)]
pub struct AfterSample {
    pub mpi_calls: Vec<MpiCalls>,
    pub profiles: Vec<Profile>,
    pub notes: Vec<Note>,
    /// The jobs and parts that have ended, each job after its parts.
    pub ended: Vec<Job>,
}

impl Interval {
    pub fn add_node_reading(&mut self, place: Place, reading: Reading) {
        let node = &mut self.sample.node;
        match node.binary_search_by(|(known, _)| known.cmp(&place)) {
            Ok(at) => node[at].1.push(reading),
            Err(at) => node.insert(at, (place, vec![reading])),
        }
    }

    pub fn into_records(self) -> Vec<Record> {
        (self.notes.into_iter().map(Record::Note))
            .chain(self.started.into_iter().map(Record::Job))
            .chain(self.tasks.into_iter().map(Record::Task))
            .chain(self.markers.into_iter().map(Record::Marker))
            .chain(self.gap.map(Record::Gap))
            .chain([Record::Sample(self.sample)])
            .chain(self.after.into_records())
            .collect()
    }
}

impl AfterSample {
    /// The jobs that have ended, without the parts.
    pub fn ended_jobs(&self) -> impl Iterator<Item = JobId> {
        self.ended.iter().filter(|job| job.part_of.is_none()).map(|job| job.id)
    }

    pub fn into_records(self) -> Vec<Record> {
        (self.mpi_calls.into_iter().map(|calls| Record::MpiCalls(calls.into())))
            .chain(self.profiles.into_iter().map(|profile| Record::Profile(profile.into())))
            .chain(self.notes.into_iter().map(Record::Note))
            .chain(self.ended.into_iter().map(Record::Job))
            .collect()
    }
}

/// A stretch of time without samples. Its counts are unknown, not zero.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Gap {
    pub start: Timestamp,
    pub end: Timestamp,
    pub reason: String,
}

impl Gap {
    /// Whether `next` continues this gap. A pause is recorded one interval at a time.
    pub fn is_continued_by(&self, next: &Self) -> bool {
        self.end == next.start && self.reason == next.reason
    }
}

/// A labelled moment, from an import or from the collector, such as a step of the clock.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Marker {
    pub time: Timestamp,
    pub label: String,
}
