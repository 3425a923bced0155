//! 32 CPUs.

use std::fs;

use trident_tests::{Cgroup, Collector, Hierarchy, Workload, allowed_cpus, check, scenario};

fn require_32_cpus() {
    crate::require_guest();
    assert_eq!(allowed_cpus().len(), 32);
}

#[test]
#[ignore = "needs a guest with 32 CPUs"]
fn a_task_is_counted_on_every_cpu() {
    require_32_cpus();
    let cpus: Vec<_> = allowed_cpus().iter().map(usize::to_string).collect();
    let (run, outcome) =
        scenario::count(&format!("--cpu 31 hops --pages 100 {}", cpus.join(" ")), "");
    check::about_pages(run.job().faults(), 3200);
    check::matches_kernel(run.job(), &outcome);
    assert_eq!(run.job().count("cpu-migrations"), 32);
}

#[test]
#[ignore = "needs a guest with 32 CPUs"]
fn tasks_on_all_cpus_at_once_are_each_counted_exactly() {
    require_32_cpus();
    let cgroup = Cgroup::unique();
    let start = |cpu| Workload::held_in(&cgroup, &format!("--cpu {cpu} faults {}", 200 + 10 * cpu));
    let mut ranks: Vec<_> = (0..32).map(start).collect();
    let collector = Collector::watch(&cgroup, "--exact -I 200ms");
    ranks.iter_mut().for_each(Workload::release);
    let truths: Vec<_> = ranks.into_iter().map(|rank| rank.finish().own).collect();
    let run = collector.stop();
    for truth in &truths {
        assert_eq!(run.job().task(truth.id).faults(), truth.faults, "{truth:?}");
    }
    check::within("CPU seconds", run.job().cpu_seconds, cgroup.cpu_seconds(), 0.02);
    check::adds_up(&run);
}

#[test]
#[ignore = "needs a guest with 32 CPUs"]
fn a_task_that_never_switches_on_the_last_cpu_shows_in_every_interval() {
    require_32_cpus();
    scenario::spinner_in_every_interval(&Cgroup::unique(), 31);
}

#[test]
#[ignore = "needs a guest with 32 CPUs"]
fn one_busy_thread_underuses_a_cpuset_of_eight() {
    require_32_cpus();
    let hierarchy = Hierarchy::v1("cpuset").unwrap_or_else(|| {
        let v2 = Hierarchy::usual();
        fs::write(v2.home().join("cgroup.subtree_control"), "+cpuset").unwrap();
        v2
    });
    let cgroup = hierarchy.cgroup();
    fs::write(format!("{}/cpuset.cpus", cgroup.dir()), "8-15").unwrap();
    fs::write(format!("{}/cpuset.mems", cgroup.dir()), "0").unwrap();
    let (run, _) = scenario::count_in(&cgroup, "spin 3s", "");
    assert_eq!(run.job().metrics["cpus_allocated"], Some(8.0));
    assert_eq!(run.job().verdict.bottleneck, "underused", "{}", run.job().verdict.text);
}
