//! The form that perf prints by default.

use anyhow::{Context, Result, bail, ensure};

use super::metric_only;
use crate::import::perf::line::{self, Count, Line, Row};
use crate::import::perf::numbers::{self, fixed, is_digits};

/// Locales put these between groups of digits.
const SEPARATORS: [char; 8] = [',', '.', ' ', '\'', '’', '\u{a0}', '\u{202f}', '\u{2009}'];
const UNITS: [&str; 8] = ["msec", "ns", "Joules", "MiB", "Bytes", "bytes", "MB", "mWatts"];

fn word(text: &str) -> (&str, &str) {
    let end = text.bytes().position(|byte| byte.is_ascii_whitespace()).unwrap_or(text.len());
    (&text[..end], text[end..].trim_ascii_start())
}

/// The lines that end a table: `1.002 seconds time elapsed`.
pub fn footer(text: &str) -> Option<Line<'static>> {
    let (number, rest) = word(text);
    let rest = rest.strip_prefix("+-").map_or(rest, |rest| word(rest.trim_start()).1);
    let what = rest.strip_prefix("seconds ")?;
    let nanoseconds = numbers::time(number)?;
    match what {
        "user" | "sys" => Some(Line::CpuTime(nanoseconds)),
        _ => what.starts_with("time elapsed").then_some(Line::Elapsed(nanoseconds)),
    }
}

pub fn split_time(text: &str) -> (Option<i64>, &str) {
    let (first, rest) = word(text);
    numbers::interval_end(first).map_or((None, text), |time| (Some(time), rest))
}

/// Parses the rest of a table's line, after its time. `digits` is scratch space.
pub fn parse<'a>(time: Option<i64>, text: &'a str, digits: &mut String) -> Result<Line<'a>> {
    let (text, running) =
        split_running(text).map_or((text, None), |(text, share)| (text, Some(share)));
    let with_metrics = text;
    let (text, has_metric) = text.split_once('#').map_or((text, false), |(text, _)| (text, true));
    let (location, text) = match split_location(text) {
        Some(found) => found,
        None if !has_metric => return Ok(Line::Foreign),
        None if line::is_location(word(text).0) => word(text),
        None => ("", text),
    };
    let mut row = Row { time, location, running, has_metric, ..Row::default() };
    if text.is_empty() || (has_metric && !starts_count(text)) {
        return Ok(heading(row, text).map_or(Line::Foreign, Line::Metric));
    }
    let (number, mut rest) = split_count(text);
    let (first, after) = word(rest);
    let has_fraction = fraction_at(number).is_some();
    let is_named = !after.is_empty() && !after.starts_with(['(', '[']);
    if UNITS.contains(&first) || (has_fraction && is_named) {
        (row.unit, rest) = (first, after);
    }
    let (event, mut after) = word(rest);
    row.event = event;
    if after.starts_with('[') {
        after = word(after).1;
        row.event = rest[..rest.len() - after.len()].trim_end();
    }
    if let Some(more) = after.strip_prefix("(msec)") {
        (row.unit, after) = ("msec", more.trim_start());
    }
    if !after.starts_with('(') {
        (row.cgroup, after) = word(after);
    }
    ensure!(
        !row.event.is_empty(),
        "no event follows the count; if it is a row of {}, its heading is missing or names no \
         metric that is read",
        metric_only::NAME
    );
    ensure!(row.event.starts_with(char::is_alphabetic), "no event follows the count");
    ensure!(
        after.is_empty()
            || (after.starts_with('(') && after.trim_end().ends_with("%)"))
            || (after.starts_with("( +-") && after.trim_end().ends_with(')')),
        "{after:.40} follows the event"
    );
    if has_fraction {
        row.normalize_clock(number)?;
        let utilized = metrics(with_metrics).find(|(_, label)| label.ends_with("utilized"));
        row.metric = utilized.unwrap_or_default();
    }
    row.count = Count::parse(ungroup(number, row.unit, digits)?, row.unit)?;
    Ok(Line::Row(row))
}

