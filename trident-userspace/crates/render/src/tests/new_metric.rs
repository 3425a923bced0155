//! A new source's series need only a declaration in `system.toml` to show in every output.

use std::sync::Arc;

use jiff::SignedDuration;
use serde_json::{Value, json};
use trident_core::analysis::example::{self, JOB, SECOND};
use trident_core::analysis::{Accumulator, Curves, Per, Report};
use trident_core::catalog::Catalog;
use trident_core::model::{Group, Place, Record, Sample, Series, SeriesKind};
use trident_files::outfile::Readers;
use trident_store::query::{JobCommunicators, Query, Source, each_run};
use trident_store::recording::{Detail, Existing, Import, Selection};

use crate::Format;
use crate::html::{Page, Subject, View};
use crate::prometheus::{By, PrometheusState};

/// One metric for each case: the node's and a job's, over a counter and over a level.
const DECLARATIONS: &str = r##"
[metrics.tape_bytes_per_second]
about = "Bytes written to tape each second."
scope = "node"
formula = "'tape-bytes' / seconds"
absent = "no tape drive was seen"
show.line = { name = "Tape", text = "# written" }
show.page = { chart = "Tape" }
show.prometheus = { name = "tape_bytes" }

[metrics.tape_queue]
about = "Requests that wait for a tape."
scope = "node"
formula = "'tape-queue'"
absent = "no tape drive was seen"
show.prometheus = { name = "tape_queue", gauge = true }

[metrics.mounts]
about = "Tapes that the job had mounted."
formula = "'tape-mounts'"
absent = "no tape drive was seen"
show.unit = "count"
show.line = { name = "Use", text = "# tapes mounted" }
show.page = { chart = "The job's part", label = "Mounts" }
show.prometheus = { name = "mounts", help = "Tapes mounted." }
"##;

fn catalog() -> Arc<Catalog> {
    Catalog::with_system_metrics(DECLARATIONS).into()
}

/// Two seconds, in each of which the drive takes 3 MB with 5 requests queued, and the job mounts 2
/// tapes.
fn records() -> Vec<Record> {
    let (times, mounts) = (example::scheduler(), example::group("tape", 0, &["tape-mounts"]));
    let bytes = example::group("tape", 1, &["tape-bytes"]);
    let series = vec![Series { kind: SeriesKind::Gauge, ..Series::counter("tape-queue") }];
    let queue = Arc::new(Group { pmu: "tape".into(), number: 2, series });
    let mut header = example::header(&[&times, &mounts]);
    header.node_groups = vec![bytes.clone(), queue.clone()];
    let whole = |group, values: &[i64]| example::reading(group, SECOND, SECOND, values);
    let second = |end: &str| {
        let drive = Place::Device { kind: "tape".into(), name: "st0".into() };
        let of_drive = vec![whole(&bytes, &[3_000_000]), example::reading(&queue, 1, 1, &[5])];
        let of_job = vec![whole(&times, &[1_000_000_000, 0, 0, 0, 0]), whole(&mounts, &[2])];
        let (end, jobs, node) =
            (end.parse().unwrap(), vec![(JOB, of_job)], vec![(drive, of_drive)]);
        Record::Sample(Sample { end, jobs, node, ..example::sample(Vec::new()) })
    };
    let (first, last) = (second("2026-12-25T10:00:01Z"), second("2026-12-25T10:00:02Z"));
    vec![Record::Header(header.into()), example::job(JOB, "backup"), first, last]
}

fn accumulated() -> Accumulator {
    super::accumulate(Per::Job, catalog(), &records())
}

