//! What is measured, in one vocabulary for sources, the analysis and the outputs.
//!
//! A run on one host is a stream of [`Record`]s that starts with its [`Header`]. A job or task is
//! announced before a sample names it. Records hold raw counts only: metrics are derived later.

mod entity;
mod header;
pub mod mpi;
pub mod printed;
pub mod profile;
mod sample;
pub mod sched;
#[cfg(test)]
mod seeded;
mod series;
mod timeline;
pub mod usage;
mod value;

pub use entity::{Batch, Job, JobId, Place, Task, TaskId, TaskKind};
pub use header::{Header, Host, Note};
pub use mpi::MpiCalls;
pub use profile::Profile;
pub use sample::{Cost, Reading, Sample, TaskSample, Total};
#[cfg(test)]
pub use seeded::seeded;
pub use series::{Group, Series, SeriesKind};
pub use timeline::{Gap, Marker};
pub use value::{Reason, Value};

/// One item in the stream of a run.
#[derive(Clone, Debug, PartialEq)]
pub enum Record {
    /// The large and rare ones are boxed: a crowd of new tasks is many thousand records at once.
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
    /// It comes after its job's first sample, and before its end.
    Profile(Box<Profile>),
    /// As a profile does.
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