/// Splits off the running percentage: `(49.77%)`, `[49.77%]` or `(scaled from 49.77%)`.
fn split_running(text: &str) -> Option<(&str, i64)> {
    let (text, number) =
        text.strip_suffix([')', ']'])?.strip_suffix('%')?.rsplit_once(['(', '['])?;
    Some((text, fixed(number.trim_start_matches("scaled from").trim_start(), 2)?))
}

/// Parses the text before a metric on a line without a count: a cgroup, or `TopdownL1 (cpu_core)`.
fn heading<'a>(mut row: Row<'a>, text: &'a str) -> Option<Row<'a>> {
    for (at, word) in text.split_whitespace().enumerate() {
        match word.strip_prefix('(') {
            _ if at > 2 => return None,
            Some(pmu) => row.event = pmu,
            None if line::is_metric_group(word) => row.event = "cpu",
            None => row.cgroup = word,
        }
    }
    Some(row)
}

/// The number and the label of each metric on a line.
pub fn metrics(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split('#').skip(1).map(|metric| {
        let (number, label) = word(metric.trim_ascii_start());
        (number, label.split(['(', '[', '<']).next().unwrap_or_default().trim_ascii_end())
    })
}

fn starts_count(text: &str) -> bool {
    text.starts_with("<not ")
        || (text.starts_with(|first: char| first.is_ascii_digit())
            && !line::is_location(word(text).0))
}

/// The CPU, socket or thread before the count, if there is a count.
fn split_location(text: &str) -> Option<(&str, &str)> {
    if starts_count(text) {
        return Some(("", text));
    }
    // A thread's name may hold spaces.
    let mut rest = text;
    while !rest.is_empty() {
        let (last, after) = word(rest);
        let location = text[..text.len() - after.len()].trim_end();
        if rest.len() == text.len() && line::is_aggregate(location) && is_digits(word(after).0) {
            return Some((location, word(after).1));
        }
        if line::is_location(last) && (after.is_empty() || starts_count(after)) {
            return Some((location, after));
        }
        rest = after;
    }
    None
}

fn split_count(text: &str) -> (&str, &str) {
    if let Some(end) = text.starts_with('<').then(|| text.find('>')).flatten() {
        return (&text[..=end], text[end + 1..].trim_start());
    }
    let mut rest = word(text).1;
    while rest.starts_with(|first: char| first.is_ascii_digit()) {
        rest = word(rest).1;
    }
    (text[..text.len() - rest.len()].trim_end(), rest)
}

/// The position of the decimal mark. perf prints no decimals, two or six, and the last group of
/// digits has three or four in every locale, so the number itself shows what its last separator
/// means.
fn fraction_at(number: &str) -> Option<usize> {
    number.rfind([',', '.']).filter(|at| matches!(number.len() - at - 1, 2 | 6))
}

fn ungroup<'a>(number: &'a str, unit: &str, digits: &'a mut String) -> Result<&'a str> {
    if number.starts_with('<') {
        return Ok(number);
    }
    let (whole, fraction) = number.split_at(fraction_at(number).unwrap_or(number.len()));
    let mut groups = whole.split(SEPARATORS);
    digits.clear();
    digits.push_str(groups.next().context("it has no count")?);
    let mut last = None;
    for group in groups {
        ensure!((2..=4).contains(&group.len()), "the digits of {number:.40} are oddly grouped");
        digits.push_str(group);
        last = Some(group.len());
    }
    ensure!(last != Some(2), "the digits of {number:.40} are oddly grouped");
    match fraction.get(1..) {
        Some(decimals) => digits.extend([".", decimals]),
        None if last.is_some() && numbers::places(unit) == 6 => {
            bail!("{number:.40} {unit} is ambiguous: its separator may mark thousands or decimals")
        }
        None => {}
    }
    Ok(digits)
}
