//! Tells the tools' lines from the measured program's, and passes each to the parser of its format.

mod human;
mod json;
mod likwid;
mod metric_only;
mod old_separated;
mod repeat;
mod separated;

use anyhow::{Context, Result, ensure};
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use self::separated::Fields;
use super::event::{self, PORT_EVENTS};
use super::line::{Count, Emit, Line, Row, Scope, Title};
use super::printed::{self, Label, MetricKind};
use super::spreadsheet;

/// Text that identifies a format that is not supported, and the description of that format.
const OTHER_FORMATS: [(&str, &str); 8] = [
    ("# Samples: ", "the output of perf report; import what perf stat prints"),
    ("Source code & Disassembly", "the output of perf annotate; import what perf stat prints"),
    ("% Slots", "the output of toplev; import what perf stat -M TopdownL1 prints"),
    ("Hardware Thread Topology", "the output of likwid-topology, which holds no counts"),
    ("LIKWID MICRO BENCHMARK", "the output of likwid-bench; run it under likwid-perfctr"),
    ("Energy consumed:", "the output of likwid-powermeter; use likwid-perfctr -g ENERGY"),
    ("<perfctr", "likwid-perfctr's XML; import its tables, or the CSV of -O"),
    ("\"CPU type\"", "likwid-perfctr's JSON; import its tables, or the CSV of -O"),
];

#[derive(Default)]
pub struct Scanner {
    likwid: likwid::Tables,
    metric_only: metric_only::Table,
    other_format: Option<&'static str>,
    /// The file is an excerpt without a heading, so rows must be recognised by their shape.
    excerpt: bool,
    in_table: bool,
    has_ports: bool,
    fields: Fields,
    short: old_separated::Rows,
    inline_metrics: InlineMetrics,
    digits: String,
}

impl Scanner {
    pub fn new(excerpt: bool) -> Self {
        Self { excerpt, ..Self::default() }
    }

    /// What the file seems to be, if that is an unsupported format.
    pub fn other_format(&self) -> Option<&'static str> {
        let timeline = "a timeline of likwid-perfctr -t without the heading that names its \
                        columns; keep the line that starts with \"# GID\", which likwid 5 writes \
                        to stdout, or write it with -O";
        let gpus = "likwid-perfctr's counts of a GPU alone; record GPUs with nvidia-smi";
        let likwids = self.likwid.timeline.has_unnamed_rows.then_some(timeline);
        likwids.or(self.likwid.has_gpus.then_some(gpus)).or(self.other_format)
    }

    /// The headings of `--metric-only` columns that match none of our metrics.
    pub fn unknown_columns(&self) -> impl Iterator<Item = &String> {
        self.metric_only.left_out.iter()
    }

    /// Emits the rows that were held back until the end of the file.
    pub fn finish(&mut self, emit: &mut Emit) -> Result<()> {
        self.likwid.finish(emit)
    }

    pub fn scan(&mut self, text: &str, emit: &mut Emit) -> Result<()> {
        let whole = text.trim_ascii_end();
        let bare = whole.trim_ascii_start();
        // The fast path for nearly every line of `-x` output, which skips the tests below.
        if !self.in_table
            && self.fields.has_separator()
            && bare.as_bytes().first().is_some_and(u8::is_ascii_alphanumeric)
            && memchr::memchr2(b' ', b'"', bare.as_bytes()).is_none()
            && let Some(line) = self.fields.parse(whole.trim_start_matches(' '))
        {
            return self.emit(line?, "", emit);
        }
        let whole = spreadsheet::tidy(whole);
        // Neither tool quotes anything, but a spreadsheet that saves its file again may.
        let unquoted = (!self.in_table).then(|| spreadsheet::unquote(&whole)).flatten();
        let whole = unquoted.as_deref().unwrap_or(&whole);
        // A spreadsheet also pads each row to the length of the longest.
        let text = whole.trim_ascii_start().trim_end_matches([',', ';', '\t', ' ']);
        if text.is_empty() || self.likwid.parse(text, emit)? {
            return Ok(());
        }
        if text.starts_with('{') && json::metric_only(text, emit)? {
            return Ok(());
        }
        if self.in_table && text.starts_with("port") && text.contains("Inbound Read(MB)") {
            self.has_ports = true;
            return Ok(());
        }
        if self.has_ports && self.in_table && human::footer(text).is_none() {
            return ports(text, emit);
        }
        if self.metric_only.parse(whole.trim_matches(' '), self.in_table, emit)? {
            return Ok(());
        }
        let line = self.line(whole, text)?;
        if let Line::Title(_) | Line::Started(_) | Line::Elapsed(_) = line {
            self.metric_only.close();
            self.likwid.finish(emit)?;
        } else if !matches!(line, Line::Row(_)) && self.other_format.is_none() {
            let form = OTHER_FORMATS.iter().find(|(sign, _)| text.contains(sign));
            self.other_format = form.map(|(_, name)| *name);
        }
        self.emit(line, text, emit)
    }

    /// Emits the line, and then the metrics on it.
    fn emit(&mut self, line: Line, text: &str, emit: &mut Emit) -> Result<()> {
        let (Line::Row(row) | Line::Metric(row)) = line else { return emit(line) };
        let is_heading = matches!(line, Line::Metric(_)) && !row.event.is_empty();
        emit(if is_heading { Line::Nothing } else { line })?;
        self.inline_metrics.follow(&row);
        self.inline_metrics.emit(&row, row.metric, emit)?;
        human::metrics(text).try_for_each(|metric| self.inline_metrics.emit(&row, metric, emit))
    }

    fn line<'a>(&mut self, whole: &'a str, text: &'a str) -> Result<Line<'a>> {
        if let Some(line) = json::parse(text) {
            return line;
        }
        if let Some(line) = started(text) {
            self.in_table = false;
            return line;
        }
        // The measured program's last output may have no newline, so the title can start mid-line.
        if let Some((_, target)) = text.split_once("Performance counter stats for ")
            && (target.ends_with(':') || target.starts_with('\''))
        {
            (self.in_table, self.has_ports) = (true, false);
            let is_cpus = target.starts_with("'system wide") || target.starts_with("'CPU(s) ");
            let scope = if is_cpus { Scope::Cpus } else { Scope::Tasks };
            return Ok(Line::Title(Title { scope, likwid: None }));
        }
        if let Some(footer) = human::footer(text) {
            self.in_table = false;
            return Ok(footer);
        }
        let (time, rest) = human::split_time(text);
        // Skip the single runs that `--table` lists.
        if self.in_table && (rest.contains(" (+0") || rest.contains(" (-0") || text.ends_with('#'))
        {
            return Ok(Line::Nothing);
        }
        if !self.in_table && (time.is_none() || self.fields.has_separator()) {
            // With a tab as the separator, the leading tabs of a line of metrics are empty fields.
            if let Some(line) = self.fields.parse(whole.trim_start_matches(' ')) {
                return line;
            }
        }
        if !self.in_table {
            let blank = if text.contains('\t') { "\t" } else { " " };
            let is_padded = text.contains("    ") || text.contains('#');
            if let Some(row) = (!is_padded).then(|| self.fields.attempt(text, blank)).flatten() {
                return row;
            }
            if let Some(row) = self.excerpt.then(|| self.short.parse(text)).flatten() {
                return row;
            }
        }
        let line = human::parse(time, rest, &mut self.digits);
        if time.is_some() || self.in_table {
            return line;
        }
        Ok(match line {
            Ok(Line::Row(row)) if self.excerpt && event::is_name(row.event) => Line::Row(row),
            Ok(Line::Metric(row)) if self.excerpt && row.cgroup.is_empty() => Line::Metric(row),
            Ok(Line::Metric(_)) if text.starts_with('#') => Line::Nothing,
            Err(error) if self.excerpt && text.contains("  #") => return Err(error),
            _ => Line::Foreign,
        })
    }
}

