//! The tables of one group in one region: its time, its events and likwid's metrics.

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;

use crate::import::perf::event::{self, BOX};
use crate::import::perf::line::{Count, Emit, Line, MAX_COLUMNS, Row};
use crate::import::perf::printed::{self, Label, MetricKind};
use crate::import::perf::{numbers, spreadsheet};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Region,
    Events,
    EventStatistics,
    Metrics,
    MetricStatistics,
}

pub struct Heading {
    kind: Kind,
    pub width: usize,
    /// The first column of numbers. Old versions of likwid have no column for the counter's name.
    first: usize,
    /// In a table of statistics, the index of the mean among the numbers. The sum comes first.
    mean: Option<usize>,
    pub is_gpus: bool,
}

impl Heading {
    pub fn of(cells: &[&str]) -> Option<Self> {
        let first = 1 + usize::from(*cells.get(1)? == "Counter");
        let column = cells.get(first)?.to_ascii_lowercase();
        let starts = ["hwthread ", "core ", "gpu ", "sum"];
        // likwid-mpirun names its columns `host:rank:cpu`.
        if first == 1
            && !starts.iter().any(|start| column.starts_with(start))
            && !column.contains(':')
        {
            return None;
        }
        let kind = match (cells[0], column == "sum") {
            ("Region Info", _) => Kind::Region,
            ("Event", false) => Kind::Events,
            ("Event", true) => Kind::EventStatistics,
            ("Metric", false) => Kind::Metrics,
            ("Metric", true) => Kind::MetricStatistics,
            _ => return None,
        };
        let mean = cells[first..].iter().position(|cell| *cell == "Avg");
        Some(Self { kind, width: cells.len(), first, mean, is_gpus: column.starts_with("gpu ") })
    }

    /// The heading for rows that have a name and then a number for each thread.
    pub fn plain(kind: Kind, threads: usize) -> Self {
        Self { kind, width: 1 + threads, first: 1, mean: None, is_gpus: false }
    }

    pub fn has_events(&self) -> bool {
        matches!(self.kind, Kind::Events | Kind::EventStatistics)
    }

    fn is_statistics(&self) -> bool {
        matches!(self.kind, Kind::EventStatistics | Kind::MetricStatistics)
    }
}

struct Event {
    name: String,
    location: String,
    unit: &'static str,
    sum: Option<i64>,
    is_rounded: bool,
}

#[derive(Default)]
pub struct Block {
    tables: Vec<Kind>,
    /// The number of digits that the elapsed time was printed with, and that time.
    nanoseconds: Option<(usize, i64)>,
    events: Vec<Event>,
    /// The cycles of each thread.
    cycles: Vec<f64>,
    printed: IndexMap<&'static str, (Label, f64)>,
}

impl Block {
    pub fn is_empty(&self) -> bool {
        self.events.is_empty() && self.printed.is_empty()
    }

    /// A block's tables come in the order of [`Kind`].
    pub fn ends_at(&self, heading: &Heading) -> bool {
        self.tables.last().is_some_and(|last| *last >= heading.kind)
    }

    pub fn open(&mut self, heading: &Heading) {
        self.tables.push(heading.kind);
    }

    /// Returns false for a row that is ignored, such as a temperature or a GPU's count.
    pub fn add(&mut self, heading: &Heading, cells: &[&str]) -> Result<bool> {
        let repeated = if heading.has_events() { Kind::Events } else { Kind::Metrics };
        if heading.is_gpus {
            return Ok(false);
        } else if heading.is_statistics() && self.tables.contains(&repeated) {
            return Ok(true);
        }
        let (name, values) = (cells[0].trim_end_matches(" STAT"), &cells[heading.first..]);
        let counter = if heading.first == 2 { cells[1] } else { "" };
        if name.contains("[s]") && (name.contains("RDTSC") || name == "Runtime [s]") {
            self.add_time(&values[usize::from(heading.is_statistics()).min(values.len())..])?;
        } else if counter.starts_with("TMP") || counter.starts_with("VTG") || name == "TEMP_CORE" {
            return Ok(false);
        } else if !heading.has_events() || counter.starts_with("TMA") {
            // The counters named TMA hold shares, not counts.
            self.add_metric(heading, name, values);
        } else if name != "MERGE" {
            let values = if heading.is_statistics() { &values[..1] } else { values };
            self.add_event(name, counter, values)?;
        }
        Ok(true)
    }

