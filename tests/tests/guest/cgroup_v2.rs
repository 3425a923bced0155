//! Cgroup v2 alone, and two CPUs.

use trident_tests::{Hierarchy, check, scenario};

fn hierarchy() -> Hierarchy {
    crate::require_guest();
    assert!(Hierarchy::v1("cpuacct").is_none(), "this guest has cgroup v1");
    Hierarchy::v2().expect("cgroup v2 is mounted")
}

#[test]
#[ignore = "needs a cgroup v2 guest"]
fn short_lived_processes_are_each_counted_exactly() {
    let cgroup = hierarchy().cgroup();
    let run = scenario::short_lived_processes(&cgroup, 200, "--exact");
    check::within("CPU seconds", run.job().cpu_seconds, cgroup.cpu_seconds(), 0.02);
}

#[test]
#[ignore = "needs a cgroup v2 guest"]
fn a_later_sub_cgroup_counts_and_removal_ends_the_run() {
    scenario::later_sub_cgroup_then_removal(&hierarchy());
}

#[test]
#[ignore = "needs a cgroup v2 guest"]
fn a_thread_that_moves_itself_is_charged_exactly_from_the_move() {
    scenario::self_moves(&hierarchy());
}

#[test]
#[ignore = "needs a cgroup v2 guest"]
fn a_task_that_never_switches_shows_in_every_interval() {
    scenario::spinner_in_every_interval(&hierarchy().cgroup(), 1);
}
