//! The form of `perf stat -j`. It is often not JSON: perf leaves commas before the closing brace,
//! writes the locale's decimal comma, and escapes nothing.

use anyhow::{Context, Result, ensure};

use super::metric_only;
use crate::import::perf::line::{self, Count, Emit, Line, Row};
use crate::import::perf::numbers::{fixed, time};
use crate::import::perf::printed;

/// `None` if the line is some other program's.
pub fn parse(text: &str) -> Option<Result<Line<'_>>> {
    let body = text.strip_prefix('{')?;
    if text.contains("\"counter-value\"") {
        return Some(row(body).map(Line::Row));
    }
    let is_metric = ["\"metric-value\"", "\"metric-unit\"", "\"metricgroup\""];
    let is_metric = is_metric.iter().any(|key| text.contains(key));
    if !text.ends_with('}') && (is_metric || text.starts_with("{\"interval\" :")) {
        return Some(Err(anyhow::anyhow!(CUT)));
    }
    is_metric.then(|| Ok(Line::Metric(members(body)?.0)))
}

/// Parses a line of `--metric-only`, whose keys are the metrics' labels. False for any other line.
pub fn metric_only(text: &str, emit: &mut Emit) -> Result<bool> {
    ensure!(
        !text.contains("}{\"metric-value\""),
        "this JSON of {} does not name its numbers; leave out -j, or --metric-only",
        metric_only::NAME
    );
    // Another program's JSON may well have a key named `ipc`.
    if text.contains("\"metric-") || !(text.contains("\"%") || text.contains("insn")) {
        return Ok(false);
    }
    let Ok((row, others)) = members(&text[1..]) else { return Ok(false) };
    let mut is_perfs = false;
    for (key, number) in others {
        let Some(mut label) = printed::identify(key) else { continue };
        let value = label.read(number);
        row.emit_metric(label, value, emit)?;
        is_perfs = true;
    }
    Ok(is_perfs)
}

const CUT: &str = "it ends before its closing brace";

fn until_quote(text: &str) -> Option<(&str, &str)> {
    let at = text.bytes().position(|byte| byte == b'"')?;
    Some((&text[..at], &text[at + 1..]))
}

fn row(body: &str) -> Result<Row<'_>> {
    let (mut row, others) = members(body)?;
    let count = others.iter().find(|(key, _)| *key == "counter-value").map_or("", |pair| pair.1);
    ensure!(!row.event.is_empty(), "it names no event");
    row.count = Count::parse(count, row.unit)?;
    Ok(row)
}

/// Returns the row without its count, and the keys and values that have no field in a row.
fn members(body: &str) -> Result<(Row<'_>, Vec<(&str, &str)>)> {
    let mut rest = body.strip_suffix('}').context(CUT)?;
    let (mut row, mut others) = (Row::default(), Vec::new());
    while let Some((_, after)) = until_quote(rest) {
        let (key, after) = until_quote(after).context("a key is not closed")?;
        let after = after.trim_ascii_start().strip_prefix(':').context("a key has no value")?;
        let after = after.trim_ascii_start();
        let value;
        if let Some(quoted) = after.strip_prefix('"') {
            (value, rest) = until_quote(quoted).context("a value is not closed")?;
        } else {
            let bare = until_quote(after).map_or(after, |(bare, _)| bare);
            (value, rest) = (bare.trim_end_matches([',', ' ']), &after[bare.len()..]);
        }
        match key {
            "interval" => row.time = Some(time(value).context("its time is wrong")?),
            "unit" => row.unit = value,
            "event" => row.event = value,
            "cgroup" => row.cgroup = value,
            "event-runtime" => row.run_time = value,
            "pcnt-running" => row.running = fixed(value, 2),
            "metricgroup" => row.event = line::pmu_of_metric_group(value),
            "metric-value" => row.metric.0 = value,
            "metric-unit" => {
                (row.has_metric, row.metric.1) = (!matches!(value, "" | "(null)"), value);
            }
            "cpu" | "core" | "cache" | "cluster" | "die" | "socket" | "node" | "thread" => {
                row.location = value;
            }
            _ => others.push((key, value)),
        }
    }
    Ok((row, others))
}
