mod new_metric;

use std::io::ErrorKind;
use std::sync::{Arc, LazyLock};

use proptest::prelude::*;
use serde_json::{Value, json};
use trident_core::analysis::example::{seeded, server, virtual_machine};
use trident_core::analysis::{Accumulator, Per, mpi};
use trident_core::catalog::Catalog;
use trident_core::model::{Record, TaskKind};

use super::{Format, Live, printable};

pub fn catalog() -> Arc<Catalog> {
    static CATALOG: LazyLock<Arc<Catalog>> = LazyLock::new(|| Arc::new(Catalog::builtin()));
    CATALOG.clone()
}

pub fn accumulate(per: Per, catalog: Arc<Catalog>, records: &[Record]) -> Accumulator {
    let mut run = Accumulator::new(per, catalog);
    for record in records {
        run.push(record);
    }
    run
}

/// Names with controls, overrides of direction, wide and combining characters, and separators.
pub fn names() -> impl Strategy<Value = String> {
    prop_oneof![
        "[\\x00-\\x1f\\x7f-\\x9f\u{202e}\u{2066}\u{2028}\u{200d}\u{e0041}日本😀\u{301}a =+@;,\"-]{0,40}",
        "[日a]{0,120}",
        "(?s).{0,40}",
    ]
}

pub fn acts_on_a_terminal(c: char) -> bool {
    c != '\n' && c.is_control() || "\u{202e}\u{2066}\u{2028}\u{200d}\u{e0041}".contains(c)
}

