//! The call stacks of `paths.sql`: in SQL, and by `export --to folded` and `--to pprof`.

use std::process::Command;
use std::{env, fs};

use serde_json::json;
use trident_tests::{Process, succeed, trident};

use crate::site::Site;

#[test]
fn folded_stacks_add_up_hosts_and_threads_and_keep_each_name_one_frame() {
    let site = Site::with_paths(2);
    let folded =
        |options| succeed(&mut site.command(&format!("export --to folded -o - {options}")));
    assert_eq!(folded(""), "[truncated];sum<[u8: 4]>\\n9 6\nmain;solve;dot 24\n");
    assert_eq!(folded("--weight blocked"), "main;schedule 500000\n");
    assert_eq!(folded("--weight run-queue"), "main;solve;dot 80000\n");
    let inner = "main;app.c:33;solve;loop at app.c:12;dot;app.c";
    let lines = format!("{inner}:5 2200000\n{inner}:6 200000\n");
    assert!(folded("--weight cpu --loops").ends_with(&lines));

    site.edit(1, "UPDATE stored_jobs SET name = 'gamma' WHERE name = 'alpha'");
    assert!(folded("--weight events").ends_with("\ngamma;main;solve;dot 12000\n"));
    assert!(folded("--job gamma").ends_with("\nmain;solve;dot 12\n"));
}

#[test]
fn an_export_that_is_refused_says_why_and_spares_the_file() {
    let site = Site::with_paths(2);
    let before = fs::read(&site.files[0]).unwrap();
    fs::write(site.path().join("old"), "kept").unwrap();
    let refused = |words: &str, status, cause| {
        Process::run(&mut site.command(&format!("export {words}"))).expect_error(status, cause);
    };
    refused("--to pprof -o old --job beta", 1, "--stacks");
    refused("--to folded -o old --since 2026-03-02T00:00Z", 1, "totals of a whole run");
    refused("--to pprof -o 0.trident", 1, "would overwrite");
    assert!(fs::read(&site.files[0]).unwrap() == before);
    refused("--to pprof -o none/new", 1, "cannot write none/new");
    refused("--to pprof -o old --weight blocked", 2, "only with --to folded");
    let faults = "UPDATE stored_jobs SET sample_event = 'page-faults' WHERE name = 'alpha'";
    site.edit(0, faults);
    refused("--to pprof -o old", 1, "do not add up");
    refused("--to folded -o old --weight cpu", 1, "no measure of time");
    assert_eq!(fs::read_to_string(site.path().join("old")).unwrap(), "kept");
}

/// What `pprof -top` says of the export: its total, and each row without the percentages.
fn top(site: &Site, options: &str) -> Vec<String> {
    let program = env::var("TRIDENT_PPROF").expect("run this by `cargo xtask test pprof`");
    let mut pprof = Command::new(program);
    pprof.args(["-top", "-nodefraction=0"]).args(options.split_whitespace()).arg("out.pb.gz");
    let ended = Process::run(pprof.current_dir(site.path())).expect_status(0);
    assert!(ended.stderr.lines().all(|line| line.ends_with("as range, not regexp")), "{ended:?}");
    let (head, rows) = ended.stdout.split_once("cum%\n").unwrap();
    let total = head.split_once(" total\n").unwrap().0.rsplit(' ').next().unwrap();
    let row = |row: &str| {
        row.split_whitespace().filter(|word| !word.ends_with('%')).collect::<Vec<_>>().join(" ")
    };
    [total.to_owned()].into_iter().chain(rows.lines().map(row)).collect()
}

#[test]
#[ignore = "needs pprof: cargo xtask test pprof"]
fn pprof_reads_the_totals_inlined_frames_lines_and_labels() {
    let site = Site::with_paths(2);
    succeed(&mut site.command("export --to pprof -o out.pb.gz"));
    let totals = ["samples", "cpu", "cycles", "blocked", "run_queue"]
        .map(|kind| top(&site, &format!("-sample_index={kind}")).remove(0));
    assert_eq!(totals, ["30", "3000ms", "30000", "500ms", "80ms"]);
    assert_eq!(
        top(&site, "-unit=ms -focus=main")[1..],
        ["2400ms 2400ms dot (inline)", "0 2400ms main", "0 2400ms solve"]
    );
    let lines = top(&site, "-lines -sample_index=samples -tagfocus=rank=1 -tagignore=host=node0");
    let expected = [
        "3 3 dot /src/app.c:5 (inline)",
        "1 1 dot /src/app.c:6 (inline)",
        "0 4 main /src/app.c:33",
        "0 4 solve /src/app.c",
    ];
    assert_eq!(lines[1..], expected);
    for label in ["rank=0", "tid=41", "pid=41"] {
        let rows =
            top(&site, &format!("-sample_index=samples -relative_percentages -tagfocus={label}"));
        assert_eq!(rows[0], "22", "{label}");
    }
    for label in ["job=alpha", "thread=solver"] {
        assert_eq!(
            top(&site, &format!("-unit=ms -relative_percentages -tagfocus={label}"))[0],
            "3000ms"
        );
    }

    site.edit(0, "UPDATE stored_jobs SET sample_event = 'page-faults' WHERE name = 'alpha'");
    succeed(trident("export 0.trident --to pprof -o out.pb.gz").current_dir(site.path()));
    assert_eq!(top(&site, "")[0], "15000");
}

#[test]
fn the_paths_of_two_files_stay_apart_and_share_out_each_jobs_cpu_time() {
    let site = Site::with_paths(2);
    let sql =
        "SELECT host, sum(samples) AS samples, round(sum(cpu_seconds), 9) AS cpu, min(path) AS path
               FROM call_paths JOIN path_frames f USING (path_id, host)
               WHERE f.label = 'loop at app.c:12' GROUP BY host";
    let path = "main;app.c:33;solve;loop at app.c:12;dot;app.c:5";
    let row = |host| json!({"host": host, "samples": 12, "cpu": 1.2, "path": path});
    assert_eq!(site.rows(sql), ["node0", "node1"].map(row));
    let sql =
        "SELECT count(DISTINCT path_id) AS paths, sum(samples * whole) AS whole FROM call_paths";
    assert_eq!(site.rows(sql), [json!({"paths": 8, "whole": 24})]);
    assert_eq!(site.text("--job beta --format json", "SELECT * FROM call_paths"), "");
}

#[test]
fn a_recording_of_format_4_without_call_paths_has_empty_tables_of_them() {
    let site = Site::ring();
    let count = |table| site.rows(&format!("SELECT * FROM {table}")).len();
    assert_eq!(["runs", "call_paths", "path_frames", "path_counters"].map(count), [2, 0, 0, 0]);
}
