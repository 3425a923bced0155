//! What is known of a job's processes beside their counts: who they are, and what code they map.

mod changes;
pub mod identity;
mod mapping;

pub use changes::{Change, Changes, Watch, now_ns};
pub use mapping::{Content, Mapping};
