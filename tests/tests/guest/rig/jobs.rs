//! Each job's IPC and Top-Down, through the cores' counters.

use std::time::Duration;
use std::{fs, thread};

use trident_tests::json::Report;
use trident_tests::{Cgroup, Collector, Hierarchy, Process, check, figure, succeed, trident};

use super::{COMPUTE, Cpu, LEVEL_1, MEMORY, Profile, beside_the_jobs, require_rig, simload};

/// A collector with the package's configuration, except that it writes JSON and takes `job-N` for a
/// job.
pub fn service() -> Collector {
    let packaged = include_str!("../../../../dist/config.toml");
    fs::write("/tmp/config.toml", packaged.replace("quiet = true", "")).unwrap();
    Collector::spawn(&mut beside_the_jobs(
        r"--config /tmp/config.toml --job-pattern job-(?<id>\d+)",
    ))
}

fn spin(profile: &str, seconds: f64, cgroup: &Cgroup) -> Process {
    Process::spawn(&mut simload(&format!("spin {profile} {seconds} {}", cgroup.dir())))
}

#[test]
#[ignore = "needs the rig"]
fn two_unlike_jobs_on_one_cpu_each_get_their_own_top_down() {
    require_rig();
    let jobs = [(COMPUTE, Cgroup::unique()), (MEMORY, Cgroup::unique())];
    let collector = Collector::watch(&jobs[0].1, &format!("--cgroup {}", jobs[1].1.dir()));
    for process in jobs.each_ref().map(|(profile, cgroup)| spin(profile.name, 2.0, cgroup)) {
        process.wait().expect_status(0);
    }
    let run = collector.stop();
    assert_eq!(run.summary.note("shared_counters"), None);
    for (profile, cgroup) in &jobs {
        let job = run.summary.job(cgroup.name());
        assert!(job.count("context-switches") > 100, "the jobs took turns");
        profile.check(job, 0.005);
        let memory_bound = job.metrics["memory_bound"].unwrap();
        assert!((memory_bound - profile.memory_bound).abs() < 0.01, "{memory_bound}");
    }
    // One operation in each cycle, at 2 GHz.
    let job = run.summary.job(jobs[0].1.name());
    let flops = job.metrics["flops_per_second"].unwrap() * run.summary.seconds;
    check::within("floating-point operations", flops, 2e9 * job.cpu_seconds, 0.02);
}

#[test]
#[ignore = "needs the rig"]
fn the_service_gives_jobs_of_a_fifth_of_a_second_their_level_1() {
    require_rig();
    let service = service();
    service.wait_intervals(3);
    let profile =
        |number: u64| -> Profile { if number.is_multiple_of(2) { COMPUTE } else { MEMORY } };
    for number in 0..10 {
        // The jobs are far enough apart for the collector to settle, and start at different points
        // of its rotation.
        thread::sleep(Duration::from_millis(300 + 37 * number));
        let cgroup = Hierarchy::usual().named(&format!("job-{number}"));
        spin(profile(number).name, 0.2, &cgroup).wait().expect_status(0);
        cgroup.remove();
    }
    let run = service.stop();
    let errors = (0..10).map(|number| {
        let job = run.summary.jobs.iter().find(|job| job.id == Some(number.to_string()));
        profile(number).error(job.unwrap())
    });
    let errors: Vec<_> = errors.collect();
    figure!("errors in IPC and level 1: {errors:.4?}");
    assert!(errors.iter().filter(|error| **error <= 0.02).count() >= 9);
}

#[test]
#[ignore = "needs the rig"]
fn under_the_service_ipc_always_counts_and_level_1_mostly() {
    let cpu = require_rig();
    let (service, cgroup) = (service(), Hierarchy::usual().named("job-1"));
    spin("sibling", 4.0, &cgroup).wait().expect_status(0);
    let run = service.stop();
    let job = run.summary.jobs.iter().find(|job| job.id.is_some()).unwrap();
    let is_whole = |event: &str| !job.estimates.contains_key(event);
    assert!(is_whole("cycles") && is_whole("instructions"), "{:?}", job.estimates);
    assert!(job.metrics["flops_per_second"].is_some(), "{}", run.summary.quality["absent"]);

    // For each CPU, these are events of level 1 of which no two fit in one group.
    let events: &[&str] = match cpu {
        Cpu::Genoa => &[
            "de_src_op_disp.all",
            "de_no_dispatch_per_slot.no_ops_from_frontend",
            "de_no_dispatch_per_slot.smt_contention",
        ],
        Cpu::Skylake => {
            &["IDQ_UOPS_NOT_DELIVERED.CORE", "UOPS_ISSUED.ANY", "CPU_CLK_UNHALTED.REF_XCLK"]
        }
        Cpu::SapphireRapids => &["TOPDOWN.BACKEND_BOUND_SLOTS"],
    };
    let coverage = |event: &&str| job.count(event) as f64 / job.estimates[*event].unwrap();
    let coverages: Vec<_> = events.iter().map(coverage).collect();
    figure!("coverage of {events:?}: {coverages:.3?}");
    assert!(coverages.iter().all(|coverage| coverage * events.len() as f64 > 0.5));
}