fn write(format: Format, per: Per, records: &[Record]) -> String {
    let (mut live, mut out) = (Live::new(format, false), Vec::new());
    let mut run = Accumulator::new(per, catalog());
    for record in records {
        run.push(record);
        live.push(record, &run, &mut out).unwrap();
    }
    live.finish(&run, &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

fn json_lines(per: Per, records: &[Record]) -> Vec<Value> {
    let text = write(Format::Json, per, records);
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn json_has_a_header_then_the_deltas_of_each_interval_then_their_sums() {
    let lines = json_lines(Per::Process, &virtual_machine("athena"));
    let [header, first, second, summary] = &lines[..] else { panic!("{lines:?}") };
    let types: Vec<_> = lines.iter().map(|line| &line["type"]).collect();
    assert_eq!(types, ["header", "interval", "interval", "summary"]);
    assert_eq!((&header["schema"], &header["host"]["name"]), (&json!(1), &json!("node17")));
    assert_eq!(header["events"], json!(["context-switches", "cpu-migrations", "page-faults"]));
    for (line, faults, exited) in [(first, 1000, false), (second, 234, true)] {
        assert_eq!(line["jobs"][0]["counters"]["page-faults"], faults);
        assert_eq!(line["jobs"][0]["tasks"][0]["exited"], exited);
    }
    let counters =
        json!({"context-switches": 24, "cpu-migrations": 2, "page-faults": 1234, "cycles": null});
    let metrics = &summary["jobs"][0]["metrics"];
    assert_eq!(metrics.get("ipc"), Some(&Value::Null));
    // Half a CPU of the node's eight.
    let verdict = &summary["jobs"][0]["verdict"];
    assert_eq!(verdict["bottleneck"], "underused");
    let expected = json!([{
        "name": "athena", "cgroup": "/athena",
        "cpu_seconds": 1.0, "run_queue_seconds": 0.04, "io_wait_seconds": 0.0,
        "counters": counters, "metrics": metrics,
        "id": null, "scheduler": null, "title": null, "user": null, "uid": null, "account": null,
        "requests": {"cpus": null, "memory_bytes": null}, "start": null, "end": null, "parts": [],
        "verdict": verdict,
        "phases": [{
            "start": "2026-12-25T10:00:00Z", "end": "2026-12-25T10:00:01Z",
            "seconds": 2.0, "cpu_seconds": 1.0, "verdict": verdict,
        }],
        "tasks": [{
            "pid": 7, "tid": 7, "comm": "athena", "exited": true,
            "cpu_seconds": 1.0, "run_queue_seconds": 0.04, "io_wait_seconds": 0.0,
            "counters": counters, "metrics": summary["jobs"][0]["tasks"][0]["metrics"],
        }],
    }]);
    assert_eq!(summary["jobs"], expected);
    assert_eq!(summary["time"], "2026-12-25T10:00:01Z");
    assert_eq!(summary["seconds"], json!(2.0));
    let quality = &summary["quality"];
    assert_eq!(quality["notes"][0]["code"], "no_pmu");
    assert_eq!(quality["absent"]["cycles"], "no PMU");
    assert!(quality["absent"]["ipc"].is_string());
    let cost = json!({"cpu_seconds": 0.001, "resident_bytes": 6 << 20, "map_bytes": 2 << 20});
    assert_eq!(quality["collector"], cost);
}

#[test]
fn json_per_job_has_estimates_coverage_and_sockets_but_no_tasks() {
    let summary = json_lines(Per::Job, &server(&["a"])).pop().unwrap();
    let job = &summary["jobs"][0];
    assert_eq!(job.get("tasks"), None);
    assert_eq!(job["counters"]["UOPS_ISSUED.ANY"], 1_760_000_000_u64);
    assert_eq!(job["estimates"]["UOPS_ISSUED.ANY"], 3_520_000_000_u64);
    assert_eq!(job["estimates"].get("cycles"), None);
    assert_eq!(job["metrics"]["ipc"], 1.5);
    let coverage = json!({"job": "job42", "pmu": "cpu", "group": 1, "coverage": 0.5});
    assert_eq!(summary["quality"]["coverage"][2], coverage);
    assert!(summary["quality"]["estimated"]["UOPS_ISSUED.ANY"].is_string());
    let node = &summary["node"];
    assert_eq!(node["counters"]["UNC_M_CAS_COUNT.RD"], 200_000_000);
    assert_eq!(node["sockets"][1]["metrics"]["memory_read_bytes_per_second"], 3.2e9);
    assert_eq!((&node["stacks"][1]["socket"], &node["stacks"][1]["stack"]), (&json!(1), &json!(2)));
}

#[test]
fn buckets_and_estimated_tasks_are_marked_and_counted() {
    let mut records = virtual_machine("[overflow]");
    let [_, _, Record::Task(task), Record::Sample(first), _] = &mut records[..] else { panic!() };
    (task.kind, first.tasks[0].estimated) = (TaskKind::Bucket, true);
    let lines = json_lines(Per::Process, &records);
    let task = &lines[3]["jobs"][0]["tasks"][0];
    assert_eq!((&task["bucket"], &task["estimated"]), (&json!(true), &json!(true)));
    let estimated: Vec<_> = lines[1..].iter().map(|l| &l["quality"]["estimated_tasks"]).collect();
    assert_eq!(estimated, [1, 0, 1]);
    assert_eq!(lines[3]["quality"]["overflow"][0]["cpu_seconds"], 1.0);
    assert!(write(Format::Table, Per::Process, &records).contains("~1,234"));
}

#[test]
fn csv_keeps_deltas_and_totals_under_different_names() {
    let text = write(Format::Csv, Per::Process, &virtual_machine("athena"));
    assert!(text.starts_with("time,host,job,pid,tid,name,value\n"));
    let rows = text.lines().filter_map(|line| line.strip_prefix("2026-12-25T10:00:01Z,node17,"));
    let faults: Vec<_> = rows.clone().filter(|row| row.contains("page-faults")).collect();
    let expected = [
        "athena,,,page-faults,1000",
        "athena,7,7,page-faults,1000",
        "athena,,,page-faults,234",
        "athena,7,7,page-faults,234",
        "athena,,,total:page-faults,1234",
        "athena,7,7,total:page-faults,1234",
    ];
    assert_eq!(faults, expected);
    for row in
        ["athena,,,cycles,", "athena,7,7,comm:athena,1", ",,,note:no_pmu,1", ",,,seconds,1.0"]
    {
        assert!(rows.clone().any(|found| found == row), "no {row} in {text}");
    }
}

#[test]
fn csv_names_estimates_and_places() {
    let text = write(Format::Csv, Per::Job, &server(&["a"]));
    for row in [
        ",job42,,,estimate:UOPS_ISSUED.ANY,3520000000\n",
        ",,,,total:socket1:stack2:pcie_write_bytes_per_second,100000000.0\n",
    ] {
        assert!(text.contains(row), "no {row} in {text}");
    }
}

#[test]
fn a_failed_write_keeps_its_kind_in_every_format() {
    for format in [Format::Table, Format::Json, Format::Csv] {
        let run = accumulate(Per::Thread, catalog(), &server(&["a"; 20]));
        let error = Live::new(format, false).finish(&run, &mut &mut [0; 10][..]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::WriteZero, "{format:?}");
    }
}

#[test]
fn printable_spells_out_controls_and_leaves_other_text_alone() {
    assert_eq!(printable("a\x1b[2J\n\u{9b}\u{202e}é日"), r"a\u{1b}[2J\n\u{9b}\u{202e}é日");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn json_escapes_any_name_and_gives_it_back_whole(name in names()) {
        let records = virtual_machine(&name);
        prop_assert!(!write(Format::Json, Per::Thread, &records).contains(acts_on_a_terminal));
        prop_assert_eq!(&json_lines(Per::Thread, &records)[3]["jobs"][0]["tasks"][0]["comm"], &name);
    }

    #[test]
    fn no_csv_cell_starts_a_formula_or_holds_a_control(name in names()) {
        let text = write(Format::Csv, Per::Thread, &virtual_machine(&name));
        prop_assert!(!text.contains(acts_on_a_terminal));
        prop_assert!(text.contains("comm:"));
        for row in csv::Reader::from_reader(text.as_bytes()).records() {
            for cell in row.unwrap().iter().flat_map(|cell| cell.split(';')) {
                prop_assert!(!cell.trim_start().starts_with(['=', '+', '-', '@']), "{cell}");
            }
        }
    }
}

#[test]
fn the_summary_has_each_ranks_mpi_calls() {
    let records = mpi::example::run("a", 0, mpi::example::ring("a", 0..4));
    let lines = json_lines(Per::Job, &records);
    assert_eq!(lines[1]["jobs"][0].get("mpi"), None);
    let mut job = lines[2]["jobs"][0]["mpi"].clone();
    let mut rank = job["ranks"][3].take();
    let (send, all_sends) = (rank["operations"][2].take(), job["operations"][2].take());
    for object in [&mut job, &mut rank] {
        assert_eq!(object["metrics"]["retiring"], 0.25);
        let lists = ["metrics", "operations", "ranks"];
        object.as_object_mut().unwrap().retain(|key, _| !lists.contains(&&**key));
    }
    let (gigabyte, peers) =
        (1_000_000_000_u64, json!([{"rank": 0, "messages": 1000, "bytes": 1_000_000_000}]));
    let expected = json!({
        "library": "Open MPI", "world_size": 4, "messages_sent": 4000, "bytes_sent": 4 * gigabyte,
        "application_instructions": 20 * gigabyte, "instructions_per_byte": 5.0,
        "instructions_per_message": 5e6, "load_balance": 0.625, "communication_efficiency": 0.8,
        "parallel_efficiency": 0.5, "perturbation": 0.005, "estimated": false,
        "collectives": {"calls": 400, "bytes": 3200}, "one_sided": {"calls": 0, "bytes": 0},
        "network": null, "notes": [],
    });
    assert_eq!(job, expected);
    let expected = json!({
        "rank": 3, "host": "a", "pid": 103, "fate": "finalized", "since": null,
        "messages_sent": 1000, "bytes_sent": gigabyte, "messages_received": 1000,
        "bytes_received": gigabyte, "application_instructions": 4 * gigabyte,
        "application_seconds": 4.0, "mpi_seconds": 6.0, "mpi_instructions": 18 * gigabyte,
        "instructions_per_byte": 4.0, "instructions_per_message": 4e6, "estimated": false,
        "probed": false, "perturbation": 0.005, "untraced_calls": 0, "peers": peers,
    });
    assert_eq!(rank, expected);
    let expected = json!({
        "name": "MPI_Send", "kind": "send", "calls": 1000, "messages": 1000, "bytes": gigabyte,
        "estimated": false,
        "unknown_sizes": 0, "seconds": 1.0, "instructions": 3 * gigabyte, "peers": peers,
        "sizes": [{"min_bytes": 524_288, "max_bytes": 1_048_575, "messages": 1000, "bytes": gigabyte}],
    });
    assert_eq!(send, expected);
    assert_eq!((&all_sends["calls"], all_sends.get("peers")), (&json!(4000), None));
    let csv = write(Format::Csv, Per::Job, &records);
    assert!(csv.contains(",a,job42,,,total:mpi:bytes_sent,4000000000\n"));
}

#[test]
fn probed_ranks_are_estimated_and_their_unknown_bytes_are_null() {
    let mut calls = mpi::example::ring("a", 0..4);
    calls.ranks.values_mut().for_each(mpi::example::probe);
    let lines = json_lines(Per::Job, &mpi::example::run("a", 0, calls));
    let job = &lines[2]["jobs"][0]["mpi"];
    for object in [job, &job["ranks"][3]] {
        assert_eq!(object["estimated"], true);
        assert_eq!(object["operations"][2]["estimated"], true);
        assert_eq!(object["bytes_sent"], Value::Null);
    }
    assert_eq!(job["collectives"], json!({"calls": 400, "bytes": null}));
    let rank = ["probed", "messages_received", "bytes_received"].map(|key| &job["ranks"][3][key]);
    assert_eq!(json!(rank), json!([true, 1000, null]));
}
