//! Measures a Linux host: what the machine is, which tasks form a job, which events to count, and the
//! sources that count them.

pub mod host;
pub mod jobs;
pub mod plan;
pub mod sources;
