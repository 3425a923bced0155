//! Four CPUs, which go offline and return.

use std::fs;

use trident_tests::{Cgroup, Collector, Outcome, Workload, check, figure};

/// A CPU that is offline until this is dropped.
struct Offline(String);

impl Offline {
    fn take(cpu: usize) -> Self {
        crate::require_guest();
        let switch = format!("/sys/devices/system/cpu/cpu{cpu}/online");
        fs::write(&switch, "0").expect("the CPU goes offline");
        Self(switch)
    }
}

impl Drop for Offline {
    fn drop(&mut self) {
        fs::write(&self.0, "1").expect("the CPU returns");
    }
}

fn fault_on(cpu: usize, cgroup: &Cgroup) -> Outcome {
    Workload::held_in(cgroup, &format!("--cpu {cpu} faults 2000")).finish()
}

/// Checks that the collector counted each of these processes in full.
fn assert_counted(collector: Collector, outcomes: &[Outcome]) -> trident_tests::Run {
    let run = collector.stop();
    let counted: Vec<_> = outcomes.iter().map(|o| run.job().task(o.own.id).faults()).collect();
    let expected: Vec<_> = outcomes.iter().map(Outcome::faults).collect();
    figure!("faults {counted:?} against {expected:?}");
    assert_eq!(counted, expected);
    check::adds_up(&run);
    run
}

#[test]
#[ignore = "needs a guest, whose CPUs it takes offline"]
fn a_cpu_that_goes_and_returns_is_counted_again() {
    crate::require_guest();
    let cgroup = Cgroup::unique();
    let collector = Collector::watch(&cgroup, "-I 200ms");
    let before = fault_on(2, &cgroup);
    let offline = Offline::take(2);
    collector.wait_intervals(2);
    let meanwhile = fault_on(3, &cgroup);
    drop(offline);
    collector.wait_intervals(3);
    let after = fault_on(2, &cgroup);
    let run = assert_counted(collector, &[before, meanwhile, after]);
    assert!(run.summary.note("cpu_hotplug").is_some(), "{}", run.summary.quality);
}

#[test]
#[ignore = "needs a guest, whose CPUs it takes offline"]
fn a_cpu_that_goes_and_returns_within_one_interval_is_counted_again() {
    crate::require_guest();
    let cgroup = Cgroup::unique();
    let collector = Collector::watch(&cgroup, "-I 3s");
    collector.wait_intervals(1);
    drop(Offline::take(2));
    collector.wait_intervals(2);
    let after = fault_on(2, &cgroup);
    assert_counted(collector, &[after]);
}

#[test]
#[ignore = "needs a guest, whose CPUs it takes offline"]
fn a_cpu_that_is_offline_at_the_start_is_counted_once_it_is_online() {
    let offline = Offline::take(1);
    let cgroup = Cgroup::unique();
    let collector = Collector::watch(&cgroup, "-I 200ms");
    let beyond_the_gap = fault_on(3, &cgroup);
    drop(offline);
    collector.wait_intervals(3);
    let newcomer = fault_on(1, &cgroup);
    assert_counted(collector, &[beyond_the_gap, newcomer]);
}

#[test]
#[ignore = "needs a guest, whose CPUs it takes offline"]
fn cpu_time_is_never_lost_and_missed_counts_are_marked() {
    crate::require_guest();
    let cgroup = Cgroup::unique();
    let mut evicted = Workload::held_in(&cgroup, "--cpu 2 spin 2s");
    let collector = Collector::watch(&cgroup, "-I 200ms");
    evicted.release();
    collector.wait_intervals(1);
    let offline = Offline::take(2);
    // A stopped collector cannot reopen the CPU's counters before the job runs there.
    collector.process().signal(rustix::process::Signal::STOP);
    drop(offline);
    let unseen = fault_on(2, &cgroup).own;
    collector.process().signal(rustix::process::Signal::CONT);
    let (run, _) = collector.stop_after(evicted);

    check::within("CPU seconds", run.job().cpu_seconds, cgroup.cpu_seconds(), 0.02);
    let task = run.job().task(unseen.id);
    check::within("CPU seconds on the returned CPU", task.cpu_seconds, unseen.cpu_seconds, 0.02);
    let faults = task.counters["page-faults"];
    let marked = faults.is_none() || task.estimates.contains_key("page-faults");
    assert!(marked || faults == Some(unseen.faults), "{task:?} should be {unseen:?}");
}
