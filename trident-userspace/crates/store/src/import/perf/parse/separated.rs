//! The form of `perf stat -x`.

use anyhow::{Context, Result, ensure};

use super::repeat::RowPatterns;
use crate::import::perf::event;
use crate::import::perf::line::{self, Count, FULL_TIME, Line, Row};
use crate::import::perf::numbers::{self, fixed, is_digits};
use crate::import::perf::spreadsheet::{self, CELL_ENDS};

/// Splits lines into fields. perf quotes nothing, so a value or a name may span several fields.
#[derive(Default)]
pub struct Fields {
    separator: String,
    /// Where each field ends.
    ends: Vec<usize>,
    /// The previous line's first field and the time in it, which all rows of an interval share.
    first: (String, Option<i64>),
    patterns: RowPatterns,
}

/// Enough for an event with many terms.
const MAX_FIELDS: usize = 40;

const LACKS: &str = "it lacks a count, an event, a run time or a running percentage";

/// The ratings that perf prints after a metric's label.
const THRESHOLDS: [&str; 4] = ["good", "less good", "nearly bad", "bad"];

impl Fields {
    /// `None` if the line is not in this format. The first row decides the separator.
    pub fn parse<'a>(&mut self, text: &'a str) -> Option<Result<Line<'a>>> {
        if !self.separator.is_empty() {
            if let Some(rest) = self.after_time(text)
                && let Some(row) = self.patterns.follow(rest, &self.separator)
            {
                return Some(Ok(Line::Row(Row { time: self.first.1, ..row })));
            }
            let line = self.line(text, true);
            if let Some(rest) = self.after_time(text) {
                let row = if let Some(Ok(Line::Row(row))) = &line { Some(row) } else { None };
                self.patterns.learn(rest, &self.separator, row);
            }
            return line;
        }
        let end = text.find(|c: char| !c.is_alphanumeric() && !"<>.-_ ".contains(c))?;
        let marks = text[end..].char_indices().take_while(|(_, c)| !c.is_alphanumeric()).take(8);
        let found = marks.map(|(at, c)| &text[end..end + at + c.len_utf8()]);
        found.chain([";", "\t", "|", ","]).find_map(|separator| self.attempt(text, separator))
    }

    /// The text after the time. `None` unless the line has the same time as the previous one.
    fn after_time<'a>(&self, text: &'a str) -> Option<&'a str> {
        self.first.1.and(text.strip_prefix(&self.first.0)?.strip_prefix(&self.separator))
    }

    pub fn has_separator(&self) -> bool {
        !self.separator.is_empty()
    }

    pub fn attempt<'a>(&mut self, text: &'a str, separator: &str) -> Option<Result<Line<'a>>> {
        let known = std::mem::replace(&mut self.separator, separator.to_owned());
        let row = self.line(text, false).filter(|line| matches!(line, Ok(Line::Row(_)) | Err(_)));
        if row.is_none() {
            self.separator = known;
        } else if known != separator {
            self.patterns = RowPatterns::default();
            self.patterns.learn(text, separator, None);
        }
        row
    }

    fn split(&mut self, text: &str) {
        self.ends.clear();
        if let [separator] = *self.separator.as_bytes() {
            // This loop has no branch, which would be mispredicted at the end of every field.
            let (mut ends, mut found) = ([0; MAX_FIELDS + 1], 0);
            for (at, byte) in text.bytes().enumerate() {
                ends[found.min(MAX_FIELDS)] = at;
                found += usize::from(byte == separator);
            }
            self.ends.extend(&ends[..found.min(MAX_FIELDS)]);
        } else {
            let found = text.match_indices(&self.separator).take(MAX_FIELDS);
            self.ends.extend(found.map(|(at, _)| at));
        }
        if self.ends.len() < MAX_FIELDS {
            self.ends.push(text.len());
        }
    }

    /// A line that lacks a row's fields is an error only if the separator `is_settled`.
    fn line<'a>(&mut self, text: &'a str, is_settled: bool) -> Option<Result<Line<'a>>> {
        self.split(text);
        if self.ends.len() < 2 {
            return None;
        }
        let mut fields = [""; MAX_FIELDS];
        let (mut start, is_padded) = (0, memchr::memchr2(b' ', b'\t', text.as_bytes()).is_some());
        for (field, &end) in fields.iter_mut().zip(&self.ends) {
            *field = if is_padded { text[start..end].trim_ascii() } else { &text[start..end] };
            start = end + self.separator.len();
        }
        if fields[0] != self.first.0 {
            fields[0].clone_into(&mut self.first.0);
            self.first.1 = numbers::interval_end(fields[0]).or_else(|| shortened_time(&fields));
            self.patterns.begin_interval();
        }
        let field = |at: usize| fields.get(at).copied().unwrap_or("");
        let join = |first: usize, last: usize| {
            let start = first.checked_sub(1).map_or(0, |at| self.ends[at] + self.separator.len());
            text[start..self.ends[last]].trim_ascii()
        };
        let span = |first, last| if first == last { field(first) } else { join(first, last) };
        // With `-x,` a decimal comma splits a number in two.
        let last_of_number = |at: usize| {
            let is_split =
                field(at + 1).len() == 2 && self.separator == "," && is_digits(field(at + 1));
            at + usize::from(is_split && is_digits(field(at)))
        };
        let mut row = Row { time: self.first.1, ..Row::default() };
        let mut at = usize::from(row.time.is_some() || field(0) == "summary");
        if line::is_location(field(at)) {
            row.location = field(at);
            at += 1 + usize::from(line::is_aggregate(row.location));
        }
        if field(at).is_empty() && !event::is_generic(field(at + 2)) {
            return metric(row, &fields[at..]).map(Ok);
        }
        let value_end = last_of_number(at);
        let value = span(at, value_end);
        row.unit = field(value_end + 1);
        let first = value_end + 2;
        // The field before one of perf's generic events is its count, even if that is malformed.
        let is_count = value.starts_with("<not ")
            || value.starts_with(|c: char| c.is_ascii_digit())
            || (self.separator.starts_with(CELL_ENDS) && event::is_generic(field(first)));
        let is_unit = !row.unit.contains(|c: char| c.is_ascii_digit() || c == ' ');
        let is_perfs = row.time.is_some()
            || (is_count && ["", "msec", "ns", "Joules", "MiB"].contains(&row.unit));
        // The running percentage, and its last field.
        let as_printed = |at| {
            let text = span(at, last_of_number(at));
            let has_decimals = matches!(text.as_bytes(), [.., b'.' | b',', _, _]);
            Some((has_decimals.then(|| fixed(text, 2))??, last_of_number(at)))
        };
        // A spreadsheet drops the percentage's decimals. A numeric cgroup name followed by a run
        // time of 0 must not be mistaken for a run time and a percentage.
        let may_be_saved = is_perfs && self.separator.starts_with(CELL_ENDS);
        let as_saved = |at| {
            let follows_cgroup = field(at) == "0" && field(at - 1) != "0";
            Some((fixed(field(at), 2).filter(|_| may_be_saved && !follows_cgroup)?, at))
        };
        let percentage = |at| {
            let is_possible = |(running, _): &(i64, usize)| (0..=FULL_TIME).contains(running);
            as_printed(at).filter(is_possible).or_else(|| as_saved(at).filter(is_possible))
        };
        let run_time = (first + 1..self.ends.len())
            .find_map(|at| Some((at, is_run_time(field(at)).then(|| percentage(at + 1))??)))
            .filter(|_| is_count && is_unit && field(first).starts_with(char::is_alphabetic));
        if run_time.is_none() && !(is_perfs && is_settled) {
            return None;
        }
        let mut finish = || {
            let (end, (running, running_end)) = run_time.context(LACKS)?;
            let mut last = end - 1;
            if last > first && field(last).ends_with('%') {
                let is_split = self.separator == "," && !field(last).contains('.');
                last -= if is_split && is_digits(field(last - 1)) { 2 } else { 1 };
            }
            let is_closed = |at: &usize| {
                span(first, *at).bytes().fold(true, |closed, byte| closed != (byte == b'/'))
            };
            let event_end = (first..last).find(is_closed).filter(|_| self.separator != ":");
            row.event = span(first, event_end.unwrap_or(last).max(first));
            row.cgroup = event_end.map_or("", |event_end| span(event_end + 1, last));
            set_count(&mut row, value)?;
            (row.running, row.run_time) = (Some(running), field(end));
            row.metric = (field(running_end + 1), field(running_end + 2));
            row.has_metric = !row.metric.0.is_empty();
            Ok(Line::Row(row))
        };
        Some(finish())
    }
}

