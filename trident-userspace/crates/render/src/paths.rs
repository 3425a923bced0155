//! Call stacks as a job's overview in JSON and CSV, and as the views of `--view` in any format.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::{Value, json};
use trident_core::analysis::paths::{
    Amounts, Balance, By, Estimates, Overview, Place, Pruning, Row, View,
};
use trident_core::analysis::{JobReport, Report};
use trident_core::catalog::LEVEL_1;
use trident_core::model::profile::Frame;

use super::csv_cell::{cell, io_error};
use super::json_line::write_line;
use super::{Format, table};

const COLUMNS: &str = "job,depth,kind,label,function,file,line,module,called_at,hot,\
    inclusive_samples,inclusive_events,inclusive_cpu_seconds,inclusive_blocked_seconds,\
    inclusive_run_queue_seconds,exclusive_samples,exclusive_events,exclusive_cpu_seconds,\
    exclusive_blocked_seconds,exclusive_run_queue_seconds,estimate:ipc,estimate:frontend_bound,\
    estimate:bad_speculation,estimate:retiring,estimate:backend_bound";

/// Writes one view of each job that has call stacks. `out` should be buffered.
pub fn view(
    report: &Report,
    (view, pruning): (View, Pruning),
    format: Format,
    colour: bool,
    out: &mut impl Write,
) -> io::Result<()> {
    let [.., smt_contention] = LEVEL_1;
    let with_smt = report.jobs.iter().any(|job| job.figures.number(smt_contention).is_some());
    if format == Format::Csv {
        writeln!(out, "{COLUMNS}{}", if with_smt { ",estimate:smt_contention" } else { "" })?;
    }
    for job in &report.jobs {
        let Some(calls) = job.calls() else { continue };
        let rows = calls.rows(view, pruning);
        let by = pruning.by[0];
        match format {
            Format::Table => {
                let overview = Overview::of(&calls);
                let text = table::view(&job.job.name, &overview, &rows, (view, pruning), colour);
                out.write_all(text.as_bytes())?;
            }
            Format::Json => {
                let line = ViewLine {
                    r#type: "view",
                    view,
                    by,
                    job: &job.job.name,
                    event: &calls.profile.event,
                    total: calls.total,
                    rows: rows.iter().map(|row| RowObject::of(row, by)).collect(),
                };
                write_line(&line, out)?;
            }
            Format::Csv => write_csv(job, &rows, by, with_smt, out)?,
        }
    }
    Ok(())
}

#[derive(Serialize)]
struct ViewLine<'a> {
    r#type: &'a str,
    view: View,
    by: By,
    job: &'a str,
    event: &'a str,
    total: Amounts,
    rows: Vec<RowObject<'a>>,
}

#[derive(Serialize)]
struct RowObject<'a> {
    depth: usize,
    kind: &'a str,
    label: String,
    function: &'a str,
    file: Option<&'a str>,
    line: Option<u32>,
    module: Option<&'a str>,
    called_at: Option<String>,
    hot: bool,
    inclusive: Amounts,
    exclusive: Amounts,
    estimates: Estimates,
}

impl<'a> RowObject<'a> {
    fn of(row: &Row<'a>, by: By) -> Self {
        let Row { depth, frame, inclusive, exclusive, estimates, .. } = *row;
        Self {
            depth,
            kind: frame.kind.name(),
            label: frame.label(),
            function: &frame.name,
            file: known(&frame.file),
            line: line(frame),
            module: known(&frame.module),
            called_at: row.called_at.map(Frame::label),
            hot: row.is_hot(by),
            inclusive,
            exclusive,
            estimates,
        }
    }
}

fn write_csv(
    job: &JobReport,
    rows: &[Row],
    by: By,
    with_smt: bool,
    out: &mut impl Write,
) -> io::Result<()> {
    let mut writer = csv::WriterBuilder::new().has_headers(false).from_writer(out);
    let name = cell(&job.job.name);
    for row in rows.iter().map(|row| RowObject::of(row, by)) {
        let named = [Some(&*row.label), Some(row.function), row.file].map(|text| text.map(cell));
        let placed = [row.module, row.called_at.as_deref()].map(|text| text.map(cell));
        // The last column is in every row or in none.
        let smt = Vec::from_iter(with_smt.then_some(row.estimates.smt_contention));
        let estimates = Estimates { smt_contention: None, ..row.estimates };
        let values = (row.hot, row.inclusive, row.exclusive, estimates, smt);
        let cells = (&name, row.depth, row.kind, named, row.line, placed, values);
        writer.serialize(cells).map_err(io_error)?;
    }
    writer.flush()
}

/// The counts of samples, as JSON and CSV name them.
pub(super) fn samples(overview: &Overview) -> [(&'static str, u64); 5] {
    [
        ("samples", overview.total.samples),
        ("whole_samples", overview.whole_samples()),
        ("truncated_samples", overview.truncated_samples),
        ("lost_samples", overview.lost_samples),
        ("other_samples", overview.other_samples),
    ]
}

/// A job's `profile` object.
pub(super) fn overview(overview: &Overview) -> Value {
    let imbalance = |index: Option<usize>| {
        let spread =
            |balance: &Balance| json!(index.map_or(&balance.whole, |index| &balance.places[index]));
        let [threads, ranks] =
            [&overview.threads, &overview.ranks].map(|balance| balance.as_ref().map(spread));
        json!({"threads": threads, "ranks": ranks})
    };
    let places = overview.places.iter().enumerate().map(|(index, found)| {
        let mut object = place(found, By::Cpu);
        object["estimates"] = json!(found.estimates);
        object["imbalance"] = imbalance(Some(index));
        object
    });
    let mut object = json!({"event": overview.event});
    for (name, count) in samples(overview) {
        object[name] = count.into();
    }
    object["places"] = places.collect();
    object["waits"] = overview.waits.iter().map(|found| place(found, By::Blocked)).collect();
    object["hot_path"] = overview.hot_path.iter().map(|(frame, _)| frame.label()).collect();
    object["imbalance"] = imbalance(None);
    object
}

fn place(place: &Place, by: By) -> Value {
    let mut object = json!({
        "function": place.function.name,
        "file": known(&place.position().file),
        "line": line(place.position()),
        "module": known(&place.function.module),
        "loop": place.in_loop.map(Frame::label),
        "callee": place.callee.map(|callee| &callee.name),
        "share": place.share,
    });
    let Amounts { samples, events, cpu_seconds, blocked_seconds, .. } = place.amounts;
    if by == By::Cpu {
        object["samples"] = samples.into();
        object["events"] = events.into();
        object["cpu_seconds"] = cpu_seconds.into();
    } else {
        object["blocked_seconds"] = blocked_seconds.into();
    }
    object
}

fn known(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

fn line(frame: &Frame) -> Option<u32> {
    Some(frame.line).filter(|line| *line != 0)
}
