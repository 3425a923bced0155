use std::fs;

use serde_json::{Value, json};
use trident_tests::{Folder, Process, check, sql, succeed};

use crate::{START, record};

#[test]
fn hosts_share_the_time_and_successive_files_add_up() {
    let folder = Folder::new();
    record(&folder, "a2.trident", "a", "sim", 10, 30);
    record(&folder, "a1.trident", "a", "sim", 0, 30);
    record(&folder, "b.trident", "b", "sim", 0, 20);
    let report = folder.json("report .");
    let job = &report["jobs"][0];
    // A trace's first row is an interval of a millisecond.
    check::within("seconds", report["seconds"].as_f64().unwrap(), 20.0, 2e-4);
    assert_eq!(job["counters"]["events"], 800);
    assert_eq!(job["gauges"], json!({"memory": 150.0, "highest": 600.0}));
    check::within("seconds on b", job["hosts"][1]["seconds"].as_f64().unwrap(), 10.0, 2e-4);
    assert_eq!(job["imbalance"]["figures"]["events"]["max_over_mean"], 1.5);
}

#[test]
fn a_file_named_twice_or_copied_counts_once() {
    let folder = Folder::new();
    record(&folder, "a.trident", "a", "sim", 0, 30);
    fs::copy(folder.path("a.trident"), folder.path("copy.trident")).unwrap();
    assert_eq!(folder.json("report a.trident ./a.trident ."), folder.json("report a.trident"));
}

#[test]
fn commands_that_ran_side_by_side_are_one_job_and_a_collector_around_them_doubles_nothing() {
    let folder = Folder::new();
    // These imports are edited to look like a collector's recordings of the given pids.
    let runs = [("outer", 50, "[1, 11, 21]"), ("0", 30, "[11]"), ("1", 20, "[21]")];
    for (start, (file, rate, pids)) in (0..).zip(runs) {
        record(&folder, &format!("{file}.trident"), "a", "command", start, rate);
        let sql = format!(
            "UPDATE stored_runs SET source = 'trident-bpf';
             INSERT INTO stored_tasks SELECT NULL, job_id, value, value, 'solver', 0, NULL, 0, 0, 1, NULL, '[]'
             FROM stored_jobs, json_each('{pids}')"
        );
        sql::execute(&folder.path(&format!("{file}.trident")), &sql);
    }
    for files in ["0.trident 1.trident", "outer.trident 0.trident 1.trident", "."] {
        let report = folder.json(&format!("report {files}"));
        assert_eq!(report["jobs"][0]["counters"]["events"], 500, "{files}");
    }
    folder.stdout("report 0.trident 1.trident --html page.html");
    let page = folder.read("page.html");
    assert!(page.contains("trident-bpf, run 1") && page.contains("trident-bpf, run 2"));
}

#[test]
fn each_spelling_of_a_time_selects_the_same_intervals() {
    let folder = Folder::new();
    record(&folder, "a.trident", "a", "sim", 0, 30);
    for time in ["2026-01-01T00:00:04Z", "2026-01-01T01:00:04", &(START + 4).to_string()] {
        let words = format!("report a.trident --format json --since 2026-01-01 --until {time}");
        let report: Value =
            serde_json::from_str(&succeed(folder.trident(&words).env("TZ", "CET-1"))).unwrap();
        assert_eq!(report["jobs"][0]["counters"]["events"], 120, "{time}");
        assert!(report["quality"]["notes"].to_string().contains("tasks_left_out"));
    }
    folder.run("report a.trident --since soon").expect_status(2);
}

#[test]
fn an_empty_selection_says_what_there_is() {
    let folder = Folder::new();
    record(&folder, "a.trident", "a", "simulation", 0, 30);
    folder.run("report a.trident --job other").expect_error(1, "simulation");
    let mut later = folder.trident("report a.trident --since 2026-02-01");
    Process::run(later.env("TZ", "CET-1")).expect_error(1, "2026-01-01 01:00:10+01:00");
}

#[test]
fn names_stay_text_and_tables_fit() {
    let folder = Folder::new();
    record(&folder, "a.trident", "=a", "=1+1", 0, 30);
    record(&folder, "b.trident", &"long".repeat(30), "=1+1", 0, 20);
    for words in ["report .", "compare a.trident b.trident"] {
        let csv = folder.run(&format!("{words} --format csv")).expect_status(0).stdout;
        assert!(csv.contains("'=1+1") && !csv.split([',', '\n']).any(|c| c.starts_with('=')));
        let table = folder.run(words).expect_status(0).stdout;
        assert!(table.lines().all(|line| line.chars().count() <= 80), "{table}");
    }
}

#[test]
fn a_processor_speed_needs_a_number_and_an_mpi_job() {
    let folder = Folder::new();
    record(&folder, "a.trident", "a", "simulation", 0, 30);
    folder.run("report a.trident --processor-speed 3GHz").expect_error(2, "such as 5G or 5e9");
    let table = folder.run("report a.trident --processor-speed 5G").expect_status(0).stdout;
    assert!(table.contains("--processor-speed needs the MPI calls"), "{table}");
}

#[test]
fn the_folder_of_summaries_may_be_spelt_as_the_collector_takes_it() {
    let folder = Folder::new();
    let report = |text: &str| {
        folder.write("c.toml", text);
        folder.run("report --job 7 --config c.toml")
    };
    for key in ["summary-dir", "summary_dir", "Summary_Dir", "--summary-dir"] {
        let ended = report(&format!("\u{feff}jobs = true\r{key} = 'elsewhere'\r"));
        ended.expect_error(1, "no summary of the job \"7\" in elsewhere");
    }
    let ended = report("summary-dir = 'a'\nsummary_dir = 'b'");
    ended.expect_error(2, "c.toml, line 2: summary-dir is set twice");
}
