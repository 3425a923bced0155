//! The workload: two tasks on one CPU that do nothing but switch.

use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;
use rustix::thread::{CpuSet, sched_getaffinity};

use super::Setup;

/// Short enough that some batch escapes every interrupt but the tick.
pub const ROUND_TRIPS_IN_A_BATCH: u32 = 500;

/// The CPUs that we may run on.
pub fn cpus() -> Result<Vec<usize>> {
    let allowed = sched_getaffinity(None)?;
    Ok((0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect())
}

/// The command line, with one cgroup for each task. It prints nanoseconds per switch.
pub fn words(setup: &Setup, cpu: usize, batches: u32, cgroups: [&Path; 2]) -> Vec<OsString> {
    vec![
        setup.switch_bench.clone().into(),
        "ping".into(),
        format!("--cpu={cpu}").into(),
        format!("--batches={batches}").into(),
        format!("--round-trips={ROUND_TRIPS_IN_A_BATCH}").into(),
        "--cgroup".into(),
        cgroups[0].into(),
        "--partner-cgroup".into(),
        cgroups[1].into(),
    ]
}
