//! Counts are exact, or say that they are not.

use std::process::Command;

use trident_tests::{
    Cgroup, Collector, Hierarchy, Imported, Process, Run, Workload, allowed_cpus, check, figure,
    require_root, scenario, skip, trident, workload_path,
};

#[test]
fn two_thousand_short_lived_processes_are_each_counted_exactly() {
    require_root!();
    let cgroup = Cgroup::unique();
    let run = scenario::short_lived_processes(&cgroup, 2000, "--exact -I 200ms");
    assert!(run.job().tasks.iter().all(|task| !task.estimated));
    check::within("CPU seconds", run.job().cpu_seconds, cgroup.cpu_seconds(), 0.02);
    let shortest = run.job().tasks.iter().map(|task| task.cpu_seconds).fold(f64::MAX, f64::min);
    figure!("the shortest life took {:.0} µs of CPU time", shortest * 1e6);
}

#[test]
fn without_exact_every_task_not_marked_as_estimated_is_counted_exactly() {
    require_root!();
    let cgroup = Cgroup::unique();
    let run = scenario::short_lived_processes(&cgroup, 2000, "");
    let checked = run.job().tasks.iter().filter(|task| !task.estimated).count();
    assert!(checked >= 200, "only {checked} tasks are exact");
    check::within("CPU seconds", run.job().cpu_seconds, cgroup.cpu_seconds(), 0.02);
}

#[test]
fn a_job_that_exists_only_in_cgroup_v1_is_counted_exactly() {
    require_root!();
    let Some(hierarchy) = Hierarchy::v1("cpuacct") else { skip!("cgroup v1 is not mounted") };
    let cgroup = hierarchy.cgroup();
    let run = scenario::short_lived_processes(&cgroup, 300, "--exact");
    check::within("CPU seconds", run.job().cpu_seconds, cgroup.cpu_seconds(), 0.02);
}

#[test]
fn cpu_time_of_50_microsecond_sleeps_agrees_with_cpu_stat() {
    require_root!();
    let cgroup = Cgroup::unique();
    let (run, outcome) = scenario::count_in(&cgroup, "sleeps 10000", "-I 200ms");
    check::within("CPU seconds", run.job().cpu_seconds, cgroup.cpu_seconds(), 0.02);
    check::matches_kernel(run.job(), &outcome);
}

/// Checks what must hold with or without `--exact`.
fn storm(options: &str) -> Run {
    let work = format!("--cpu {} --urgent alternate 40000", allowed_cpus()[0]);
    let (run, outcome) = scenario::count(&work, options);

    let rate = run.job().count("context-switches") as f64 / run.job().cpu_seconds;
    figure!("{rate:.0} switches a second");
    check::matches_kernel(run.job(), &outcome);
    check::adds_up(&run);
    for truth in &outcome.reported {
        let faults = run.job().task(truth.id).faults() as f64;
        check::within(&format!("faults of {}", truth.comm), faults, truth.faults as f64, 0.05);
    }
    run
}

#[test]
fn a_storm_of_alternating_tasks_has_an_exact_total_and_shares_within_5_percent() {
    require_root!();
    storm("");
}

#[test]
fn exact_estimates_nothing_even_in_a_storm() {
    require_root!();
    assert!(storm("--exact").job().tasks.iter().all(|task| !task.estimated));
}

#[test]
fn a_full_map_overflows_into_a_named_bucket_and_the_total_stays_exact() {
    require_root!();
    let (run, (outcome, cgroup)) = scenario::seen_whole(|| {
        let cgroup = Cgroup::unique();
        let tree = Workload::held_in(&cgroup, "tree 500");
        let collector = Collector::watch(&cgroup, "--exact --max-tasks 16");
        // A stopped collector cannot make room in the map, however slowly the processes come.
        collector.process().signal(rustix::process::Signal::STOP);
        let outcome = tree.finish();
        collector.process().signal(rustix::process::Signal::CONT);
        (collector.stop(), (outcome, cgroup))
    });

    let (job, bucket) = (run.job(), run.job().task_named("[overflow]"));
    figure!(
        "{} of {} faults overflowed; the kernel has {}",
        bucket.faults(),
        job.faults(),
        outcome.faults()
    );
    assert!(bucket.bucket && bucket.faults() > 0);
    assert_eq!(job.faults(), outcome.faults());
    assert_eq!(job.count("context-switches"), outcome.processes().map(|t| t.switches).sum::<i64>());
    check::within("CPU seconds", job.cpu_seconds, cgroup.cpu_seconds(), 0.02);
    check::adds_up(&run);
    assert!(run.summary.note("overflow").expect("a note").contains("--max-tasks"));
}

#[test]
fn exited_tasks_make_room_in_the_map() {
    require_root!();
    let cgroup = Cgroup::unique();
    let collector = Collector::watch(&cgroup, "--exact --max-tasks 64 -I 100ms");
    for _ in 0..6 {
        Workload::held_in(&cgroup, "tree 19").finish();
        collector.wait_intervals(2);
    }
    let run = collector.stop();
    assert_eq!(run.summary.note("overflow"), None);
    assert_eq!(run.job().tasks.len(), 120);
}

/// Imports `perf stat` from each of its forms, and counts the same command.
#[test]
fn imported_perf_stat_agrees_with_the_collector() {
    require_root!();
    let script = format!("exec '{}' faults 20000 >/dev/null", workload_path().display());
    let command = ["sh", "-c", &script];
    let run = Run::of(trident("--format json -e page-faults --").args(command));
    let ours = run.job().count("page-faults");
    for form in ["", "-x,", "-x;", "-j"] {
        for mode in ["", "-I 10", "-I 10 --summary", "-r 2"] {
            let words = format!("stat -e task-clock,page-faults {form} {mode} --");
            let mut perf = Command::new("perf");
            let ended =
                Process::run(perf.args(words.split_whitespace()).args(command)).expect_status(0);
            let theirs = Imported::text(ended.stderr, "").total("page-faults");
            // Two runs differ by the few faults of starting a process.
            assert!((theirs - ours).abs() < ours / 100, "{form} {mode}: {theirs} and {ours}");
        }
    }
}
