//! Cgroup v2 alone, and two CPUs.

use rustix::time::{ClockId, Timespec, clock_gettime, clock_settime};
use trident_tests::{Hierarchy, Site, check, scenario};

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

#[test]
#[ignore = "needs a cgroup v2 guest"]
fn steps_of_the_clock_lose_nothing_and_are_marked() {
    hierarchy();
    let site = Site::new("");
    let [before, ahead, behind] = site.work();
    let service = site.start();
    let marks = || site.ask::<String>("SELECT label FROM markers WHERE label LIKE 'the clock%'");
    let mut faults = before.finish().faults();
    // The second step returns the clock to times that are already recorded.
    for (done, (seconds, work)) in [(600, ahead), (-605, behind)].into_iter().enumerate() {
        let now = clock_gettime(ClockId::Realtime);
        clock_settime(ClockId::Realtime, Timespec { tv_sec: now.tv_sec + seconds, ..now }).unwrap();
        faults += work.finish().faults();
        service.wait_for("a mark", || marks().len() > done);
    }
    site.stop(service);

    assert_eq!(site.faults(), faults);
    for way in ["forward", "back"] {
        assert!(marks().iter().any(|label| label.contains(way)), "{:?}", marks());
    }
}

#[test]
#[ignore = "needs a cgroup v2 guest"]
fn a_spike_is_the_peak_with_the_memory_controller() {
    std::fs::write(hierarchy().home().join("cgroup.subtree_control"), "+memory").unwrap();
    scenario::spike_in_a_brief_process(&hierarchy());
}
