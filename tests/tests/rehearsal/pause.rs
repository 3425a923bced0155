//! A pause on a server with rotating groups and uncore PMUs.

use tempfile::TempDir;
use trident_tests::{Cgroup, Collector, Process, Workload, require_reference, trident};

use crate::{check_figures, servers::SAPPHIRE_RAPIDS};

#[test]
fn a_pause_closes_the_uncore_too_and_no_rate_suffers() {
    require_stage!();
    let reference = require_reference!();
    let (server, folder, cgroup) = (&SAPPHIRE_RAPIDS, TempDir::new().unwrap(), Cgroup::unique());
    let (sysfs, control) = (server.sysfs(&reference), folder.path().display());
    let mut job = Workload::held_in(&cgroup, "spin 2m");
    job.release();
    let with_control = |words: &str| trident(&format!("{words} --control-dir {control}"));
    let mut command = with_control("--format json -I 250ms --spare-counters 2");
    command.args(["--cgroup", cgroup.dir()]).arg("--sysfs").arg(sysfs.path());
    let collector = Collector::spawn(command.env("PERF_CPUID", server.cpu_id));
    let open = collector.process().perf_events();

    Process::run(&mut with_control("pause")).expect_status(0);
    assert_eq!(collector.process().perf_events(), 0);
    let paused = collector.intervals() + 2;
    collector.wait_intervals(4);
    Process::run(&mut with_control("resume")).expect_status(0);
    assert_eq!(collector.process().perf_events(), open);
    collector.wait_intervals(8);
    let process = collector.process();
    process.signal(rustix::process::Signal::INT);
    process.wait_for("an exit", || process.has_ended());
    check_figures(server, &serde_json::from_str(process.stdout().lines().last().unwrap()).unwrap());

    let interval = &collector.finish().intervals[paused];
    assert!(interval.only_job().cpu_seconds > 0.0);
    assert_eq!(interval.only_job().metrics["ipc"], None);
    assert!(interval.node["metrics"]["memory_read_bytes_per_second"].is_null());
}
