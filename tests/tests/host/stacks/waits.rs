//! Time off the CPU is charged to the call stack that waited.

use std::process::Command;

use trident_tests::{Collector, Process, allowed_cpus, check, require_root, trident};

use super::{recorded, sample, with_ways};

#[test]
fn one_long_sleep_and_many_short_ones_each_get_their_length() {
    require_root!();
    let (stacks, printed) = sample(&with_ways(), "exec ./ways long_nap short_naps");
    let slept: Vec<f64> = printed.lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(slept.len(), 2, "{printed}");
    // Only about 500 of the 2,000 short sleeps are sampled.
    for ((way, tolerance), slept) in
        [("by_long_nap", 0.02), ("by_short_naps", 0.2)].into_iter().zip(slept)
    {
        let found = stacks.through(&["_start", "main", way, "usleep", "nanosleep"]);
        let waited = found.sum(|stack| stack.blocked_seconds + stack.run_queue_seconds);
        check::within(way, waited, slept, tolerance);
        assert!(found.sum(|stack| stack.blocked_seconds) > 0.3, "{}", found.folded());
    }
    let ours = stacks.filter(|stack| stack.blocked_seconds > 0.0 && stack.passes(&["irq_work"]));
    assert!(ours.0.is_empty(), "{}", ours.folded());
}

#[test]
fn two_threads_on_one_cpu_each_queue_while_the_other_runs() {
    require_root!();
    let script = format!("exec taskset -c {} ./ways openmp", allowed_cpus()[0]);
    let (stacks, _) = sample(&with_ways(), &script);
    let queued = stacks.through(&["_omp_fn", "burn"]).sum(|stack| stack.run_queue_seconds);
    // The wait is longer if other processes want that CPU too.
    assert!(queued > 0.3, "{queued} s in\n{}", stacks.folded());
}

#[test]
fn a_job_that_hung_before_the_run_shows_where() {
    require_root!();
    let folder = with_ways();
    let job = Process::spawn(Command::new(folder.path("ways")).arg("input"));
    job.wait_for("being ready", || !job.stdout().is_empty());
    folder.succeed(&mut trident(&format!("--stacks -d 500ms --pid {} -o run.trident", job.pid())));
    let stacks = recorded(&folder);
    let found = stacks.through(&["_start", "main", "by_input", "read", "pipe_read"]);
    assert!((0.5..2.0).contains(&found.sum(|stack| stack.blocked_seconds)), "{}", stacks.folded());
}

#[test]
fn a_wait_that_outlasts_the_run_is_shown() {
    require_root!();
    let folder = with_ways();
    let mut job = Process::spawn(Command::new(folder.path("ways")).args(["input", "input"]));
    job.wait_for("being ready", || job.stdout().lines().count() == 1);
    let recording = folder.path("run.trident");
    let words = format!("--stacks -I 100ms --pid {} -o {}", job.pid(), recording.display());
    let collector = Collector::start(&words);
    job.write("\n");
    job.wait_for("the second wait", || job.stdout().lines().count() == 2);
    collector.wait_intervals(6);
    let run = collector.stop();
    let stacks = recorded(&folder);
    let blocked =
        stacks.through(&["_start", "main", "by_input", "read"]).sum(|stack| stack.blocked_seconds);
    let most = 0.1 * run.intervals.len() as f64 + 1.0;
    assert!((0.4..most).contains(&blocked), "{blocked} s in\n{}", stacks.folded());
}
