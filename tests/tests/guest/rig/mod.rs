//! Tests through Linux's own Intel and AMD drivers, on the simulated PMU of `tests/rig`. Each runs
//! on all three of its CPUs, with the watchdog on.

mod jobs;
mod mpi;
mod node;
mod sampling;
mod sibling;
mod without_root;

use std::fs;
use std::process::Command;

use trident_tests::figure;
use trident_tests::json::Usage;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Cpu {
    Genoa,
    Skylake,
    SapphireRapids,
}

/// Returns the CPU that this guest simulates. Every test calls this first.
fn require_rig() -> Cpu {
    crate::require_guest();
    assert_eq!(fs::read_to_string("/proc/sys/kernel/nmi_watchdog").unwrap(), "1\n");
    let info = fs::read_to_string("/proc/cpuinfo").unwrap();
    match info.lines().find_map(|line| line.strip_prefix("model\t\t: ")) {
        Some("17") => Cpu::Genoa,
        Some("85") => Cpu::Skylake,
        Some("143") => Cpu::SapphireRapids,
        other => panic!("the rig has no model {other:?}"),
    }
}

/// `tests/rig/simload.c`, kept on CPU 1. `words` are split at spaces.
fn simload(words: &str) -> Command {
    let mut command = Command::new("taskset");
    command.args(["-c", "1", "simload"]).args(words.split_whitespace());
    command
}

/// A collector that runs on the jobs' CPU. Under `-icount` the CPUs take turns, so each of a
/// rotation's four calls to another CPU would take milliseconds, where hardware takes microseconds.
/// Also, a job that is in the kernel when its CPU's turn ends would count no user mode for that
/// long.
fn beside_the_jobs(words: &str) -> Command {
    let mut command = Command::new("taskset");
    command.args(["-c", "1", "trident-bpf", "--format", "json"]).args(words.split_whitespace());
    command
}

/// A column of `tests/rig/rates.txt`, with the answers that its rates were chosen to give.
struct Profile {
    name: &'static str,
    ipc: f64,
    /// In the order of [`LEVEL_1`].
    level_1: [f64; 4],
    memory_bound: f64,
}

const LEVEL_1: [&str; 4] = ["retiring", "frontend_bound", "bad_speculation", "backend_bound"];
const COMPUTE: Profile =
    Profile { name: "compute", ipc: 2.4, level_1: [0.6, 0.1, 0.05, 0.25], memory_bound: 0.05 };
const MEMORY: Profile =
    Profile { name: "memory", ipc: 0.4, level_1: [0.1, 0.05, 0.02, 0.83], memory_bound: 0.747 };

impl Profile {
    /// The largest error in IPC or a share of level 1; infinite if one was not measured.
    fn error(&self, job: &Usage) -> f64 {
        let known = LEVEL_1.into_iter().zip(self.level_1).chain([("ipc", self.ipc)]);
        let errors = known.map(|(name, known)| {
            job.metrics[name].map_or(f64::INFINITY, |shown| (shown - known).abs())
        });
        errors.fold(0.0, f64::max)
    }

    #[track_caller]
    fn check(&self, job: &Usage, tolerance: f64) {
        let error = self.error(job);
        figure!("{}: IPC and level 1 within {error:.4}", self.name);
        assert!(error <= tolerance, "{} is not {:?}", self.name, job.metrics);
    }
}
