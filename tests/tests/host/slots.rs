//! More threads than the task map has slots.

use std::process::Command;

use trident_tests::json::Job;
use trident_tests::{
    Cgroup, Collector, NOBODY, Process, Workload, check, require_root, workload_path,
};

use crate::confined;

/// What the workload prints once its threads have started.
const STARTED: &str = "started\n";

/// Starts threads in `cgroup`, which [`Process::finish`] lets write and sleep.
fn start(cgroup: &Cgroup, user: u32, threads: u32, rounds: u32) -> Process {
    let mut inner = Command::new("/proc/self/fd/3");
    inner.args(["writers", &threads.to_string(), &rounds.to_string()]);
    // The program is run through a descriptor, as its user may be unable to reach its path.
    let script = format!(
        r#"echo 0 >{}/cgroup.procs && exec setpriv --reuid={user} "$@" 3<"$0""#,
        cgroup.dir()
    );
    let path = workload_path();
    let shell = ["sh", "-c", &script, path.to_str().unwrap()];
    let process = Process::spawn(&mut confined::under(&shell, &inner));
    process.wait_for("its threads", || process.stdout() == STARTED);
    process
}

/// Checks the totals of a job with this many processes, and this many threads in all.
#[track_caller]
fn has_the_totals_of(job: &Job, (processes, threads): (u32, u32), rounds: u32, seconds: f64) {
    // Each process also wrote `0` to enter the cgroup, and then `started`, each with a newline.
    let expected = i64::from(threads * rounds * 1000 + processes * 10);
    let missing = expected - job.count("file-write-bytes");
    // Where the kernel hides a switch to a thread without a slot, the collector says so.
    let hides =
        !job.estimates.is_empty() || job.tasks.iter().any(|task| task.bucket && task.estimated);
    assert!(
        missing == 0 || hides && (0..expected / 50).contains(&missing),
        "{missing} bytes missing"
    );
    let blocked = (job.count("sleep-time") + job.count("lock-wait-time")) as f64 / 1e9;
    // A thread that is preempted on its way to sleep spends some of that time in the run queue.
    let waited = blocked + job.run_queue_seconds;
    let (least, most) =
        (f64::from(threads * rounds) * 0.05, f64::from(threads + processes) * seconds);
    assert!(waited >= least && blocked >= least / 2.0 && waited < most, "{waited} s of {least} s");
}

#[test]
fn a_job_that_has_no_slots_keeps_its_totals() {
    require_root!();
    let cgroup = Cgroup::unique();
    let collector = Collector::watch(&cgroup, "--max-tasks 2 -I 100ms");
    start(&cgroup, 0, 100, 10).finish();
    let run = collector.stop();
    has_the_totals_of(run.job(), (1, 100), 10, run.summary.seconds);
    assert!(run.job().task_named("[overflow]").count("file-write-bytes") >= 980_000);
    check::adds_up(&run);
}

#[test]
fn the_migrations_of_a_thread_without_a_slot_are_counted() {
    require_root!();
    let [home, away, ..] = trident_tests::allowed_cpus()[..] else {
        trident_tests::skip!("needs two CPUs")
    };
    let cgroup = Cgroup::unique();
    let holder = start(&cgroup, 0, 0, 0);
    let collector = Collector::watch(&cgroup, "--max-tasks 1");
    let hops = Workload::held_in(&cgroup, &format!("--cpu {home} hops {away} {home} --rounds 50"));
    let (run, _) = collector.stop_after(hops);
    assert_eq!(run.job().task_named("[overflow]").count("cpu-migrations"), 100);
    holder.finish();
}

#[test]
#[ignore = "slow"]
fn a_job_of_16_500_threads_leaves_slots_for_the_next_and_both_are_exact() {
    require_root!();
    let [large, small] = [(); 2].map(|()| Cgroup::unique());
    let collector =
        Collector::watch(&large, &format!("--max-tasks 16384 --cgroup {}", small.dir()));
    // One process cannot have so many stacks mapped.
    let crowds = [(); 2].map(|()| start(&large, 0, 8250, 1));
    start(&small, 0, 4, 10).finish();
    for crowd in crowds {
        crowd.finish();
    }
    let summary = collector.stop().summary;
    has_the_totals_of(summary.job(large.name()), (2, 16_500), 1, summary.seconds);
    has_the_totals_of(summary.job(small.name()), (1, 4), 10, summary.seconds);
    assert!(summary.job(small.name()).tasks.iter().all(|task| !task.bucket));
}

#[test]
fn a_user_with_many_jobs_leaves_slots_for_the_next() {
    require_root!();
    let (theirs, ours) = ([(); 4].map(|()| Cgroup::unique()), Cgroup::unique());
    let named: Vec<_> = theirs.iter().map(|cgroup| format!("--cgroup {}", cgroup.dir())).collect();
    let collector = Collector::watch(&ours, &format!("--max-tasks 128 {}", named.join(" ")));
    let _crowds = theirs.each_ref().map(|cgroup| start(cgroup, NOBODY, 128, 0));
    start(&ours, 0, 4, 1).finish();
    let summary = collector.stop().summary;
    assert!(summary.note("overflow").is_some());
    assert!(summary.job(ours.name()).tasks.iter().all(|task| !task.bucket));
}
