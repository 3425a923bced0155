//! The form that perf prints by default.

use anyhow::{Context, Result, bail, ensure};

use super::line::{self, Count, Line, Row, fixed, is_digits};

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
    let nanoseconds = fixed(number, 9).filter(|time| *time >= 0)?;
    match what {
        "user" | "sys" => Some(Line::CpuTime(nanoseconds)),
        _ => what.starts_with("time elapsed").then_some(Line::Elapsed(nanoseconds)),
    }
}

pub fn split_time(text: &str) -> (Option<i64>, &str) {
    let (first, rest) = word(text);
    line::time(first).map_or((None, text), |time| (Some(time), rest))
}

/// A line of a table, after its time. `digits` is scratch space.
pub fn parse<'a>(time: Option<i64>, text: &'a str, digits: &mut String) -> Result<Line<'a>> {
    let percentage = text.strip_suffix("%)").and_then(|text| text.rsplit_once('('));
    let running = percentage.and_then(|(_, number)| fixed(number, 2));
    let (text, has_metric) = text.split_once('#').map_or((text, false), |(text, _)| (text, true));
    if text.is_empty() {
        return Ok(Line::Metric(running));
    }
    let Some((part, text)) = split_part(text) else {
        // The name of a group of metrics stands where a count would.
        let is_heading = has_metric && text.split_whitespace().count() <= 3;
        return Ok(if is_heading { Line::Nothing } else { Line::Foreign });
    };
    if text.starts_with('#') || text.is_empty() {
        return Ok(Line::Metric(running));
    }
    let (number, mut rest) = split_count(text);
    let mut row = Row { time, part, running, has_metric, ..Row::default() };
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
    ensure!(row.event.starts_with(char::is_alphabetic), "no event follows the count");
    ensure!(
        after.is_empty()
            || (after.starts_with('(') && after.trim_end().ends_with("%)"))
            || (after.starts_with("( +-") && after.trim_end().ends_with(')')),
        "{after:.40} follows the event"
    );
    row.count = Count::parse(ungroup(number, row.unit, digits)?, row.unit)?;
    Ok(Line::Row(row))
}

fn starts_count(text: &str) -> bool {
    text.starts_with("<not ")
        || (text.starts_with(|first: char| first.is_ascii_digit()) && !line::is_part(word(text).0))
}

/// The CPU, socket or thread before the count, if there is a count.
fn split_part(text: &str) -> Option<(&str, &str)> {
    if starts_count(text) {
        return Some(("", text));
    }
    // A thread's name may hold spaces.
    let mut rest = text;
    while !rest.is_empty() {
        let (last, after) = word(rest);
        let part = text[..text.len() - after.len()].trim_end();
        if rest.len() == text.len() && line::is_aggregate(part) && is_digits(word(after).0) {
            return Some((part, word(after).1));
        }
        if line::is_part(last) && (after.is_empty() || starts_count(after)) {
            return Some((part, after));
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

/// perf prints no decimals, two or six, and locales group digits in threes or fours at the end.
/// So the last separator's role shows in the number itself.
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
        None if last.is_some() && line::places(unit) == 6 => {
            bail!("{number:.40} {unit} is ambiguous: its separator may mark thousands or decimals")
        }
        None => {}
    }
    Ok(digits)
}
