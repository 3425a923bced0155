//! A parsed line, whichever output format it came from.

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use trident_core::model::printed::PREFIX;

use super::numbers::{self, fixed, is_digits, places};
use super::printed::Label;
use super::{event, spreadsheet};

/// A run may have this many events.
pub const MAX_COLUMNS: usize = 4096;

/// Receives parsed lines.
pub type Emit<'a> = dyn FnMut(Line) -> Result<()> + 'a;

pub enum Line<'a> {
    Row(Row<'a>),
    /// A line of metrics without a count, perhaps with the previous row's running percentage. If
    /// the line is the heading of a group of metrics, `event` holds their PMU.
    Metric(Row<'a>),
    /// The date of the run that follows.
    Started(Timestamp),
    /// The heading of a table of totals.
    Title(Title),
    Elapsed(i64),
    /// Nanoseconds in user mode, or in the kernel.
    CpuTime(i64),
    /// A line that the tool printed, but that has no counts.
    Nothing,
    Foreign,
}

#[derive(Clone, Default)]
pub struct Title {
    pub scope: Scope,
    pub likwid: Option<Machine>,
}

/// What likwid says of the machine above its tables.
#[derive(Clone, Default)]
pub struct Machine {
    pub cpu: String,
    pub model: Option<&'static str>,
}

/// What was counted.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Scope {
    #[default]
    Unknown,
    Tasks,
    /// Everything that ran on some CPUs, as with `-a` and `-C`.
    Cpus,
}

/// One event's count.
#[derive(Clone, Copy, Default)]
pub struct Row<'a> {
    /// The end of the row's interval, in nanoseconds since the start.
    pub time: Option<i64>,
    /// The CPU, socket, thread or the like.
    pub location: &'a str,
    pub cgroup: &'a str,
    pub event: &'a str,
    pub unit: &'a str,
    pub count: Count,
    /// The share of the time for which the event was counted, out of [`FULL_TIME`].
    pub running: Option<i64>,
    pub run_time: &'a str,
    pub has_metric: bool,
    /// The number and the label of that metric, in the formats that have fields for them.
    pub metric: (&'a str, &'a str),
    /// A spreadsheet has dropped the count's last digits.
    pub is_rounded: bool,
    /// Set if the row is a printed metric. `count` is then the value divided by the metric's step.
    pub printed: Option<Label>,
}

impl Row<'_> {
    /// Emits a row for the value of a printed metric, with this row's time, part and cgroup.
    pub fn emit_metric(&self, label: Label, value: Option<f64>, emit: &mut Emit) -> Result<()> {
        let between = if label.core_kind.is_empty() { "" } else { "/" };
        let steps = value.map(|value| numbers::round(value / label.metric.step));
        emit(Line::Row(Row {
            time: self.time,
            location: self.location,
            cgroup: self.cgroup,
            event: &[PREFIX, label.core_kind, between, label.metric.name].concat(),
            count: steps.map_or(Count::NotCounted, Count::Value),
            has_metric: true,
            printed: Some(label),
            ..Row::default()
        }))
    }

    /// Sets the name and unit of a clock event. Older versions of perf print milliseconds with no
    /// unit, or with the unit in the event's name. Nanoseconds are printed without decimals.
    pub fn normalize_clock(&mut self, count: &str) -> Result<()> {
        if !event::is_clock(self.event) {
            return Ok(());
        }
        self.event = self.event.trim_end_matches("-msecs").trim_end_matches(" (msec)");
        let has_decimals = || match spreadsheet::plain(count, false) {
            count if count.contains('E') => {
                spreadsheet::real(&count).is_some_and(|number| number.fract() > 0.0)
            }
            count => count.contains('.') && !count.ends_with(".0"),
        };
        self.unit = match self.unit.trim_end_matches('.') {
            "" if has_decimals() => "msec",
            "" | "ns" => "",
            unit if unit.eq_ignore_ascii_case("msec") => "msec",
            unit => bail!("{unit:.40} is no unit of {:.40}", self.event),
        };
        Ok(())
    }
}

pub const FULL_TIME: i64 = 10_000;

#[derive(Clone, Copy, Default)]
pub enum Count {
    /// A fixed-point number, with as many decimal [`places`] as its unit has.
    Value(i64),
    #[default]
    NotCounted,
    NotSupported,
}

impl Count {
    pub fn parse(text: &str, unit: &str) -> Result<Self> {
        Ok(match text {
            "<not counted>" => Self::NotCounted,
            "<not supported>" => Self::NotSupported,
            _ => Self::Value(
                fixed(text, places(unit))
                    .filter(|count| *count >= 0)
                    .with_context(|| format!("\"{text:.40}\" is no count, or is too large"))?,
            ),
        })
    }
}

/// Whether this is a set of CPUs such as `S0`, `S0-D0-C1` or `N1`. The next field is their number.
pub fn is_aggregate(location: &str) -> bool {
    location.strip_prefix(['S', 'N']).is_some_and(|rest| {
        let mut pieces = rest.split('-');
        pieces.next().is_some_and(is_digits)
            && pieces.all(|piece| piece.starts_with(['D', 'C', 'L', 'I']))
    })
}

/// `CPU3`, `S0-D0`, or a thread's `name-4242`.
pub fn is_location(text: &str) -> bool {
    text.strip_prefix("CPU").is_some_and(is_digits)
        || is_aggregate(text)
        || (text.bytes().rposition(|byte| !byte.is_ascii_digit()))
            .is_some_and(|at| text.as_bytes()[at] == b'-' && at + 1 < text.len())
}

/// The names under which perf prints metrics without their counts.
pub fn is_metric_group(text: &str) -> bool {
    ["Topdown", "Pipeline", "Default"].iter().any(|start| text.starts_with(start))
}

/// The PMU in `TopdownL1 (cpu_atom)`.
pub fn pmu_of_metric_group(text: &str) -> &str {
    text.split_once('(').map_or("cpu", |(_, pmu)| pmu)
}