fn set_count(row: &mut Row, value: &str) -> Result<()> {
    row.normalize_clock(value)?;
    row.count = Count::parse(&spreadsheet::plain(value, numbers::places(row.unit) == 0), row.unit)?;
    row.is_rounded = spreadsheet::is_rounded(value);
    // Spreadsheets keep six digits of a large number, and drop trailing zeros.
    let is_coarse =
        row.is_rounded && value.find('E') < Some(5) && spreadsheet::real(value) >= Some(1e11);
    ensure!(!is_coarse, "{value:.40} is a count that a spreadsheet has rounded");
    Ok(())
}

fn is_run_time(text: &str) -> bool {
    is_digits(text)
        || (text.starts_with(|first: char| first.is_ascii_digit())
            && (text.contains("E+")
                || is_digits(spreadsheet::plain(text, true).trim_end_matches(".0"))))
}

/// Parses an interval's time from which a spreadsheet has dropped decimals. A count is followed by
/// a unit and an event. A time is followed by a CPU, a count, or the empty fields of a line of
/// metrics.
fn shortened_time(fields: &[&str]) -> Option<i64> {
    let next = fields[1];
    let is_time = next.starts_with(|first: char| first.is_ascii_digit() || first == '<')
        || line::is_location(next)
        || (next.is_empty() && !fields[2].starts_with(char::is_alphabetic));
    let has_more = fields[3..].iter().any(|field| field.contains(char::is_alphabetic));
    numbers::time(fields[0]).filter(|_| is_time && has_more && fields[0].contains(['.', ',']))
}

