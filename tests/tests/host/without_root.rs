//! A command that is run by a user without privilege.

use std::{os::unix::process::CommandExt, process::Command};

use trident_tests::{Collector, Process, Run, check, require_root, skip, workload_path};

use crate::confined::{self, NOBODY};

/// Runs a script under the collector as `nobody`, who has the workload as `$WORK`.
fn run(options: &str, script: &str) -> (Run, String) {
    let folder = confined::public_copy();
    let work = folder.path().join("workload");
    Process::run(Command::new("install").arg(workload_path()).arg(&work)).expect_status(0);
    let mut command = Command::new(folder.path().join("trident-bpf"));
    command.args(options.split_whitespace()).args(["--format", "json", "--", "sh", "-c", script]);
    command.env("WORK", work).uid(NOBODY).gid(NOBODY).current_dir("/");
    let ended = Process::run(&mut command).expect_status(7);
    (Run::parse(&ended.stderr), ended.stdout)
}

#[test]
fn beside_the_service_it_counts_children_and_orphans_and_says_what_is_missing() {
    require_root!();
    let service = Collector::start("--jobs --per job --spare-counters 2");
    let script =
        r#"("$WORK" faults 20000 &); "$WORK" spin 600ms; "$WORK" faults 30000; times; exit 7"#;
    let (run, times) = run("-I 100ms", script);
    service.stop();

    let job = run.job();
    assert!((50_000..52_000).contains(&job.faults()), "{job:?}");
    // The shell's second line is its children's user and system time, without the orphan's.
    let seconds = |word: &str| word[2..word.len() - 1].parse::<f64>().unwrap();
    let waited_for: f64 = times.lines().nth(1).unwrap().split(' ').map(seconds).sum();
    assert!((waited_for..waited_for + 0.5).contains(&job.cpu_seconds), "{times} {job:?}");
    assert!(job.tasks.iter().any(|task| task.comm == "workload" && task.cpu_seconds > 0.0));
    assert_eq!(job.metrics["disk_wait_seconds"], None);
    assert!(run.summary.note("unprivileged").is_some_and(|text| text.contains("sudo")));
    check::adds_up(&run);
}

#[test]
fn perf_events_are_inherited_and_narrowed_to_user_mode() {
    require_root!();
    let level = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap();
    if level.trim() != "2" {
        skip!("perf_event_paranoid is not 2 here");
    }
    let (run, _) = run("-e minor-faults", r#""$WORK" faults 5000; "$WORK" faults 4000; exit 7"#);
    let counted = run.job().count("minor-faults:u");
    assert!((9000..10_000).contains(&counted), "{counted}");
}
