//! `-o`: the recording, as any SQLite client sees it, through crashes, locks and a full disk.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};
use std::{fs, thread};

use rusqlite::Connection;
use rustix::process::Signal;
use serde_json::{Value, json};
use trident_tests::{
    Cgroup, Collector, Folder, NOBODY, Process, Run, Workload, check, figure, require_root,
    set_mode, sql, succeed, trident, wait_until,
};

use crate::confined::{self, PrivateDisk};

fn intervals(path: &Path) -> usize {
    sql::value(path, "SELECT count(*) FROM job_counters WHERE event = 'cpu-time'")
}

fn record(words: &str, path: &Path) -> Collector {
    Collector::spawn(trident(words).args(["--format", "json", "-o"]).arg(path))
}

#[test]
fn a_recording_holds_the_kernels_counts_for_the_job_and_each_task() {
    require_root!();
    let (folder, cgroup) = (Folder::new(), Cgroup::unique());
    let path = folder.path("a.trident");
    let tree = Workload::held_in(&cgroup, "tree 200");
    let collector = record(&format!("--exact -I 20ms --cgroup {}", cgroup.dir()), &path);
    let (run, outcome) = collector.stop_after(tree);

    for table in ["job_counters", "task_counters"] {
        let faults = format!("SELECT sum(value) FROM {table} WHERE event = 'page-faults'");
        assert_eq!(sql::value::<i64>(&path, &faults), outcome.faults(), "{table}");
    }
    assert_eq!(sql::value::<usize>(&path, "SELECT count(*) FROM tasks WHERE exited"), 201);
    assert_eq!(intervals(&path), run.intervals.len());
    for table in ["jobs", "tasks"] {
        let seconds: f64 = sql::value(&path, &format!("SELECT sum(cpu_seconds) FROM {table}"));
        trident_tests::check::within("CPU seconds", seconds, cgroup.cpu_seconds(), 0.02);
    }
    assert_eq!(sql::value::<String>(&path, "PRAGMA journal_mode"), "delete");
}

#[test]
fn an_existing_file_is_replaced_only_by_force_and_the_command_does_not_run() {
    require_root!();
    let folder = Folder::new();
    let path = folder.path("a.trident");
    fs::write(&path, "precious").unwrap();
    let ended = Process::run(trident("-o").arg(&path).args(["--", "echo", "ran"])).expect_status(1);
    assert!(ended.stderr.contains("--force") && ended.stdout.is_empty(), "{}", ended.stderr);
    assert_eq!(fs::read_to_string(&path).unwrap(), "precious");
    succeed(trident("--force -o").arg(&path).args(["--", "true"]));
    assert_eq!(sql::value::<String>(&path, "SELECT name FROM jobs"), "command");
}

#[test]
fn under_sudo_it_belongs_to_the_caller_whoever_may_write_its_folder() {
    require_root!();
    for mode in [0o700, 0o777] {
        let folder = Folder::new();
        set_mode(&folder, mode);
        let path = folder.path("a.trident");
        let mut command = trident("--all -d 50ms -o");
        succeed(command.arg(&path).env("SUDO_UID", "65534").env("SUDO_GID", "65534"));
        let file = path.metadata().unwrap();
        assert_eq!((file.uid(), file.gid(), intervals(&path)), (NOBODY, NOBODY, 1));
    }
}

#[test]
fn another_clients_lock_stalls_nothing_and_loses_nothing() {
    require_root!();
    let folder = Folder::new();
    let path = folder.path("a.trident");
    let collector = record("--all --per job -I 50ms", &path);
    let client = sql::open(&path);
    client.execute_batch("BEGIN EXCLUSIVE").unwrap();
    collector
        .process()
        .wait_for("a failed write", || collector.process().stdout().contains("recording_delayed"));
    collector.wait_intervals(5);
    drop(client);
    let run = collector.stop();
    assert_eq!(intervals(&path), run.intervals.len());
    assert_eq!(sql::value::<usize>(&path, "SELECT count(*) FROM gaps"), 0);
}

