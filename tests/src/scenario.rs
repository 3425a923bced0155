//! Whole tests that are repeated on several cgroup layouts and machines.

use crate::{Cgroup, Collector, Hierarchy, Outcome, Run, Workload, check, figure, workload};

/// Counts one workload in a cgroup of its own.
pub fn count(work: &str, options: &str) -> (Run, Outcome) {
    count_in(&Cgroup::unique(), work, options)
}

pub fn count_in(cgroup: &Cgroup, work: &str, options: &str) -> (Run, Outcome) {
    let held = Workload::held_in(cgroup, work);
    Collector::watch(cgroup, options).stop_after(held)
}

/// Checks that a job of short-lived processes is counted exactly, while a neighbour forks and
/// faults too.
pub fn short_lived_processes(cgroup: &Cgroup, children: u32, options: &str) -> Run {
    let elsewhere = Cgroup::unique();
    let mut neighbour = Workload::held_in(&elsewhere, "churn 2m");
    let job = Workload::held_in(cgroup, &format!("tree {children}"));
    let collector = Collector::watch(cgroup, options);
    neighbour.release();
    let (run, outcome) = collector.stop_after(job);

    assert_eq!(outcome.reported.len(), children as usize);
    check::matches_kernel(run.job(), &outcome);
    check::adds_up(&run);
    run
}

/// Checks that a child cgroup that is made and removed during the run counts, and that removing the
/// job's own cgroup ends the run.
pub fn later_sub_cgroup_then_removal(hierarchy: &Hierarchy) {
    let cgroup = hierarchy.cgroup();
    let collector = Collector::start(&format!("--cgroup {}", cgroup.name()));
    let step = cgroup.child("step");
    let rank = step.child("rank");
    let outcome = Workload::held_in(&rank, "faults 3000").finish();
    rank.remove();
    step.remove();
    let path = cgroup.path().to_owned();
    cgroup.remove();
    let run = collector.finish();

    assert_eq!(run.job().cgroup, Some(path));
    check::about_pages(run.job().faults(), 3000);
    check::matches_kernel(run.job(), &outcome);
}

/// Checks that when a thread moves itself through two jobs and out again, each job gets exactly the
/// faults taken in it.
pub fn self_moves(hierarchy: &Hierarchy) {
    let (first, second) = (hierarchy.cgroup(), hierarchy.cgroup());
    let mut command = workload("moves --rounds 5");
    command.arg(hierarchy.home()).args([first.dir(), second.dir()]);
    let walker = Workload::hold(command.args(["--pages", "700,100,300"]));
    let collector = Collector::watch(&first, &format!("--cgroup {}", second.name()));
    let (run, _) = collector.stop_after(walker);

    let faults = [&first, &second].map(|cgroup| run.summary.job(cgroup.name()).faults());
    figure!("faults {faults:?} against [500, 1500]");
    assert_eq!(faults, [500, 1500]);
    check::adds_up(&run);
}

/// Checks that a task that never leaves its CPU has CPU time in every interval.
pub fn spinner_in_every_interval(cgroup: &Cgroup, cpu: usize) {
    let mut spinner = Workload::held_in(cgroup, &format!("--cpu {cpu} --urgent spin 2m"));
    let collector = Collector::watch(cgroup, "-I 200ms");
    spinner.release();
    collector.wait_intervals(1);
    let first = collector.intervals() + 1;
    collector.wait_intervals(6);
    let run = collector.stop();

    for interval in &run.intervals[first..first + 5] {
        let task = interval.only_job().task(spinner.pid());
        assert!(task.cpu_seconds > 0.0 && !task.exited, "{task:?}");
        // CPU time that the collector had held back would arrive all at once.
        assert!(task.cpu_seconds < interval.seconds * 1.5, "{task:?} in {} s", interval.seconds);
    }
    let task = run.job().task(spinner.pid());
    figure!("{} s on a CPU, {} switches", task.cpu_seconds, task.count("context-switches"));
}

/// Checks the peak memory of a command, and of a cgroup in `hierarchy`, when a process takes
/// memory, frees it and exits within one interval.
pub fn spike_in_a_brief_process(hierarchy: &Hierarchy) {
    const BYTES: u32 = 64_000_000;
    let work = format!("spike {BYTES}");
    let of_command = Run::of_command("-I 1h", &work);

    let cgroup = hierarchy.cgroup();
    let (of_cgroup, _) = count_in(&cgroup, &work, "-I 1h");
    for run in [of_command, of_cgroup] {
        let peak = run.job().metrics["memory_peak_bytes"].expect("a peak");
        check::within(&format!("the peak of {}", run.job().name), peak, BYTES.into(), 0.1);
    }
}

/// Repeats `attempt` while the collector says that it missed part of the job. That is the right
/// answer on a kernel that hides some switches, but it leaves nothing exact to check.
pub fn seen_whole<T>(attempt: impl Fn() -> (Run, T)) -> (Run, T) {
    for _ in 0..10 {
        let (run, rest) = attempt();
        if run.job().estimates.is_empty() {
            return (run, rest);
        }
        figure!("repeating a run that has estimates: {}", run.summary.quality["estimated"]);
    }
    panic!("ten runs in a row have estimates")
}
