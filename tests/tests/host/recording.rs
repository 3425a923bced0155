//! `-o`: the recording, as any SQLite client sees it, through crashes, locks and a full disk.

use std::{
    fs,
    os::{
        fd::AsRawFd,
        unix::fs::{MetadataExt, PermissionsExt},
        unix::process::CommandExt,
    },
    path::Path,
    thread,
    time::{Duration, SystemTime},
};

use rusqlite::{Connection, types::FromSql};
use rustix::process::Signal;
use trident_tests::{
    Cgroup, Collector, Process, Run, Workload, figure, require_root, trident, wait_until,
};

use crate::confined::{self, NOBODY};

pub fn ask<T: FromSql>(path: &Path, sql: &str) -> T {
    let database = Connection::open(path).unwrap();
    database.busy_timeout(Duration::from_mins(1)).unwrap();
    database.query_row(sql, [], |row| row.get(0)).unwrap_or_else(|error| panic!("{sql}: {error}"))
}

fn intervals(path: &Path) -> usize {
    ask(path, "SELECT count(*) FROM job_counters WHERE event = 'cpu-time'")
}

fn record(words: &str, path: &Path) -> Collector {
    Collector::spawn(trident(words).args(["--format", "json", "-o"]).arg(path))
}

#[test]
fn it_holds_the_kernels_counts_for_the_job_and_each_task() {
    require_root!();
    let (folder, cgroup) = (tempfile::tempdir().unwrap(), Cgroup::unique());
    let path = folder.path().join("a.trident");
    let tree = Workload::held_in(&cgroup, "tree 200");
    let collector = record(&format!("--exact -I 20ms --cgroup {}", cgroup.dir()), &path);
    let outcome = tree.finish();
    let run = collector.stop();

    for table in ["job_counters", "task_counters"] {
        let faults: i64 =
            ask(&path, &format!("SELECT sum(value) FROM {table} WHERE event = 'page-faults'"));
        assert_eq!(faults, outcome.faults(), "{table}");
    }
    assert_eq!(ask::<usize>(&path, "SELECT count(*) FROM tasks WHERE exited"), 201);
    assert_eq!(intervals(&path), run.intervals.len());
    for table in ["jobs", "tasks"] {
        let seconds: f64 = ask(&path, &format!("SELECT sum(cpu_seconds) FROM {table}"));
        trident_tests::check::within("CPU seconds", seconds, cgroup.cpu_seconds(), 0.02);
    }
    assert_eq!(ask::<String>(&path, "PRAGMA journal_mode"), "delete");
}

#[test]
fn an_existing_file_is_replaced_only_by_force_and_the_command_does_not_run() {
    require_root!();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.trident");
    fs::write(&path, "precious").unwrap();
    let ended = Process::run(trident("-o").arg(&path).args(["--", "echo", "ran"])).expect_status(1);
    assert!(ended.stderr.contains("--force") && ended.stdout.is_empty(), "{}", ended.stderr);
    assert_eq!(fs::read_to_string(&path).unwrap(), "precious");
    Process::run(trident("--force -o").arg(&path).args(["--", "true"])).expect_status(0);
    assert_eq!(ask::<String>(&path, "SELECT name FROM jobs"), "command");
}

#[test]
fn under_sudo_it_belongs_to_the_caller_whoever_may_write_its_folder() {
    require_root!();
    for mode in [0o700, 0o777] {
        let folder = tempfile::tempdir().unwrap();
        fs::set_permissions(&folder, fs::Permissions::from_mode(mode)).unwrap();
        let path = folder.path().join("a.trident");
        let mut command = trident("--all -d 50ms -o");
        Process::run(command.arg(&path).env("SUDO_UID", "65534").env("SUDO_GID", "65534"))
            .expect_status(0);
        let file = path.metadata().unwrap();
        assert_eq!((file.uid(), file.gid(), intervals(&path)), (NOBODY, NOBODY, 1));
    }
}

#[test]
fn another_clients_lock_stalls_nothing_and_loses_nothing() {
    require_root!();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.trident");
    let collector = record("--all --per job -I 50ms", &path);
    let client = Connection::open(&path).unwrap();
    client.busy_timeout(Duration::from_mins(1)).unwrap();
    client.execute_batch("BEGIN EXCLUSIVE").unwrap();
    collector
        .process()
        .wait_for("a failed write", || collector.process().stdout().contains("recording_delayed"));
    collector.wait_intervals(5);
    drop(client);
    let run = collector.stop();
    assert_eq!(intervals(&path), run.intervals.len());
    assert_eq!(ask::<usize>(&path, "SELECT count(*) FROM gaps"), 0);
}

