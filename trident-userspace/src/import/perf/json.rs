//! The form of `perf stat -j`. It is often not JSON: perf leaves commas before the closing brace,
//! writes the locale's decimal comma, and escapes nothing.

use anyhow::{Context, Result, ensure};

use super::line::{Count, Line, Row, fixed};

/// `None` if the line is some other program's.
pub fn parse(text: &str) -> Option<Result<Line<'_>>> {
    let body = text.strip_prefix('{')?;
    if text.contains("\"counter-value\"") {
        return Some(row(body).map(Line::Row));
    }
    let is_metric = text.contains("\"metric-value\"") || text.contains("\"metricgroup\"");
    if !text.ends_with('}') && (is_metric || text.starts_with("{\"interval\" :")) {
        return Some(Err(anyhow::anyhow!(CUT)));
    }
    is_metric.then_some(Ok(Line::Nothing))
}

const CUT: &str = "it ends before its closing brace";

fn until_quote(text: &str) -> Option<(&str, &str)> {
    let at = text.bytes().position(|byte| byte == b'"')?;
    Some((&text[..at], &text[at + 1..]))
}

fn row(body: &str) -> Result<Row<'_>> {
    let mut rest = body.strip_suffix('}').context(CUT)?;
    let (mut row, mut count) = (Row::default(), "");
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
            "interval" => {
                row.time = Some(fixed(value, 9).filter(|t| *t >= 0).context("its time is wrong")?);
            }
            "counter-value" => count = value,
            "unit" => row.unit = value,
            "event" => row.event = value,
            "cgroup" => row.cgroup = value,
            "event-runtime" => row.run_time = value,
            "pcnt-running" => row.running = fixed(value, 2),
            "metric-unit" => row.has_metric = !matches!(value, "" | "(null)"),
            "cpu" | "core" | "cache" | "cluster" | "die" | "socket" | "node" | "thread" => {
                row.part = value;
            }
            _ => {}
        }
    }
    ensure!(!row.event.is_empty(), "it names no event");
    row.count = Count::parse(count, row.unit)?;
    Ok(row)
}