/// Parses a line without a count: a further metric, or the heading of a group of metrics.
fn metric<'a>(mut row: Row<'a>, fields: &[&'a str]) -> Option<Line<'a>> {
    let Some(last) =
        fields.iter().rposition(|field| !field.is_empty() && !THRESHOLDS.contains(field))
    else {
        return Some(Line::Nothing);
    };
    if !is_run_time(fields[1]) && last > 2 {
        row.cgroup = fields[1];
    }
    if line::is_metric_group(fields[last]) {
        row.event = line::pmu_of_metric_group(fields[last]);
    } else if fields[1].is_empty() || fields[1..last].iter().any(|field| is_run_time(field)) {
        row.metric = (fields[last - 1], fields[last]);
    } else {
        return None;
    }
    Some(Line::Metric(row))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn describe(fields: &mut Fields, text: &str) -> String {
        let Some(Ok(Line::Row(row))) = fields.parse(text) else { panic!("no row: {text}") };
        let count = if let Count::Value(count) = row.count { count } else { -1 };
        let names = [row.location, row.unit, row.event, row.cgroup, row.run_time];
        format!("{:?} {count} {names:?} {:?} {}", row.time, row.running, row.has_metric)
    }

    #[test]
    fn a_repeated_row_reads_as_it_does_alone() {
        let mut fields = Fields::default();
        for text in [
            "1.000000000,5,,cycles,a,10,100.00,,",
            "1.000000000,6,,cpu/event=1,umask=2/,b,10,100.00,,",
            "1.000000000,7,,faults,c,10,50.00,0.5,K/sec",
            "2.000000000,15,,cycles,a,20,100.00,,",
            "2.000000000,16,,cpu/event=1,umask=2/,b,20,100.00,1.5,GHz",
            "2.000000000,17,,faults,c,20,50.00,,",
            "3.000000000,25,,cycles,a,30,100.00,,",
            "3.000000000,26,,cycles,z,30,100.00,,",
            "3.000000000,27,,faults,c,30,25.00,,",
        ] {
            assert_eq!(describe(&mut fields, text), describe(&mut Fields::default(), text));
        }
        // Only the fast path leaves the metric's text out, so this shows that it was taken.
        fields.parse("4.000000000,35,,cycles,a,40,100.00,,");
        let line = fields.parse("4.000000000,36,,cpu/event=1,umask=2/,b,40,100.00,1.5,GHz");
        let Some(Ok(Line::Row(row))) = line else { panic!("no row") };
        assert_eq!((row.has_metric, row.metric), (true, ("", "")));
    }
}
