//! A command that is run by a user without privilege.

use std::{
    os::unix::{fs::chown, process::CommandExt},
    path::Path,
    process::Command,
};

use tempfile::TempDir;
use trident_tests::{Collector, Process, Run, check, require_root, skip, workload_path};

use crate::confined::{self, NOBODY};

/// A folder of `nobody` with the collector, and one of the tests' C programs.
pub fn public_copy_with(program: &str) -> TempDir {
    let folder = confined::public_copy();
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("programs/{program}.c"));
    let mut compiler = Command::new("gcc");
    compiler.args(["-O1", "-fno-builtin", "-pthread", "-o", program]).arg(source);
    Process::run(compiler.current_dir(&folder)).expect_status(0);
    chown(&folder, Some(NOBODY), Some(NOBODY)).unwrap();
    folder
}

/// Runs these words as `nobody` in `folder`, with a collector among them.
fn run_in(folder: &TempDir, words: &str, status: i32) -> (Run, String) {
    let mut command = Command::new("env");
    command.args(words.split_whitespace()).uid(NOBODY).gid(NOBODY).current_dir(folder);
    let ended = Process::run(&mut command).expect_status(status);
    (Run::parse(&ended.stderr), ended.stdout)
}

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
    assert_eq!(job.metrics["lock_wait_seconds"], None);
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

#[test]
fn children_that_nobody_reaps_are_counted() {
    require_root!();
    let folder = public_copy_with("unreaped");
    for refusal in ["", "./unreaped without-perf"] {
        for way in ["ignore", "nowait"] {
            let words = format!("{refusal} ./trident-bpf --format json -- ./unreaped {way} 3 500");
            let (run, _) = run_in(&folder, &words, 7);
            check::within(&format!("{way} {refusal}"), run.job().cpu_seconds, 1.5, 0.1);
            check::adds_up(&run);
        }
    }
}

#[test]
fn unreaped_children_that_no_look_meets_are_counted_by_perf() {
    require_root!();
    let level = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap();
    if level.trim().parse::<i32>().unwrap() > 2 {
        skip!("perf_event_paranoid allows a user no events here");
    }
    let words = "./trident-bpf --format json -- ./unreaped ignore 100 2";
    let (run, _) = run_in(&public_copy_with("unreaped"), words, 7);
    assert!(run.job().cpu_seconds >= 0.2, "{:?}", run.job());
}

#[test]
fn the_wait_for_a_cpu_of_processes_that_have_exited_is_kept() {
    require_root!();
    let cpu = trident_tests::allowed_cpus()[0];
    let words =
        format!("./trident-bpf -I 1h --format json -- taskset -c {cpu} ./unreaped reap 4 300");
    let (run, printed) = run_in(&public_copy_with("unreaped"), &words, 7);
    let queued: f64 = printed.lines().map(|line| line.parse::<f64>().unwrap() / 1e9).sum();
    check::within("run-queue time", run.job().run_queue_seconds, queued, 0.1);
}

#[test]
fn a_wait_for_the_disk_is_no_sleep() {
    require_root!();
    let folder = confined::public_copy();
    chown(&folder, Some(NOBODY), Some(NOBODY)).unwrap();
    let dd = "timeout 2 dd if=/dev/zero of=file bs=4k oflag=direct,dsync status=none";
    let kind = Process::run(Command::new("stat").args(["-fc", "%T"]).arg(folder.path())).stdout;
    if kind.trim() == "tmpfs" {
        skip!("temporary files are on no disk here");
    }
    let (run, _) = run_in(&folder, &format!("./trident-bpf --format json -- {dd}"), 124);
    let job = run.job();
    assert!(!job.verdict.text.contains("slept"), "{}", job.verdict.text);
    // Whenever dd could not run, it waited for the disk.
    let disk = job.metrics["disk_wait_seconds"].unwrap();
    let dd = job.tasks.iter().find(|task| task.comm == "dd").unwrap();
    assert!(dd.metrics["disk_wait_seconds"] > Some(0.0));
    let explained = disk + job.cpu_seconds + job.run_queue_seconds;
    assert!(explained > 0.85 * 2.0 && disk < run.summary.seconds, "{job:?}");
    assert!(run.summary.quality["estimated"]["disk_wait_seconds"].is_string());
}

#[test]
fn a_wait_of_unknown_kind_is_neither_the_disks_nor_called_sleep() {
    require_root!();
    let (run, _) = run("", "sleep 2; exit 7");
    let job = run.job();
    assert!(job.metrics["disk_wait_seconds"].unwrap() < 0.5);
    assert!(job.verdict.text.contains("not measured"), "{}", job.verdict.text);
    assert!(!job.verdict.text.contains("slept"), "{}", job.verdict.text);
}
