//! Runs the `workload` binary.
//!
//! A workload is *held*: it sleeps until the test releases it. Meanwhile the test puts it in a
//! cgroup and starts a collector, so that the collector and the kernel's accounting cover the same
//! span.

use std::path::PathBuf;
use std::process::Command;

use rustix::thread::{CpuSet, sched_getaffinity};

use crate::process::binary;
use crate::{Cgroup, Process, Truth};

pub fn workload_path() -> PathBuf {
    binary("TRIDENT_WORKLOAD", "workload")
}

/// A command for a held workload. `words` are split at spaces.
pub fn workload(words: &str) -> Command {
    let mut command = Command::new(workload_path());
    command.arg("--hold").args(words.split_whitespace());
    command
}

/// The CPUs that a workload may be pinned to.
pub fn allowed_cpus() -> Vec<usize> {
    let allowed = sched_getaffinity(None).expect("a thread may read its own affinity");
    (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect()
}

pub struct Workload {
    process: Process,
    when_held: Truth,
}

/// What the kernel says that a workload did after its release.
pub struct Outcome {
    /// The figures of the first process.
    pub own: Truth,
    /// The figures that the workload printed, usually of its children or threads.
    pub reported: Vec<Truth>,
}

impl Workload {
    pub fn held(words: &str) -> Self {
        Self::hold(&mut workload(words))
    }

    pub fn held_in(cgroup: &Cgroup, words: &str) -> Self {
        Self::hold_in(cgroup, &mut workload(words))
    }

    pub fn hold_in(cgroup: &Cgroup, command: &mut Command) -> Self {
        let held = Self::hold(command);
        cgroup.add(held.pid());
        held
    }

    /// `command` is, or runs, a `workload --hold`.
    pub fn hold(command: &mut Command) -> Self {
        let process = Process::spawn(command);
        process.wait_for("being ready", || process.stdout().ends_with('\n'));
        let when_held = Truth::settled(process.pid()).expect("the workload's accounting");
        Self { process, when_held }
    }

    pub fn pid(&self) -> u32 {
        self.process.pid()
    }

    pub fn release(&mut self) {
        self.process.close_stdin();
    }

    /// Releases the workload if it is still held, and waits for its end.
    pub fn finish(mut self) -> Outcome {
        self.release();
        self.process.wait_for("an exit", || self.process.has_ended());
        let own = Truth::settled(self.pid()).expect("a zombie's accounting").since(&self.when_held);
        let stdout = self.process.wait().expect_status(0).stdout;
        let reported = stdout.lines().skip(1).map(|line| serde_json::from_str(line).expect(line));
        Outcome { own, reported: reported.collect() }
    }
}

impl Outcome {
    /// The first process and the children that it reported.
    pub fn processes(&self) -> impl Iterator<Item = &Truth> {
        [&self.own].into_iter().chain(&self.reported)
    }

    pub fn faults(&self) -> i64 {
        self.processes().map(|truth| truth.faults).sum()
    }
}
