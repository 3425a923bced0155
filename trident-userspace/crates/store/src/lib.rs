//! Recordings: writing and reading them, making them from other tools' output, and SQL over them.

pub mod import;
mod os;
pub mod query;
pub mod recording;
