//! An interval has what happened in it, and nothing from before.

use trident_tests::{Cgroup, Collector, Workload, allowed_cpus, require_root};

#[test]
fn the_first_interval_has_nothing_from_before_its_start() {
    require_root!();
    let cgroup = Cgroup::unique();
    let cpu = allowed_cpus()[0];
    let mut rivals = [(); 8].map(|()| Workload::held_in(&cgroup, &format!("--cpu {cpu} spin 2m")));
    rivals.iter_mut().for_each(Workload::release);
    for options in ["", "--stacks"] {
        let run = Collector::watch(&cgroup, &format!("-I 20ms -d 100ms {options}")).finish();
        let first = &run.intervals[0];
        let job = first.only_job();
        // Its two ends take a moment to read.
        let most = first.seconds + 0.002;
        assert!(job.cpu_seconds < most, "{} s on one CPU in {} s", job.cpu_seconds, first.seconds);
        for task in &job.tasks {
            let lived = task.cpu_seconds + task.run_queue_seconds;
            assert!(task.run_queue_seconds < 2.0 * most, "{lived} s in {} s", first.seconds);
        }
    }
}
