//! `-e`, and the default set.

use std::path::Path;
use std::process::Command;

use trident_tests::scenario::seen_whole;
use trident_tests::{Collector, Process, Run, check, require_root, skip, trident, workload_path};

use crate::confined;
use trident_tests::scenario::count;

fn has_pmu() -> bool {
    let devices = Path::new("/sys/bus/event_source/devices").read_dir().unwrap();
    devices.flatten().any(|pmu| pmu.file_name() == "cpu" || pmu.path().join("cpus").exists())
}

#[test]
fn perfs_names_aliases_and_raw_syntax_all_count() {
    require_root!();
    let options = "-e faults,minor-faults,major-faults -e software/config=2/,cs";
    let (run, outcome) = seen_whole(|| count("faults 5000", options));
    let job = run.job();
    assert_eq!(job.count("faults"), outcome.faults());
    assert_eq!(job.count("software/config=2/"), outcome.faults());
    assert_eq!(job.count("minor-faults") + job.count("major-faults"), outcome.faults());
    assert_eq!(job.count("cs"), outcome.own.switches);
    check::adds_up(&run);
}

#[test]
fn modifiers_split_user_mode_from_kernel_mode() {
    require_root!();
    let (run, outcome) = seen_whole(|| count("faults 5000", "-e page-faults:u,page-faults:k"));
    let [user, kernel] = ["page-faults:u", "page-faults:k"].map(|event| run.job().count(event));
    check::about_pages(user, 5000);
    assert_eq!(user + kernel, outcome.faults());
}

#[test]
fn chosen_events_replace_the_default_set_but_not_the_schedulers_counts() {
    require_root!();
    let (run, _) = count("faults 10", "-e minor-faults");
    let always = run.events_of(&["wait", "io", "usage"]);
    let events: Vec<_> =
        run.job().counters.keys().filter(|e| !always.contains(&e.as_str())).collect();
    assert_eq!(events, ["context-switches", "cpu-migrations", "minor-faults"]);
}

#[test]
fn clock_events_count_only_while_the_job_runs() {
    require_root!();
    let cgroup = trident_tests::Cgroup::unique();
    let spinner = trident_tests::Workload::held_in(&cgroup, "spin 300ms");
    let collector = Collector::watch(&cgroup, "-I 200ms -e cpu-clock,task-clock");
    let truth = spinner.finish().own;
    collector.wait_intervals(2);
    let run = collector.stop();
    for clock in ["cpu-clock", "task-clock"] {
        // Unlike CPU time, these clocks run on while a hypervisor takes the CPU away.
        check::within(clock, run.job().count(clock) as f64 / 1e9, truth.cpu_seconds, 0.5);
    }
}

#[test]
fn a_tracepoint_is_counted_exactly() {
    require_root!();
    let event = "syscalls:sys_enter_getppid";
    let mount =
        "{ mountpoint -q /sys/kernel/tracing || mount -t tracefs none /sys/kernel/tracing; }";
    let mut probe = Command::new("test");
    probe.args(["-d", "/sys/kernel/tracing/events/syscalls"]);
    if !Process::run(&mut confined::after(mount, &probe)).status.success() {
        skip!("the kernel has no system call tracepoints");
    }
    let mut command = trident(&format!("--format json -e {event} --"));
    command.arg(workload_path()).args(["syscalls", "12345"]);
    let attempt = || Process::run(&mut confined::after(mount, &command)).expect_status(0);
    let (run, ()) = seen_whole(|| (Run::parse(&attempt().stderr), ()));
    assert_eq!(run.job().count(event), 12345);
}

#[test]
fn without_a_pmu_software_events_count_and_the_rest_is_null() {
    require_root!();
    if has_pmu() {
        skip!("this machine has a PMU");
    }
    let (run, outcome) = count("faults 1000", "");
    assert_eq!(run.job().faults(), outcome.faults());
    assert!(run.summary.note("no_pmu").is_some(), "{}", run.summary.quality);
    for metric in ["ipc", "frontend_bound", "bad_speculation", "retiring", "backend_bound"] {
        assert_eq!(run.job().metrics.get(metric), Some(&None), "{metric}");
    }

    let (run, outcome) = count("faults 1000", "-e cycles,page-faults");
    assert_eq!(run.job().counters.get("cycles"), Some(&None));
    assert_eq!(run.job().faults(), outcome.faults());
}

#[test]
fn without_a_pmu_the_table_says_so_in_one_line() {
    require_root!();
    if has_pmu() {
        skip!("this machine has a PMU");
    }
    let table = Process::run(&mut trident("-- true")).expect_status(0).stderr;
    let says_so = |line: &&str| line.contains("PMU") || line.contains("hardware counters");
    assert_eq!(table.lines().filter(says_so).count(), 1, "{table}");
}

#[test]
fn with_a_pmu_a_loop_of_known_length_is_counted() {
    require_root!();
    // perf, and not the collector, is asked whether there is a free counter that works.
    let perf =
        Process::run(Command::new("perf").args("stat -x, -e instructions:u true".split(' ')));
    let counts =
        |row: &str| row.starts_with(|c| ('1'..='9').contains(&c)) && row.contains(",100.00,");
    if !perf.stderr.lines().any(counts) {
        skip!("perf cannot count instructions here");
    }
    let (run, _) = count("instructions 1000000000", "-e instructions:u");
    check::within("instructions", run.job().count("instructions:u") as f64, 1e9, 0.001);
}
