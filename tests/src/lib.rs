//! The harness of the end-to-end tests. It runs the binary as a user would, on workloads whose
//! answers are known, and uses none of the collector's own code.
//!
//! Any error here should fail the test, so these functions panic instead of returning errors.

mod cgroup;
pub mod check;
mod collector;
mod folder;
mod imported;
pub mod json;
mod log;
pub mod mpi;
mod process;
pub mod scenario;
mod site;
pub mod sql;
mod stacks;
mod synthetic;
mod truth;
mod workload;

pub use cgroup::{Cgroup, Hierarchy};
pub use collector::{Collector, Run, trident, trident_path};
pub use folder::{Folder, set_mode, source};
pub use imported::Imported;
pub use log::{is_root, log, log_skip};
pub use process::{Ended, Process, perf_events, succeed, wait_until};
pub use site::Site;
pub use stacks::{CallStack, CallStacks};
pub use synthetic::{Sampled, Synthetic};
pub use truth::Truth;
pub use workload::{Outcome, Workload, allowed_cpus, workload, workload_path};

/// The uid and gid of `nobody`.
pub const NOBODY: u32 = 65534;
