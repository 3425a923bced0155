//! Assertions about a run.

use crate::json::{Job, Usage};
use crate::{Outcome, Run, figure};

/// Prints the error, and fails if it is more than `tolerance`, a fraction of `expected`.
#[track_caller]
pub fn within(what: &str, counted: f64, expected: f64, tolerance: f64) {
    let error = (counted - expected) / expected;
    let text = format!("{what}: {counted} against {expected} ({:+.4} %)", error * 100.0);
    figure!("{text}");
    assert!(error.abs() <= tolerance, "{text}, beyond {} %", tolerance * 100.0);
}

/// Checks that `counted` is one fault for each page, plus the few that any program takes.
#[track_caller]
pub fn about_pages(counted: i64, pages: i64) {
    assert!((pages..pages + 400).contains(&counted), "{counted} faults for {pages} pages");
}

/// Checks that tasks add up to their job in every interval and in the summary, and that the
/// intervals add up to the summary.
#[track_caller]
pub fn adds_up(run: &Run) {
    assert!(!run.summary.jobs.is_empty(), "the summary has no job");
    for job in run.intervals.iter().chain([&run.summary]).flat_map(|report| &report.jobs) {
        let tasks: Vec<&Usage> = job.tasks.iter().map(|task| &**task).collect();
        is_sum("tasks", job, &tasks, &run.events_of(&["usage"]));
    }
    for job in &run.summary.jobs {
        let all = run.intervals.iter().flat_map(|interval| &interval.jobs);
        let parts: Vec<&Usage> = all.filter(|part| part.name == job.name).map(|p| &**p).collect();
        is_sum("intervals", job, &parts, &[]);
    }
}

#[track_caller]
fn is_sum(what: &str, job: &Job, parts: &[&Usage], except: &[&str]) {
    for (event, total) in job.counters.iter().filter(|(event, _)| !except.contains(&event.as_str()))
    {
        let sum: i64 = parts.iter().filter_map(|part| *part.counters.get(event)?).sum();
        assert_eq!(sum, total.unwrap_or(0), "{event}: the {what} of {}, and the job", job.name);
    }
    let times = |usage: &Usage| {
        [usage.cpu_seconds, usage.run_queue_seconds, usage.io_wait_seconds.unwrap_or(0.0)]
    };
    for (index, total) in times(job).into_iter().enumerate() {
        let sum: f64 = parts.iter().map(|part| times(part)[index]).sum();
        assert!((sum - total).abs() < 1e-7, "{what} add up to {sum} s, the job has {total} s");
    }
}

/// Checks that the job has exactly the workload's processes. Each must have the kernel's name,
/// switches and CPU time, and the kernel's faults too unless it is marked as estimated.
#[track_caller]
pub fn matches_kernel(job: &Job, outcome: &Outcome) {
    let mut wrong = Vec::new();
    for truth in outcome.processes() {
        let task = job.task(truth.id);
        let right = task.comm == truth.comm
            && task.exited
            && (task.estimated || task.faults() == truth.faults)
            && task.count("context-switches") == truth.switches
            && (task.cpu_seconds - truth.cpu_seconds).abs() <= truth.cpu_seconds * 0.02;
        if !right {
            wrong.push(format!("{task:?}\n  should be {truth:?}"));
        }
    }
    figure!(
        "{} tasks, {} estimated, {} wrong; {} faults against the kernel's {}",
        job.tasks.len(),
        job.tasks.iter().filter(|task| task.estimated).count(),
        wrong.len(),
        job.faults(),
        outcome.faults()
    );
    assert!(wrong.is_empty(), "{}", wrong[..wrong.len().min(5)].join("\n"));
    assert_eq!(job.tasks.len(), outcome.processes().count(), "tasks in the job");
    assert_eq!(job.faults(), outcome.faults(), "faults of the job");
}
