//! Waiting, migrating, and what an interval holds.

use trident_tests::scenario::count;
use trident_tests::{Cgroup, Collector, Workload, allowed_cpus, check, figure, require_root, skip};

use crate::verdicts::disk_file;

#[test]
fn run_queue_wait_agrees_with_schedstat() {
    require_root!();
    let cgroup = Cgroup::unique();
    let work = format!("--cpu {} spin 600ms", allowed_cpus()[0]);
    let mut rivals = [(); 2].map(|()| Workload::held_in(&cgroup, &work));
    let collector = Collector::watch(&cgroup, "-I 200ms");
    rivals.iter_mut().for_each(Workload::release);
    let outcomes = rivals.map(Workload::finish);
    let run = collector.stop();
    for truth in outcomes.map(|outcome| outcome.own) {
        let waited = run.job().task(truth.id).run_queue_seconds;
        check::within("run-queue seconds", waited, truth.run_queue_seconds, 0.02);
    }
}

#[test]
fn sleeping_is_neither_run_queue_wait_nor_io_wait() {
    require_root!();
    let (run, outcome) = count("sleeps 4000", "");
    let (job, truth) = (run.job(), &outcome.own);
    figure!("run-queue seconds: {} against {}", job.run_queue_seconds, truth.run_queue_seconds);
    // The task slept for at least 0.2 s, and less than a tenth of that may be taken for either
    // wait.
    assert!((job.run_queue_seconds - truth.run_queue_seconds).abs() < 0.02);
    assert!(job.io_wait_seconds.unwrap() < 0.02, "{:?} s", job.io_wait_seconds);
}

#[test]
fn time_blocked_on_direct_reads_is_io_wait() {
    require_root!();
    let Some(file) = disk_file() else { skip!("/var/tmp is not on a block device") };
    let (run, outcome) = count(&format!("direct-io {}", file.path().display()), "");

    let reading = &outcome.reported[0];
    let blocked = reading.wall_seconds - reading.cpu_seconds - reading.run_queue_seconds;
    let counted = run.job().task(outcome.own.id).io_wait_seconds.unwrap();
    figure!("{counted} s of I/O wait; {blocked} s neither running nor ready to run");
    // `blocked` also holds whatever time a hypervisor took away, so it is only an upper bound.
    assert!(counted > blocked * 0.3 && counted < blocked * 1.1 + 0.005);
}

#[test]
fn migrations_are_counted_exactly() {
    require_root!();
    let [home, away, ..] = allowed_cpus()[..] else { skip!("needs two CPUs") };
    let (run, outcome) =
        count(&format!("--cpu {home} hops {away} {home} --rounds 50 --pages 10"), "");
    assert_eq!(run.job().count("cpu-migrations"), 100);
    check::matches_kernel(run.job(), &outcome);
}

/// The exact bound is tested in a guest, whose clock no hypervisor disturbs.
#[test]
fn the_first_interval_has_nothing_from_before_its_start() {
    require_root!();
    let cpu = allowed_cpus()[0];
    let mut spinner = Workload::held(&format!("--cpu {cpu} spin 2m"));
    spinner.release();
    let run = Collector::start("--all --stacks -I 10ms -d 100ms").finish();
    assert!(run.job().task(spinner.pid()).cpu_seconds > 0.0);
    let first = &run.intervals[0];
    let spun = first.only_job().tasks.iter().filter(|task| task.pid == Some(spinner.pid()));
    let lived: f64 = spun.map(|task| task.cpu_seconds + task.run_queue_seconds).sum();
    // The collector reads an interval after it ends, and before the next one ends.
    let most = first.seconds + run.intervals[1].seconds;
    assert!(lived < most, "one thread lived {lived} s in the first {} s", first.seconds);
}