#[test]
fn a_disk_that_fills_and_is_freed_keeps_what_was_stored_and_marks_the_gap() {
    require_root!();
    let folder = tempfile::tempdir().unwrap();
    let mount = format!("mount -t tmpfs -o size=8m none {}", folder.path().display());
    let mut command = trident("--all --per job -I 3ms --format json -o");
    let collector = Collector::spawn(&mut confined::after(
        &mount,
        command.arg(folder.path().join("a.trident")),
    ));
    // Keeps the private mount reachable, even after the collector has ended.
    let disk = fs::File::open(format!(
        "/proc/{}/root{}",
        collector.process().pid(),
        folder.path().display()
    ))
    .unwrap();
    let on_disk = |name: &str| format!("/proc/self/fd/{}/{name}", disk.as_raw_fd());

    collector.wait_intervals(400);
    fs::write(on_disk("filler"), vec![0; 9 << 20]).unwrap_err();
    collector.process().wait_for("a gap", || {
        // Fill the disk again, as the recording's journal may have held space that is now free.
        let _ = fs::write(on_disk("more"), vec![0; 1 << 20]);
        collector.process().stdout().contains("recording_gap")
    });
    fs::remove_file(on_disk("filler")).unwrap();
    collector.wait_intervals(500);
    let run = collector.stop();

    let path = folder.path().join("copy.trident");
    fs::copy(on_disk("a.trident"), &path).unwrap();
    assert_eq!(ask::<String>(&path, "PRAGMA integrity_check"), "ok");
    let in_gaps = "SELECT count(*) FROM job_counters, gaps WHERE time > start_time + 0.002 AND time < end_time";
    assert_eq!(ask::<usize>(&path, in_gaps), 0);
    let gaps: f64 = ask(&path, "SELECT sum(end_time - start_time) FROM gaps");
    let stored = Process::run(trident("report --format json").arg(&path)).expect_status(0).stdout;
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
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.trident");
    let collector = record(&format!("--all --per job -I {interval}"), &path);
    thread::sleep(after);
    collector.process().signal(Signal::KILL);
    let killed = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    drop(collector);
    assert_eq!(ask::<String>(&path, "PRAGMA integrity_check"), "ok");
    let unbalanced = "SELECT coalesce((SELECT sum(value) FROM job_counters WHERE event = 'cpu-time'), 0)
                           - coalesce((SELECT sum(value) FROM task_counters WHERE event = 'cpu-time'), 0)";
    assert_eq!(ask::<i64>(&path, unbalanced), 0);
    ask::<Option<f64>>(&path, "SELECT max(time) FROM job_counters")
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
    let file = |name: &str| folder.path().join(name);
    let run = record("--all -I 10ms -d 100ms", &file("a")).finish();

    // Halfway through a transaction too large for the cache, the files are as a crash leaves them.
    let client = Connection::open(file("a")).unwrap();
    let spoil = "PRAGMA cache_size = 1; BEGIN; DELETE FROM stored_jobs; INSERT INTO stored_notes VALUES (1, '', zeroblob(1000000))";
    client.execute_batch(spoil).unwrap();
    fs::copy(file("a"), file("crashed")).unwrap();
    fs::copy(file("a-journal"), file("crashed-journal")).unwrap();
    // A recording of the whole node is created private.
    for name in ["crashed", "crashed-journal"] {
        fs::set_permissions(file(name), PermissionsExt::from_mode(0o644)).unwrap();
    }

    let mut report = std::process::Command::new(file("trident-bpf"));
    let ended = Process::run(
        report.args(["report", "--format", "json"]).arg(file("crashed")).uid(NOBODY).gid(NOBODY),
    )
    .expect_status(0);
    let summary: serde_json::Value = serde_json::from_str(&ended.stdout).unwrap();
    assert_eq!(summary["jobs"][0]["counters"]["page-faults"], run.job().faults());
    assert!(file("crashed-journal").exists());
}

#[test]
fn it_can_be_read_while_it_is_written() {
    require_root!();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.trident");
    let collector = record("--all --per job -I 2ms", &path);
    wait_until("600 stored intervals", || intervals(&path) > 600);
    Process::run(trident("report").arg(&path)).expect_status(0);
    let run: Run = collector.stop();
    assert_eq!(intervals(&path), run.intervals.len());
}