#[test]
#[ignore = "slow"]
fn a_disk_that_fills_and_is_freed_keeps_what_was_stored_and_marks_the_gap() {
    require_root!();
    let folder = Folder::new();
    let mut command = trident("--all --per job -I 3ms --format json -o");
    command.arg(folder.path("a.trident"));
    let collector = Collector::spawn(&mut PrivateDisk::mount(folder.dir(), "8m", &command));
    let disk = PrivateDisk::open(collector.process(), folder.dir());

    collector.wait_intervals(400);
    fs::write(disk.path("filler"), vec![0; 9 << 20]).unwrap_err();
    collector.process().wait_for("a gap", || {
        // Fill the disk again, as the recording's journal may have held space that is now free.
        let _ = fs::write(disk.path("more"), vec![0; 1 << 20]);
        collector.process().stdout().contains("recording_gap")
    });
    fs::remove_file(disk.path("filler")).unwrap();
    collector.wait_intervals(500);
    let run = collector.stop();

    let path = folder.path("copy.trident");
    fs::copy(disk.path("a.trident"), &path).unwrap();
    assert_eq!(sql::value::<String>(&path, "PRAGMA integrity_check"), "ok");
    let in_gaps = "SELECT count(*) FROM job_counters, gaps WHERE time > start_time + 0.002 AND time < end_time";
    assert_eq!(sql::value::<usize>(&path, in_gaps), 0);
    let gaps: f64 = sql::value(&path, "SELECT sum(end_time - start_time) FROM gaps");
    let stored = succeed(trident("report --format json").arg(&path));
    let stored =
        serde_json::from_str::<serde_json::Value>(&stored).unwrap()["seconds"].as_f64().unwrap();
    figure!(
        "{stored:.3} s stored and {gaps:.3} s marked as a gap, of {:.3} s",
        run.summary.seconds
    );
    assert!(gaps > 0.0 && (stored + gaps - run.summary.seconds).abs() < 0.02);
}

/// Kills a collector `after` its header, and returns how many seconds its recording lacks.
pub fn crash(after: Duration, interval: &str) -> f64 {
    let folder = Folder::new();
    let path = folder.path("a.trident");
    let collector = record(&format!("--all --per job -I {interval}"), &path);
    thread::sleep(after);
    collector.process().signal(Signal::KILL);
    let killed = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    drop(collector);
    assert_eq!(sql::value::<String>(&path, "PRAGMA integrity_check"), "ok");
    let unbalanced = "SELECT coalesce((SELECT sum(value) FROM job_counters WHERE event = 'cpu-time'), 0)
                           - coalesce((SELECT sum(value) FROM task_counters WHERE event = 'cpu-time'), 0)";
    assert_eq!(sql::value::<i64>(&path, unbalanced), 0);
    sql::value::<Option<f64>>(&path, "SELECT max(time) FROM job_counters")
        .map_or(after.as_secs_f64(), |last| killed - last)
}

#[test]
fn after_kill_9_it_is_intact_and_lacks_at_most_5_seconds() {
    require_root!();
    let lacking = crash(Duration::from_millis(5900), "1s");
    assert!(lacking <= 5.0, "{lacking} s");
}

