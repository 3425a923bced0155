//! What is measured, in one vocabulary for sources, the analysis and the outputs.
//!
//! A run on one host is a stream of [`Record`]s that starts with its [`Header`]. A job or task is
//! announced before a sample names it. Records hold raw counts only: metrics are derived later.

pub mod constants;
mod entity;
mod header;
mod interval;
mod live_jobs;
pub mod mpi;
mod note;
pub mod printed;
pub mod profile;
mod sample;
pub mod sched;
mod series;
pub mod usage;
mod value;

pub use entity::{Batch, Job, JobId, Place, Scheduler, Task, TaskId, TaskKind};
pub use header::{Header, Host};
pub use interval::{AfterSample, Gap, Interval, Marker};
pub use live_jobs::{Ends, LiveJobs};
pub use mpi::MpiCalls;
pub use note::{Note, NoteCode};
pub use profile::Profile;
pub use sample::{Cost, Reading, Sample, TaskSample, Total};
pub use series::{Group, Series, SeriesKind};
pub use value::{Reason, Value};

/// One item in the stream of a run.
#[derive(Clone, Debug, PartialEq)]
pub enum Record {
    /// Large, rare records are boxed, since a burst of new tasks makes thousands of records.
    Header(Box<Header>),
    /// A job is first seen, or what is known of it has changed.
    Job(Job),
    /// A task is first seen, or has a new name.
    Task(Task),
    Sample(Sample),
    /// Something that limits the measurement came up after the header.
    Note(Note),
    Gap(Gap),
    Marker(Marker),
    /// A profile comes after its job's first sample, and before the job's end.
    Profile(Box<Profile>),
    /// These come in the same span as a job's profiles.
    MpiCalls(Box<MpiCalls>),
}

impl Record {
    pub fn notes(&self) -> &[Note] {
        match self {
            Self::Header(header) => &header.notes,
            Self::Note(note) => std::slice::from_ref(note),
            _ => &[],
        }
    }
}
