//! Jobs that are very brief or very many, or that fill the maps.

use std::fs;
use std::process::Command;

use rustix::process::Signal;
use trident_tests::{
    Cgroup, Collector, Hierarchy, Outcome, Process, Run, Workload, check, figure, require_root,
    skip, workload, workload_path,
};

use super::below;

fn brief_jobs(scope: &Cgroup, words: &str) -> Outcome {
    Workload::hold(workload("jobs").arg(scope.dir()).args(words.split(' '))).finish()
}

#[track_caller]
fn each_is_exact(run: &Run, top: &Cgroup, outcome: &Outcome) {
    let jobs = below(run, top);
    assert_eq!(jobs.len(), outcome.reported.len());
    let mut unmeasured = 0;
    for (job, truth) in jobs.iter().zip(&outcome.reported) {
        assert_eq!(job.id, Some(truth.id.to_string()));
        // If a sandbox hides the switch to a task's only time slice, the collector has no baseline
        // for it, and reports the faults as not measured.
        if job.counters["page-faults"].is_some() {
            assert_eq!(job.faults(), truth.faults, "{job:?}");
        } else {
            figure!("the page faults of job {} were not measured", truth.id);
            unmeasured += 1;
        }
        assert_eq!(job.count("context-switches"), truth.switches, "{job:?}");
        assert!((job.cpu_seconds - truth.cpu_seconds).abs() <= 0.02 * truth.cpu_seconds, "{job:?}");
        assert!(job.start.is_some() && job.end.is_some(), "{job:?}");
    }
    assert!(unmeasured <= jobs.len() / 100, "{unmeasured} jobs lack their page faults");
}

#[test]
fn two_hundred_jobs_of_a_few_milliseconds_are_each_counted_exactly() {
    require_root!();
    let Some(v2) = Hierarchy::v2() else { skip!("jobs are born in cgroups of v2") };
    let top = v2.cgroup();
    let scope = top.child("slurmstepd.scope");
    let collector = Collector::start("--jobs");
    let outcome = brief_jobs(&scope, "--count 200 --moved");
    let run = collector.stop();
    each_is_exact(&run, &top, &outcome);
    let longest = below(&run, &top).iter().filter_map(|job| job.seconds).fold(0.0, f64::max);
    figure!("200 jobs are exact; the longest lived {longest:.3} s");
}

#[test]
fn jobs_that_are_gone_before_the_collector_has_seen_their_names_are_exact() {
    require_root!();
    let Some(v2) = Hierarchy::v2() else { skip!("jobs are born in cgroups of v2") };
    let top = v2.cgroup();
    let scope = top.child("slurmstepd.scope");
    let collector = Collector::start("--jobs");
    collector.process().signal(Signal::STOP);
    let outcome = brief_jobs(&scope, "--count 50");
    collector.process().signal(Signal::CONT);
    each_is_exact(&collector.stop(), &top, &outcome);
}

#[test]
#[ignore = "slow"]
fn a_job_that_makes_cgroups_without_end_does_not_crowd_out_the_next() {
    require_root!();
    let top = Cgroup::unique();
    let scope = top.child("slurmstepd.scope");
    let collector = Collector::start("--jobs --max-cgroups 64 -I 50ms");
    let greedy = scope.child("job_1");
    let make = |step: u32| {
        collector.wait_intervals(usize::from(step.is_multiple_of(8)) * 2);
        greedy.child(&format!("step_{step}"))
    };
    let _steps: Vec<_> = (0..72).map(make).collect();
    collector.wait_intervals(3);
    let next = Workload::held_in(&scope.child("job_2"), "faults 100").finish();
    assert_eq!(below(&collector.stop(), &top)[1].faults(), next.faults());
}

#[test]
fn a_fork_storm_that_fills_the_maps_loses_nothing_and_is_marked() {
    require_root!();
    let Some(v2) = Hierarchy::v2() else { skip!("jobs are born in cgroups of v2") };
    let top = v2.cgroup();
    let scope = top.child("slurmstepd.scope");
    let collector = Collector::start("--jobs --exact --max-tasks 64 --max-cgroups 16 -I 100ms");
    let storm = scope.child("job_1");
    let forks = Workload::held_in(&storm, "tree 500");
    // A stopped collector can make room in neither map.
    collector.process().signal(Signal::STOP);
    let forks = forks.finish();
    let crowded_out = brief_jobs(&scope, "--first 100 --count 30");
    let late = scope.child("job_2");
    collector.process().signal(Signal::CONT);
    collector.wait_intervals(5);
    let after = Workload::held_in(&late, "faults 100").finish();
    let run = collector.stop();

    let job = |id: &str| *below(&run, &top).iter().find(|job| job.name == id).expect(id);
    let stormed = job("job_1");
    assert!(stormed.task_named("[overflow]").faults() > 0);
    assert!(stormed.faults() == forks.faults() || !stormed.estimates.is_empty());
    check::within("CPU seconds", stormed.cpu_seconds, storm.cpu_seconds(), 0.02);
    assert!(below(&run, &top).len() < crowded_out.reported.len());
    assert_eq!(job("job_2").faults(), after.faults(), "found once there was room again");
    assert!(run.summary.note("overflow").is_some_and(|text| text.contains("--max-tasks")));
    assert!(run.summary.note("cgroup_overflow").is_some_and(|text| text.contains("--max-cgroups")));
}

#[test]
fn among_many_jobs_a_quiet_one_is_read_less_often_and_still_whole() {
    require_root!();
    let Some(v2) = Hierarchy::v2() else { skip!("jobs are born in cgroups of v2") };
    let top = v2.cgroup();
    let scope = top.child("slurmstepd.scope");
    let collector = Collector::start("--jobs --per job -I 100ms");
    let words = ["crowd", scope.dir(), "--count=80", "--threads=2"];
    let crowd = Process::spawn(Command::new(workload_path()).args(words));
    crowd.wait_for("its jobs", || crowd.stdout().contains('\n'));
    collector.wait_intervals(15);
    let stat = fs::read_to_string(format!("{}/job_80/cpu.stat", scope.dir())).unwrap();
    let run = collector.stop();
    crowd.finish();

    assert!(run.intervals[run.intervals.len() - 3].jobs.len() < 40);
    let microseconds: f64 = stat.split_whitespace().nth(1).unwrap().parse().unwrap();
    let last = below(&run, &top)[79];
    assert!(last.cpu_seconds >= 0.98e-6 * microseconds && last.seconds >= Some(1.0), "{last:?}");
}
