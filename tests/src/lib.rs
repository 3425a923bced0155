//! The harness of the end-to-end tests. It runs the binary as a user would, on workloads whose
//! answers are known, and uses none of the collector's own code.
//!
//! Any error here should fail the test, so these functions panic instead of returning errors.

mod cgroup;
pub mod check;
mod collector;
mod imported;
pub mod json;
pub mod mpi;
mod paths;
mod planted;
mod process;
mod remark;
pub mod scenario;
mod site;
mod truth;
mod workload;

pub use cgroup::{Cgroup, Hierarchy};
pub use collector::{Collector, Run, trident, trident_path};
pub use imported::Imported;
pub use paths::{CallPath, CallPaths};
pub use planted::{Planted, Sampled};
pub use process::{Ended, Process, perf_events, wait_until};
pub use remark::{is_root, remark};
pub use site::Site;
pub use truth::Truth;
pub use workload::{Outcome, Workload, allowed_cpus, workload, workload_path};
