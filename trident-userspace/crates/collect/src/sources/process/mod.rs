//! The identities and code mappings of a job's processes.

mod changes;
pub mod identity;
mod mapping;

pub use changes::{Change, Changes, Watch, now_ns};
pub use mapping::{Content, Mapping};
