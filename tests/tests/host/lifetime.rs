//! How a collector ends, and how two collectors run at once.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use rustix::process::Signal;
use trident_tests::{
    Cgroup, Collector, Process, Workload, check, figure, require_root, succeed, trident,
    wait_until, workload_path,
};

/// The BPF programs, maps and links that a process holds, as lines such as `map_id:\t7`.
fn held_by(pid: u32) -> BTreeSet<String> {
    let entries = fs::read_dir(format!("/proc/{pid}/fdinfo")).unwrap().flatten();
    let text: String = entries.filter_map(|entry| fs::read_to_string(entry.path()).ok()).collect();
    let is_id =
        |line: &&str| ["prog_id:", "map_id:", "link_id:"].iter().any(|k| line.starts_with(k));
    text.lines().filter(is_id).map(str::to_owned).collect()
}

fn loaded() -> BTreeSet<String> {
    succeed(Command::new(workload_path()).arg("bpf-objects")).lines().map(str::to_owned).collect()
}

/// Checks that no BPF object survives SIGKILL. That covers the counters too, since only a
/// descriptor or a map can keep one open.
fn assert_nothing_survives_kill(collector: &Process) {
    let objects = held_by(collector.pid());
    assert!(objects.iter().any(|id| id.starts_with("prog")), "{objects:?}");
    assert!(objects.iter().any(|id| id.starts_with("map")), "{objects:?}");
    assert!(objects.is_subset(&loaded()));
    collector.signal(Signal::KILL);
    wait_until("the BPF objects to go", || objects.is_disjoint(&loaded()));
    figure!("all {} programs, maps and links are gone", objects.len());
}

#[test]
fn after_kill_9_nothing_remains() {
    require_root!();
    let cgroup = Cgroup::unique();
    let mut job = Workload::held_in(&cgroup, "churn 2m");
    let collector = Collector::watch(&cgroup, "-I 100ms");
    job.release();
    collector.wait_intervals(1);
    assert_nothing_survives_kill(collector.process());
}

#[test]
fn after_kill_9_a_command_that_lives_on_keeps_nothing_loaded() {
    require_root!();
    let collector =
        Process::spawn(trident("--").arg(workload_path()).args(["--hold", "faults", "1"]));
    collector.wait_for("the command's start", || collector.stdout() == "ready\n");
    assert_nothing_survives_kill(&collector);
}

#[test]
fn sigterm_gives_a_summary_that_holds_the_unfinished_interval() {
    require_root!();
    let cgroup = Cgroup::unique();
    let collector = Collector::watch(&cgroup, "-I 1h");
    let outcome = Workload::held_in(&cgroup, "faults 1000").finish();
    collector.process().signal(Signal::TERM);
    check::matches_kernel(collector.finish().job(), &outcome);
}

#[test]
fn two_collectors_at_once_both_count_exactly() {
    require_root!();
    let cgroup = Cgroup::unique();
    let tree = Workload::held_in(&cgroup, "tree 300");
    let options = "--exact -I 100ms -e page-faults";
    let collectors = [(); 2].map(|()| Collector::watch(&cgroup, options));
    let outcome = tree.finish();
    for run in collectors.map(Collector::stop) {
        check::matches_kernel(run.job(), &outcome);
        assert_eq!(run.summary.note("shared_counters"), None, "software events need no counter");
    }
}