#[test]
fn a_user_who_may_not_write_it_can_read_one_that_a_crash_left_with_a_journal() {
    require_root!();
    let folder = confined::public_copy();
    let file = |name: &str| folder.path(name);
    let run = record("--all -I 10ms -d 100ms", &file("a")).finish();

    // Halfway through a transaction too large for the cache, the files are as a crash leaves them.
    let client = Connection::open(file("a")).unwrap();
    let spoil = "PRAGMA cache_size = 1; BEGIN; DELETE FROM stored_jobs; INSERT INTO stored_notes VALUES (1, '', zeroblob(1000000))";
    client.execute_batch(spoil).unwrap();
    fs::copy(file("a"), file("crashed")).unwrap();
    fs::copy(file("a-journal"), file("crashed-journal")).unwrap();
    // A recording of the whole node is created private.
    for name in ["crashed", "crashed-journal"] {
        set_mode(file(name), 0o644);
    }

    let report = succeed(&mut confined::as_nobody(&folder, "report --format json crashed"));
    let summary: serde_json::Value = serde_json::from_str(&report).unwrap();
    assert_eq!(summary["jobs"][0]["counters"]["page-faults"], run.job().faults());
    assert!(file("crashed-journal").exists());
}

#[test]
#[ignore = "slow"]
fn a_recording_can_be_read_while_it_is_written() {
    require_root!();
    let folder = Folder::new();
    let path = folder.path("a.trident");
    let collector = record("--all --per job -I 2ms", &path);
    wait_until("600 stored intervals", || intervals(&path) > 600);
    succeed(trident("report").arg(&path));
    let run: Run = collector.stop();
    assert_eq!(intervals(&path), run.intervals.len());
}

#[test]
fn a_recording_gives_back_who_a_job_was_and_its_parts() {
    require_root!();
    let (folder, top) = (Folder::new(), Cgroup::unique());
    let (path, scope) = (folder.path("a.trident"), top.child("slurmstepd.scope"));
    let collector = Collector::spawn(trident("--jobs -I 50ms --format json -o").arg(&path));
    collector.wait_intervals(2);
    let id = (700_000_000 + std::process::id()).to_string();
    let job = scope.child(&format!("job_{id}"));
    let mut used = Vec::new();
    for (name, words) in [("step_0", "tree 20"), ("step_1", "tree 60")] {
        let step = job.child(name);
        Workload::held_in(&step, words).finish();
        used.push(step.cpu_seconds());
        step.remove();
    }
    job.remove();
    collector.wait_intervals(3);
    let run = collector.stop();
    let live = run.summary.job(&format!("job_{id}"));

    let read = |command: &str, last: &[&str]| {
        let mut command = trident(command);
        succeed(command.args(["--job", &id]).arg(&path).args(last))
    };
    let stored: Value = serde_json::from_str(&read("report --format json", &[])).unwrap();
    let [job] = &stored["jobs"].as_array().unwrap()[..] else { panic!("not one job: {stored}") };
    assert_eq!([&job["scheduler"], &job["id"]], [&json!("slurm"), &json!(id)]);
    assert_eq!(job["seconds"].as_f64(), live.seconds);
    assert!(live.seconds < Some(run.summary.seconds - 0.1));
    assert_eq!(live.parts.len(), 2);
    for (at, (part, used)) in live.parts.iter().zip(used).enumerate() {
        check::within("a step's CPU seconds", part.cpu_seconds, used, 0.05);
        assert_eq!(job["parts"][at]["counters"]["page-faults"], part.faults());
    }
    for view in ["job_counters", "part_counters"] {
        let sql = format!(
            "SELECT sum(value) FROM {view} WHERE event = 'page-faults' AND job = 'job_{id}'"
        );
        assert_eq!(sql::value::<i64>(&path, &sql), live.faults(), "{view}");
        assert!(read("query --format csv", &[&sql]).ends_with(&format!("\n{}\n", live.faults())));
    }
    let sql = "SELECT sum(seconds) AS lived FROM job_metrics WHERE metric = 'cpu_seconds'";
    let row: Value = serde_json::from_str(&read("query --format json", &[sql])).unwrap();
    check::within("seconds", row["lived"].as_f64().unwrap(), live.seconds.unwrap(), 1e-6);
    let table = read("report", &[]);
    assert!(table.contains(&format!("slurm {id}")) && table.contains("  step_1 "), "{table}");
    assert!(read("report --format csv", &[]).contains(",total:part:step_0:cpu_seconds,"));
}