    /// Keeps the longest of the threads' times. A region's time is printed twice, and the more
    /// precise one is kept.
    fn add_time(&mut self, values: &[&str]) -> Result<()> {
        let times = values
            .iter()
            .filter_map(|text| Some((numbers::time(&spreadsheet::plain(text, false))?, *text)));
        let (time, text) = times.max().context("it holds no time")?;
        let mantissa = text.trim_start_matches(['0', '.', ',']).split(['e', 'E']).next();
        let digits = mantissa.unwrap_or_default().bytes().filter(u8::is_ascii_digit).count();
        self.nanoseconds = self.nanoseconds.max(Some((digits, time)));
        Ok(())
    }

    fn add_event(&mut self, name: &str, counter: &str, values: &[&str]) -> Result<()> {
        ensure!(self.events.len() < MAX_COLUMNS, "a table may have {MAX_COLUMNS} events");
        let is_energy = counter.starts_with("PWR") || name.starts_with("PWR_");
        let unit = if is_energy { "Joules" } else { "" };
        let (mut sum, mut counts) = (None, Vec::new());
        for value in values {
            let count = if ["-", "nan", "-nan", "nil"].contains(value) {
                None
            } else {
                let count =
                    numbers::fixed(&spreadsheet::plain(value, !is_energy), numbers::places(unit));
                let total = count.and_then(|count| count.checked_add(sum.unwrap_or(0)));
                let total = total.filter(|_| count >= Some(0));
                sum = Some(total.with_context(|| format!("{value:.40} is no count"))?);
                count
            };
            counts.push(count.unwrap_or(0) as f64);
        }
        if self.cycles.is_empty() && event::counts_per_cycle(name) == Some(1) {
            self.cycles = counts;
        }
        let is_core = match counter {
            "" => !is_energy && !name.starts_with("UNC_") && !name.starts_with("CAS_"),
            _ => counter.starts_with("PMC") || counter.starts_with("FIXC"),
        };
        let owner = counter.rsplit_once('C').map_or(counter, |(owner, _)| owner);
        let location = if is_core { String::new() } else { format!("{BOX}{owner}") };
        let is_rounded = values.iter().any(|value| spreadsheet::is_rounded(value));
        self.events.push(Event { name: name.to_owned(), location, unit, sum, is_rounded });
        Ok(())
    }

    fn add_metric(&mut self, heading: &Heading, name: &str, values: &[&str]) {
        let Some(mut label) = printed::identify(name) else { return };
        let numbers: Vec<_> = values.iter().map(|value| label.read(value)).collect();
        let value = match (label.metric.kind, heading.is_statistics()) {
            (MetricKind::JobRate | MetricKind::NodeRate, true) => numbers[0],
            (MetricKind::JobRate | MetricKind::NodeRate, false) => {
                numbers.iter().flatten().copied().reduce(|sum, more| sum + more)
            }
            (MetricKind::Share, true) => heading.mean.and_then(|at| numbers[at]),
            // The mean of the threads' CPI is not the job's.
            (MetricKind::Ratio, true) => None,
            (MetricKind::Share | MetricKind::Ratio, false) => self.mean(&numbers),
        };
        // likwid computes metrics as if an event that it could not count were zero.
        let lacks_counts = self.events.iter().any(|event| event.sum.is_none());
        let Some(value) = value.filter(|value| *value != 0.0 || !lacks_counts) else { return };
        // The rates of single and double precision add up. Any other repeated metric is ignored.
        let more = if label.metric.name == printed::FLOPS { value } else { 0.0 };
        let entry = self.printed.entry(label.metric.name);
        entry.and_modify(|(_, sum)| *sum += more).or_insert((label, value));
    }

    /// The mean over the threads, weighted by their cycles if those are known.
    fn mean(&self, numbers: &[Option<f64>]) -> Option<f64> {
        let (mut sum, mut weights) = (0.0, 0.0);
        for (at, number) in numbers.iter().enumerate() {
            let Some(number) = number else { continue };
            let weight = if self.cycles.len() == numbers.len() { self.cycles[at] } else { 1.0 };
            (sum, weights) = (sum + number * weight, weights + weight);
        }
        (weights > 0.0).then(|| sum / weights)
    }

    /// Emits the block's rows. In a timeline, `time` is the end of the block's interval.
    pub fn emit(self, time: Option<i64>, region: &str, emit: &mut Emit) -> Result<()> {
        let at = Row { time, cgroup: region, ..Row::default() };
        for Event { name, location, unit, sum, is_rounded } in &self.events {
            let count = sum.map_or(Count::NotCounted, Count::Value);
            let is_rounded = *is_rounded;
            emit(Line::Row(Row { location, event: name, unit, count, is_rounded, ..at }))?;
        }
        for (label, value) in self.printed.into_values() {
            at.emit_metric(label, Some(value), emit)?;
        }
        match (time, self.nanoseconds) {
            (None, Some((_, elapsed))) => emit(Line::Elapsed(elapsed)),
            _ => Ok(()),
        }
    }
}
