//! Which task a count is charged to, and under what name.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use trident_tests::scenario::{self, count};
use trident_tests::{
    Cgroup, Collector, Process, Workload, allowed_cpus, check, figure, require_root, workload,
};

#[test]
fn a_task_is_listed_once_under_the_last_name_it_had() {
    require_root!();
    let (run, outcome) = count("rename first second last", "-I 100ms");
    assert_eq!(run.job().task(outcome.own.id).comm, "last");
    check::matches_kernel(run.job(), &outcome);
}

#[test]
fn a_name_that_is_not_utf8_still_gives_valid_json() {
    require_root!();
    let cgroup = Cgroup::unique();
    let held =
        Workload::hold_in(&cgroup, workload("rename").arg(OsStr::from_bytes(b"a\"\\\xff\xc3z")));
    let collector = Collector::watch(&cgroup, "");
    let pid = held.finish().own.id;
    let run = collector.stop();
    let comm = &run.job().task(pid).comm;
    assert!(comm.starts_with("a\"\\") && comm.ends_with('z'), "{comm:?}");
}

#[test]
fn a_task_that_never_switches_shows_in_every_interval() {
    require_root!();
    scenario::spinner_in_every_interval(&Cgroup::unique(), *allowed_cpus().last().unwrap());
}

#[test]
fn per_thread_lists_each_thread() {
    require_root!();
    let (run, outcome) = count("threads 3", "--per thread");
    assert_eq!(run.job().tasks.len(), 4);
    for truth in &outcome.reported {
        let task = run.job().task(truth.id);
        assert_eq!((task.pid, &task.comm), (Some(outcome.own.id), &truth.comm));
        // A thread takes a few more faults after it has reported.
        check::about_pages(task.faults(), truth.faults);
    }
    assert_eq!(run.job().faults(), outcome.own.faults);
    check::adds_up(&run);
}

#[test]
fn by_default_threads_add_up_under_their_process() {
    require_root!();
    let (run, outcome) = count("threads 3", "");
    assert_eq!(run.job().tasks.len(), 1);
    let task = run.job().task(outcome.own.id);
    assert_eq!((&*task.comm, task.faults(), task.exited), ("workload", outcome.own.faults, true));
}

#[test]
fn per_job_lists_no_tasks() {
    require_root!();
    let (run, outcome) = count("threads 3", "--per job");
    assert!(run.job().tasks.is_empty());
    assert_eq!(run.job().faults(), outcome.own.faults);
}

#[test]
fn an_exec_from_a_second_thread_loses_nothing_and_stays_one_process() {
    require_root!();
    let (run, outcome) = count("thread-exec 2000", "-I 100ms");
    assert_eq!(run.job().tasks.len(), 1, "{:?}", run.job().tasks);
    let task = run.job().task(outcome.own.id);
    figure!(
        "{} faults; the kernel has {}, with those it takes to copy arguments",
        task.faults(),
        outcome.faults()
    );
    assert!((0..=8).contains(&(outcome.faults() - task.faults())));
    assert_eq!((&*task.comm, task.exited), ("workload", true));
    check::adds_up(&run);
}

#[test]
fn an_exec_from_a_second_thread_keeps_the_two_threads_apart() {
    require_root!();
    let (run, _) = count("thread-exec 2000", "--per thread");
    let mut faults: Vec<_> = run.job().tasks.iter().map(|task| task.faults()).collect();
    faults.sort_unstable();
    let [first, second] = faults[..] else { panic!("{:?}", run.job().tasks) };
    check::about_pages(first, 2000);
    check::about_pages(second, 4000);
}

#[test]
fn a_cpu_on_which_no_watched_task_runs_is_not_interrupted() {
    require_root!();
    let [isolated, .., busy] = trident_tests::allowed_cpus()[..] else {
        trident_tests::skip!("it takes two CPUs")
    };
    let cgroup = Cgroup::unique();
    let mut spinner = Workload::held_in(&cgroup, &format!("--cpu {busy} spin 1m"));
    let mut command = std::process::Command::new(trident_tests::workload_path());
    let _bystander = Process::spawn(command.args(["--cpu", &isolated.to_string(), "spin", "1m"]));
    spinner.release();
    let mut collector = trident_tests::trident("--format json -I 20ms -d 1s --cgroup");
    let traced = ["strace", "--follow-forks", "--trace=bpf"];
    let ended = Process::run(&mut crate::confined::under(&traced, collector.arg(cgroup.dir())));
    let calls = ended.expect_status(0).stderr;
    let runs_on = |cpu: usize| {
        let aimed = |call: &&str| call.contains("TEST_RUN_ON_CPU") || call.contains("flags=0x1");
        calls.lines().filter(aimed).filter(|call| call.contains(&format!("cpu={cpu}"))).count()
    };
    // The isolated CPU is interrupted once to start its counters, and once at the end.
    assert!(runs_on(isolated) <= 2 && runs_on(busy) >= 10, "{calls}");
}