#[test]
#[ignore = "needs the rig"]
fn a_second_collector_and_the_service_both_get_ipc_and_an_estimate_of_level_1() {
    require_rig();
    let (service, cgroup) = (service(), Hierarchy::usual().named("job-2"));
    let second = Collector::spawn(&mut beside_the_jobs(&format!("--cgroup {}", cgroup.dir())));
    spin("compute", 3.0, &cgroup).wait().expect_status(0);
    let [second, service] = [second, service].map(Collector::stop);
    for run in [second, service] {
        assert!(run.summary.note("shared_counters").is_some());
        let job = run.summary.jobs.iter().find(|job| job.name != "other").unwrap();
        check::within("IPC", job.metrics["ipc"].unwrap(), COMPUTE.ipc, 0.005);
        // This kernel tells how long a CPU had the counters, but not how long a job did.
        let error = COMPUTE.error(job);
        figure!("level 1 within {error:.4}");
        let is_marked = run.summary.quality["estimated"]["backend_bound"].is_string();
        assert!(error <= 0.02 || is_marked && error.is_finite(), "{:?}", job.metrics);
    }
}

#[test]
#[ignore = "needs the rig"]
fn level_1_of_a_job_that_keeps_changing_adds_up_or_is_an_estimate() {
    require_rig();
    let mut command = beside_the_jobs("-I 250ms --spare-counters 1 -- simload mixed 2");
    let run = trident_tests::Run::of(&mut command);
    let mut whole = 0;
    for report in run.intervals.iter().chain([&run.summary]) {
        let metrics = &report.only_job().metrics;
        let Some(sum) = LEVEL_1.iter().map(|name| metrics[*name]).sum::<Option<f64>>() else {
            continue;
        };
        let sum = sum + metrics["smt_contention"].unwrap_or(0.0);
        let is_marked = LEVEL_1.iter().all(|name| report.quality["estimated"][name].is_string());
        assert!(is_marked || (sum - 1.0).abs() <= 0.005, "{sum} in {metrics:?}");
        whole += 1;
    }
    assert!(whole >= 7, "only {whole} reports have level 1");
    figure!("back end, of 0.54: {:?}", run.job().metrics["backend_bound"]);
}

/// Checks that a job under the profile `filtered` has IPC, and no other metric of the core.
fn check_filtered(run: &trident_tests::Run) {
    let job = run.job();
    check::within("IPC", job.metrics["ipc"].unwrap(), 1.0, 0.005);
    let others = ["memory_bound", "flops_per_second", "last_level_misses_per_kilo_instruction"];
    for name in LEVEL_1.into_iter().chain(others) {
        assert_eq!(job.metrics[name], None, "{name}");
        let reason = run.summary.quality["absent"][name].as_str().unwrap();
        assert!(reason.contains("not to pass on"), "{name}: {reason}");
    }
    assert_eq!(job.verdict.bottleneck, "unknown", "{}", job.verdict.text);
}

#[test]
#[ignore = "needs the rig"]
fn events_that_a_cloud_filters_are_not_measured() {
    /// Sets the whole machine's profile, until it is dropped.
    struct Filter;
    impl Drop for Filter {
        fn drop(&mut self) {
            Process::run(&mut simload("default default"));
        }
    }
    require_rig();
    let (_filter, cgroup) = (Filter, Cgroup::unique());
    succeed(&mut simload("default filtered"));
    let collector =
        Collector::spawn(&mut beside_the_jobs(&format!("-I 50ms --cgroup {}", cgroup.dir())));
    spin("filtered", 1.5, &cgroup).wait().expect_status(0);
    let run = collector.stop();
    check_filtered(&run);
    assert!(run.summary.note("filtered_events").is_some());
    let counters = &run.job().counters;
    assert!(counters.iter().all(|(name, count)| !name.contains('.') || count.is_none()));
    // That holds even for an interval that counted only events which may truly be zero.
    let busy = run.intervals.iter().map(Report::only_job).filter(|job| job.cpu_seconds > 0.0);
    let flops: Vec<_> = busy.map(|job| job.metrics["flops_per_second"]).collect();
    assert!(flops.len() > 10 && flops.iter().all(Option::is_none), "{flops:?}");
    let doctor = Process::run(&mut trident("doctor")).stdout;
    assert!(doctor.contains("only some hardware events count"), "{doctor}");
}

/// This happens when a virtual machine moves to another host.
#[test]
#[ignore = "needs the rig"]
fn events_that_stop_counting_after_the_start_are_not_measured() {
    require_rig();
    let cgroup = Cgroup::unique();
    let collector = Collector::watch(&cgroup, "");
    // The job's exit runs under the machine's profile, so the events count for a moment.
    spin("filtered", 2.0, &cgroup).wait().expect_status(0);
    check_filtered(&collector.stop());
}
