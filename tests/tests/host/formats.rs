//! JSON Lines, CSV, and where they go.

use std::io::{self, BufRead, BufReader};

use serde::Deserialize;
use serde_json::Value;
use trident_tests::{
    Cgroup, Collector, Folder, Process, Run, Workload, check, require_root, trident,
};

#[test]
fn json_is_a_header_then_intervals_then_a_summary_and_duration_ends_it() {
    require_root!();
    let before = std::time::SystemTime::now() - std::time::Duration::from_secs(1);
    let run = Collector::start("--all -I 200ms -d 1s").finish();
    assert_eq!(run.header["schema"], 1);
    assert!(run.header["host"].is_object() && run.header["events"].is_array(), "{}", run.header);
    assert!(run.summary.node["metrics"].is_object() && run.summary.quality.is_object());
    assert!((1..=6).contains(&run.intervals.len()), "{} intervals", run.intervals.len());
    assert!(run.summary.seconds >= 0.999, "{} s", run.summary.seconds);
    let lengths = run.intervals.iter().map(|interval| interval.seconds).sum();
    check::within("seconds in the intervals", lengths, run.summary.seconds, 1e-4);

    let reports = run.intervals.iter().chain([&run.summary]);
    let times: Vec<_> = reports.map(|r| humantime::parse_rfc3339(&r.time).unwrap()).collect();
    assert!(times.is_sorted() && times[0] > before, "{times:?}");
}

#[test]
fn log_and_summary_go_to_their_files() {
    require_root!();
    let folder = Folder::new();
    let mut command = trident("--format json --log live.jsonl --summary job.json -- echo hello");
    let ended = Process::run(command.current_dir(&folder)).expect_status(0);
    assert_eq!((&*ended.stdout, &*ended.stderr), ("hello\n", ""));

    let log = folder.read("live.jsonl");
    assert!(Run::parse(&log).job().task_named("echo").faults() > 0);
    let json = |text: &str| serde_json::from_str::<Value>(text).unwrap();
    assert_eq!(json(&folder.read("job.json")), json(log.lines().last().unwrap()));
}

#[test]
fn a_log_that_cannot_be_written_is_an_error_before_the_command_runs() {
    require_root!();
    for option in ["--log", "--summary"] {
        let mut command = trident(&format!("{option} /no/such/folder/out.json -- echo ran"));
        let ended = Process::run(&mut command).expect_status(1);
        assert!(ended.stderr.contains("/no/such/folder"), "{ended:?}");
        assert_eq!(ended.stdout, "");
    }
}

#[derive(Debug, Deserialize)]
struct Row {
    time: String,
    job: String,
    pid: Option<u32>,
    name: String,
    value: Option<f64>,
}

#[test]
fn csv_has_the_fixed_columns_and_its_rows_add_up_to_the_kernels_count() {
    require_root!();
    let parent = Cgroup::unique();
    let cgroup = parent.child("a,\"b\" c");
    let held = Workload::held_in(&cgroup, "faults 4000");
    let process = Process::spawn(trident("--format csv -I 100ms --cgroup").arg(cgroup.dir()));
    process.wait_for("a row", || process.stdout().lines().count() > 1);
    let truth = held.finish().own;
    cgroup.remove();
    let text = process.wait().expect_status(0).stdout;

    assert_eq!(text.lines().next(), Some("time,host,job,pid,tid,name,value"));
    let rows: Vec<Row> =
        csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect();
    assert!(rows.iter().all(|row| humantime::parse_rfc3339(&row.time).is_ok()), "{text}");
    for pid in [None, Some(truth.id)] {
        let faults = rows.iter().filter(|row| row.job == "a,\"b\" c" && row.name == "page-faults");
        let sum = faults.filter(|row| row.pid == pid).filter_map(|row| row.value).sum();
        check::within(&format!("faults of pid {pid:?}"), sum, truth.faults as f64, 0.0);
    }
}

#[test]
fn a_closed_pipe_ends_the_run_quietly() {
    require_root!();
    for format in ["table", "json", "csv"] {
        let (reader, writer) = io::pipe().unwrap();
        let mut command = trident(&format!("--all -I 100ms -e page-faults --format {format}"));
        let process = Process::spawn_writing_to(&mut command, writer);
        drop(command);
        assert!(BufReader::new(reader).read_line(&mut String::new()).unwrap() > 0);
        assert_eq!(process.wait().expect_status(0).stderr, "", "{format}");
    }
}
