//! The workload: two tasks on one CPU that do nothing but switch.

use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::thread::{CpuSet, sched_getaffinity};

use super::Setup;

/// Few enough that some batch meets no interrupt other than the timer tick.
pub const ROUND_TRIPS_IN_A_BATCH: u32 = 500;
/// The batches of a timed run.
pub const BATCHES: u32 = 75;

/// The CPUs that we may run on.
pub fn cpus() -> Result<Vec<usize>> {
    let allowed = sched_getaffinity(None)?;
    Ok((0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect())
}

/// The command line of one timed run. It uses the last CPU, as the first takes most interrupts.
pub fn timed_words(setup: &Setup, cgroups: [&Path; 2]) -> Result<Vec<OsString>> {
    Ok(words(setup, cpus()?.pop().context("found no CPU to run on")?, BATCHES, cgroups))
}

/// Runs a command line that includes the workload, and returns the nanoseconds per switch.
pub fn time(words: &[OsString]) -> Result<f64> {
    let output = Command::new(&words[0]).args(&words[1..]).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "{} ended with {}", words[0].display(), output.status);
    String::from_utf8(output.stdout)?.trim().parse().context("the workload printed no time")
}

/// The workload's command line, with one cgroup for each task.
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
