//! Recordings as tables of counts and derived metrics, and SQL over them.

mod communicators;
mod database;
mod files;
pub mod limits;
mod rows;
mod tables;

pub use communicators::JobCommunicators;
pub use database::{Query, may_read};
pub use files::{Ids, Visit, each_run, fingerprint};
pub use rows::{Cell, Source};
pub use tables::{Table, Type};