fn report(format: Format) -> String {
    let mut out = Vec::new();
    crate::report(&accumulated().summary().into(), format, false, &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

#[test]
fn a_new_metric_shows_in_the_table_on_a_new_line_or_an_existing_one() {
    let text = report(Format::Table);
    for line in ["\nTape      3.00 MB/s written\n", "\nUse       4 tapes mounted\n"] {
        assert!(text.contains(line), "no {line:?} in {text}");
    }
}

#[test]
fn a_new_metric_shows_in_json_and_csv() {
    let summary: Value = serde_json::from_str(&report(Format::Json)).unwrap();
    assert_eq!(summary["node"]["metrics"]["tape_bytes_per_second"], 3e6);
    assert_eq!(summary["jobs"][0]["metrics"]["mounts"], 4.0);
    assert!(report(Format::Csv).contains(",backup,,,total:mounts,4.0\n"));
}

#[test]
fn a_new_metric_shows_in_sql() -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let files = [folder.path().join("run.trident")];
    let mut import = Import::begin(&files[0], Existing::Replace, Readers::All)?;
    records().into_iter().try_for_each(|record| import.push(record))?;
    import.commit()?;
    let mut query = Query::new(
        "SELECT (SELECT avg(value) FROM node_metrics WHERE metric = 'tape_bytes_per_second') a, \
                (SELECT sum(value) FROM job_metrics WHERE metric = 'mounts') b",
    )?;
    let source = Source {
        catalog: catalog(),
        selection: Selection { detail: Detail::Intervals, ..Selection::default() },
        tables: query.tables(),
        job_totals: false,
        path_texts: false,
        communicators: JobCommunicators::new(&files),
    };
    each_run(&files, &|_| {}, |_, _| Ok(true), |run| query.load(&source, run))?;
    let mut out = Vec::new();
    crate::write_rows(&mut query.start()?, Format::Csv, &mut out)?;
    assert_eq!(String::from_utf8(out)?, "a,b\n3000000.0,4.0\n");
    Ok(())
}

#[test]
fn a_new_metric_shows_on_the_html_page() {
    let (catalog, run) = (catalog(), accumulated());
    let mut curves = Curves::new(SignedDuration::from_secs(1), catalog.clone());
    for record in records() {
        curves.push(record);
    }
    curves.close_bin();
    let subject = Subject { job: Some(0), host: "node17".into(), source: String::new() };
    let report = Report::from(run.summary());
    let html = Page::new(&report, &catalog).render(&[View { subject, curves }], 0);
    let data = html.split_once(r#"id="data">"#).unwrap().1.split_once("</script>").unwrap().0;
    let data: Value = serde_json::from_str(data).unwrap();

    assert_eq!(data["jobs"][0]["values"]["mounts"], json!({"value": 4.0}));
    let view = &data["views"][0];
    assert_eq!(view["whole"]["node"]["tape_bytes_per_second"], json!({"value": 3e6}));
    assert_eq!(view["curves"]["node"]["tape_bytes_per_second"], json!([3e6, 3e6]));

    let figures = data["layout"]["figures"].as_array().unwrap();
    let lines = |title: &str| {
        let mut charts = figures.iter().flat_map(|figure| figure["charts"].as_array().unwrap());
        &charts.find(|chart| chart["title"] == title).unwrap()["lines"]
    };
    let name = "tape_bytes_per_second";
    assert_eq!(lines("Tape"), &json!({"job": [], "node": [[name, name, "blue"]]}));
    assert_eq!(lines("The job's part")["job"][1], json!(["mounts", "Mounts", "blue"]));
}

#[test]
fn a_new_metric_shows_in_prometheus_however_often_that_scrapes() {
    for scrapes_between in [false, true] {
        let mut run = Accumulator::new(Per::Job, catalog()).with_timelines();
        let mut state = PrometheusState::new(By::Job, catalog());
        for record in records() {
            run.push(&record);
            state.push(&record, &run);
            if scrapes_between && matches!(record, Record::Sample(_)) {
                state.snapshot(&run);
            }
        }
        let page = state.snapshot(&run).render();
        let value = |series: &str| {
            let found = page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
            found.unwrap_or_else(|| panic!("no {series} in {page}")).parse::<f64>().unwrap()
        };
        let series = [
            "trident_node_tape_bytes_total",
            "trident_node_tape_queue",
            r#"trident_job_mounts_total{name="backup"}"#,
            "trident_all_jobs_mounts_total",
        ];
        assert_eq!(json!(series.map(value)), json!([6e6, 5.0, 4.0, 4.0]));
        for text in ["trident_node_tape_queue gauge", "Tapes mounted.", "written to tape each"] {
            assert!(page.contains(text), "no {text:?} in {page}");
        }
    }
}