fn started(text: &str) -> Option<Result<Line<'static>>> {
    let date = text.strip_prefix("# started on ")?;
    let date = date.split_whitespace().skip(1).collect::<Vec<_>>().join(" ");
    let date = DateTime::strptime("%b %d %H:%M:%S %Y", date).context("its date is wrong");
    Some(date.and_then(|date| Ok(Line::Started(TimeZone::system().to_timestamp(date)?))))
}

fn ports(text: &str, emit: &mut Emit) -> Result<()> {
    let words: Vec<_> = text.split_whitespace().collect();
    ensure!(words.len() == 1 + PORT_EVENTS.len(), "it is not a port with four numbers");
    PORT_EVENTS.iter().zip(&words[1..]).try_for_each(|(event, value)| {
        let count = Count::parse(value, "MiB")?;
        emit(Line::Row(Row { location: words[0], event, unit: "MiB", count, ..Row::default() }))
    })
}

/// The metrics that perf prints beside a count or a heading, and on the lines below it. They belong
/// to the cgroup and the kind of core of that count or heading.
#[derive(Default)]
struct InlineMetrics {
    cgroup: String,
    kind: &'static str,
}

impl InlineMetrics {
    fn follow(&mut self, row: &Row) {
        if !row.event.is_empty() {
            self.kind = printed::core_kind(row.event);
        }
        if !row.event.is_empty() || !row.cgroup.is_empty() {
            row.cgroup.clone_into(&mut self.cgroup);
        }
    }

    fn emit(&self, row: &Row, (number, label): (&str, &str), emit: &mut Emit) -> Result<()> {
        let Some(mut label) = Self::wanted(label) else { return Ok(()) };
        label.core_kind = self.kind;
        let value = label.read(number);
        Row { cgroup: &self.cgroup, ..*row }.emit_metric(label, value, emit)
    }

    /// Ratios are left out, because perf prints the counts from which they can be derived.
    fn wanted(label: &str) -> Option<Label> {
        let usual = ["/sec", "GHz", "utilized", "cycle", "branches"];
        if label.is_empty() || usual.iter().any(|end| label.ends_with(end)) {
            return None;
        }
        printed::identify(label).filter(|label| label.metric.kind != MetricKind::Ratio)
    }
}
