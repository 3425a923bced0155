//! The data for the page's script. `script/data.d.ts` describes it. It is not a public format.

use jiff::Timestamp;
use serde_json::{Value as Json, json};
use trident_core::analysis::{Columns, Figures, Imbalance, JobReport, Summary, TaskRow, Verdict};
use trident_core::catalog::{Metric, Scope};
use trident_core::model::Value;

use super::{Page, View, layout, mpi, paths, rounded};
use crate::printable;

/// The most tasks that are listed for a job, and the most sockets, PCIe stacks and devices.
const MAX_ROWS: usize = 100;

pub fn page(page: &Page, views: &[View], views_left_out: usize) -> Json {
    let report = page.report;
    let places = report.places.iter().filter(|(.., figures)| !figures.metrics.is_empty());
    let places = places.take(MAX_ROWS).map(|(host, place, figures)| {
        json!({"host": host, "name": place.to_string(), "values": measured(figures)})
    });
    let profiles = page.jobs.iter().filter(|job| job.profile.is_some()).count();
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "metrics": {"job": metrics(page, Scope::Job), "node": metrics(page, Scope::Node)},
        "jobs": page.jobs.iter().map(|report| job(report, profiles)).collect::<Json>(),
        "jobsLeftOut": report.jobs.len() - page.jobs.len(),
        "views": views.iter().map(view).collect::<Json>(),
        "viewsLeftOut": views_left_out,
        "places": places.collect::<Json>(),
        "notes": report.notes,
        "layout": layout::of(report.presentation),
    })
}

fn metrics(page: &Page, scope: Scope) -> Json {
    let tables = page.report.hosts.iter().map(|host| page.catalog.table(host.model.as_deref()));
    let metrics = tables.flat_map(|table| &table.metrics).filter(|metric| metric.scope == scope);
    let described = metrics.map(|metric| {
        let Metric { name, about, share, parent, origin, .. } = metric;
        let own = origin.is_some();
        (&**name, json!({"about": about, "share": share, "own": own, "parent": parent}))
    });
    let times = page.catalog.presentation().explained_times().filter(|_| scope == Scope::Job);
    let times =
        times.map(|(name, about)| (name, json!({"about": about, "share": false, "own": false})));
    times.chain(described).collect()
}

/// `profiles` is how many of the page's jobs have call stacks.
fn job(report: &JobReport, profiles: usize) -> Json {
    let tasks = report.tasks();
    let phases = report.phases.iter().map(|phase| {
        let (start, end) = (unix(phase.start), unix(phase.end));
        json!({"host": phase.host, "start": start, "end": end, "verdict": verdict(&phase.verdict)})
    });
    let hosts = report
        .hosts
        .iter()
        .map(|host| json!({"name": host.name, "values": measured(&host.figures)}));
    let parts = report.parts.iter().map(|row| {
        let detail = row.verdict.headline();
        json!({"name": printable(&row.part.name), "detail": detail, "values": measured(&row.figures)})
    });
    json!({
        "name": printable(&report.job.name),
        "parts": parts.collect::<Json>(),
        "values": values(&report.figures),
        "verdict": verdict(&report.verdict),
        "phases": phases.collect::<Json>(),
        "tasks": tasks.iter().take(MAX_ROWS).map(|&(summary, row)| task(summary, row)).collect::<Json>(),
        "taskCount": tasks.len(),
        "paths": paths::of(report, profiles),
        "mpi": report.mpi.as_ref().map(mpi::of),
        "hosts": hosts.collect::<Json>(),
        "imbalance": Imbalance::of(&report.hosts).and_then(|imbalance| imbalance.max_over_mean),
    })
}

fn verdict(verdict: &Verdict) -> Json {
    json!({
        "bottleneck": verdict.bottleneck,
        "headline": verdict.headline(),
        "aboutMpi": verdict.is_about_mpi(),
        "evidence": verdict.evidence.iter().map(|text| printable(text)).collect::<Json>(),
        "advice": verdict.advice,
        "confidence": verdict.confidence,
    })
}

fn task(summary: Summary, row: &TaskRow) -> Json {
    json!({
        "name": printable(&row.comm),
        "host": summary.host().name,
        "id": (!row.bucket).then_some(if row.tid == 0 { row.pid } else { row.tid }),
        "estimated": row.estimated,
        "values": measured(&summary.task(row)),
    })
}

fn view(View { subject, curves }: &View) -> Json {
    let whole = curves.whole();
    let (host, timeline) = (whole.host(), whole.timeline());
    let points = (curves.points.iter())
        .map(|point| json!([unix(point.start), unix(point.end), rounded(point.seconds)]));
    let gaps = (timeline.gaps.iter())
        .map(|gap| json!({"start": unix(gap.start), "end": unix(gap.end), "reason": gap.reason}));
    let markers = (timeline.markers.iter())
        .map(|marker| json!({"time": unix(marker.time), "label": printable(&marker.label)}));
    let job = whole.jobs().next().map_or_else(|| json!({}), |(_, figures)| values(&figures));
    json!({
        "job": subject.job,
        "source": subject.source,
        "host": {"name": host.name, "cpu": host.cpu, "cpus": host.cpus},
        "seconds": curves.seconds(),
        "points": points.collect::<Json>(),
        "curves": {"job": columns(&curves.job), "node": columns(&curves.node)},
        "whole": {"job": job, "node": values(&whole.explained_node())},
        "gaps": gaps.collect::<Json>(),
        "markers": markers.collect::<Json>(),
    })
}

fn columns(columns: &Columns) -> Json {
    let column = |values: &[Option<f64>]| values.iter().map(|v| v.map(rounded)).collect::<Json>();
    columns.iter().map(|(name, values)| (name.clone(), column(values))).collect()
}

/// The scheduler's times and the metrics, each with the reason if it is estimated or absent.
fn entries<'a>(figures: &'a Figures) -> impl Iterator<Item = (&'a str, Json)> {
    let times =
        [("cpu_seconds", figures.cpu_seconds), ("run_queue_seconds", figures.run_queue_seconds)];
    let times = times.into_iter().filter_map(|(name, time)| Some((name, json!({"value": time?}))));
    times.chain(figures.metrics.iter().map(|(name, value)| {
        let value = match value {
            Value::Measured(number) => json!({"value": rounded(*number)}),
            Value::Estimated(number, why) => json!({"value": rounded(*number), "estimated": why}),
            Value::Absent(why) => json!({"absent": why}),
        };
        (&**name, value)
    }))
}

fn values(figures: &Figures) -> Json {
    entries(figures).collect()
}

fn measured(figures: &Figures) -> Json {
    entries(figures).filter(|(_, entry)| entry.get("value").is_some()).collect()
}

fn unix(time: Timestamp) -> f64 {
    time.as_millisecond() as f64 / 1e3
}
