//! Call stacks in the summary, and `report --view`.

use serde_json::{Value, json};
use trident_tests::{Folder, Sampled, Synthetic};

use crate::record;

fn json(recording: &Synthetic, options: &str) -> Value {
    recording.json(&format!("report out.trident {options}"))
}

fn is_near(value: &Value, expected: f64) -> bool {
    value.as_f64().is_some_and(|value| (value - expected).abs() < 1e-6)
}

#[test]
fn the_summary_names_the_places_with_their_estimates_and_imbalance() {
    let recording = Synthetic::solver();
    let job = json(&recording, "")["jobs"][0].take();
    let profile = &job["profile"];
    let counts = ["samples", "whole_samples", "truncated_samples", "lost_samples"];
    assert_eq!(counts.map(|key| &profile[key]), [1000, 900, 60, 40]);
    let top = &profile["places"][0];
    assert_eq!(
        json!([top["function"], top["file"], top["line"]]),
        json!(["dot", "/src/dot.c", 21])
    );
    assert!(is_near(&top["cpu_seconds"], 6.5) && is_near(&top["estimates"]["ipc"], 0.4), "{top}");
    assert!(is_near(&top["estimates"]["backend_bound"], 0.9), "{top}");
    let ranks = &top["imbalance"]["ranks"];
    assert!(is_near(&ranks["min"], 2.5) && is_near(&ranks["max"], 4.0), "{ranks}");
    assert_eq!(ranks["busiest"], "rank 1");
    assert_eq!(profile["waits"][0]["callee"], "read");
    assert!(job["verdict"]["text"].as_str().unwrap().contains("was in dot (dot.c:21)"), "{job}");

    let table = recording.report("").expect_status(0).stdout;
    for told in
        ["65%   6.50 s  dot  dot.c:21", "IPC ~0.40", "main > solve > loop at solve.c:10 > dot"]
    {
        assert!(table.contains(told), "{told}: {table}");
    }
}

#[test]
fn a_view_has_the_same_rows_in_each_format() {
    let recording = Synthetic::solver();
    let expected =
        [("0", "dot", 650), ("1", "solve", 500), ("0", "solve", 260), ("1", "main", 200)];
    let options = "--view bottom-up --depth 2 --min-share 18%";

    let rows = json(&recording, options)["rows"].take();
    let row =
        |it: &Value| format!("{} {} {}", it["depth"], it["label"], it["exclusive"]["samples"]);
    let rows: Vec<_> = rows.as_array().unwrap().iter().map(row).collect();
    assert_eq!(rows, expected.map(|(depth, label, own)| format!("{depth} {label:?} {own}")));

    let text = recording.report(&format!("{options} --format csv")).expect_status(0).stdout;
    let mut reader = csv::Reader::from_reader(text.as_bytes());
    let rows: Vec<std::collections::HashMap<String, String>> =
        reader.deserialize().map(Result::unwrap).collect();
    let rows = rows
        .iter()
        .map(|it| (&*it["depth"], &*it["label"], it["exclusive_samples"].parse().unwrap()));
    assert_eq!(rows.collect::<Vec<(_, _, i32)>>(), expected);

    let table = recording.report(options).expect_status(0).stdout;
    let own: Vec<_> = (table.lines().filter_map(|line| line.split_whitespace().nth(1)))
        .filter(|word| word.ends_with(".0%"))
        .collect();
    assert_eq!(own, ["65.0%", "50.0%", "26.0%", "20.0%"], "{table}");
}

#[test]
fn a_wait_is_the_own_time_of_the_function_that_asked_for_it() {
    let view = json(&Synthetic::solver(), "--view flat --by blocked --depth 1");
    let own = |at: usize| {
        json!([view["rows"][at]["label"], view["rows"][at]["exclusive"]["blocked_seconds"]])
    };
    assert_eq!([own(0), own(1)], [json!(["load", 3.0]), json!(["main", 1.0])]);
}

#[test]
fn a_function_is_no_formula_in_a_spreadsheet() {
    let recording = Synthetic::new(&[Sampled::ran("=1+1", 10)]);
    let text = recording.report("--view flat --format csv").expect_status(0).stdout;
    assert!(text.contains(",'=1+1,'=1+1,"), "{text}");
}

#[test]
fn a_view_that_cannot_be_shown_says_why() {
    let folder = Folder::new();
    record(&folder, "a.trident", "n1", "job", 0, 10);
    folder.run("report a.trident --view flat").expect_error(1, "--stacks");
    for options in ["--by blocked", "--view flat --min-share 2", "--view flat --depth 0"] {
        folder.run(&format!("report a.trident {options}")).expect_status(2);
    }
}
