//! Each controller at `/sys/fs/cgroup/NAME`, and no cgroup v2.

use trident_tests::{Collector, Hierarchy, Workload, check, scenario};

fn hierarchy(controller: &str) -> Hierarchy {
    crate::require_guest();
    assert!(Hierarchy::v2().is_none(), "this guest has cgroup v2");
    Hierarchy::v1(controller).expect("the controller is mounted")
}

#[test]
#[ignore = "needs a cgroup v1 guest"]
fn short_lived_processes_are_each_counted_exactly() {
    let cgroup = hierarchy("cpuacct").cgroup();
    let run = scenario::short_lived_processes(&cgroup, 200, "--exact");
    check::within("CPU seconds", run.job().cpu_seconds, cgroup.cpu_seconds(), 0.02);
}

#[test]
#[ignore = "needs a cgroup v1 guest"]
fn a_job_in_any_one_controller_is_followed_until_it_is_removed() {
    for controller in ["cpuacct", "blkio", "freezer", "pids"] {
        scenario::later_sub_cgroup_then_removal(&hierarchy(controller));
    }
}

#[test]
#[ignore = "needs a cgroup v1 guest"]
fn a_job_in_several_controllers_is_one_job() {
    let cgroups = ["cpuacct", "blkio", "freezer"].map(|name| hierarchy(name).named("job_42"));
    let job = Workload::held("tree 20");
    for cgroup in &cgroups {
        cgroup.add(job.pid());
    }
    let collector = Collector::start("--exact --cgroup job_42");
    let outcome = job.finish();
    check::matches_kernel(collector.stop().job(), &outcome);
}

#[test]
#[ignore = "needs a cgroup v1 guest"]
fn a_thread_that_moves_itself_is_charged_exactly_from_the_move() {
    scenario::self_moves(&hierarchy("cpuacct"));
}

#[test]
#[ignore = "needs a cgroup v1 guest"]
fn a_spike_is_the_peak_with_the_memory_controller() {
    crate::require_guest();
    let Some(memory) = Hierarchy::v1("memory") else {
        trident_tests::skip!("this kernel has no memory controller for cgroup v1")
    };
    scenario::spike_in_a_brief_process(&memory);
}
