//! Series: what the values of a reading mean.

use std::fmt;
use std::ops::Add;

use serde::{Deserialize, Serialize};

/// Series that count over the same stretches of time, so that their ratios are exact.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    /// The PMU without its instance number (`cpu`, `cpu_atom`, `uncore_imc`, `software`), or the
    /// name of another source (`sched`).
    pub pmu: String,
    /// Distinguishes the groups of one PMU.
    pub number: u32,
    pub series: Vec<Series>,
}

/// One event within a group.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Series {
    /// The name that the user gave to `-e`, or the CPU table's, without modifiers.
    pub event: String,
    /// As perf writes them after the colon (`u`, `k`); empty for user and kernel mode.
    pub modifiers: String,
    pub kind: SeriesKind,
    /// A stored value times this scale gives the event in its own unit. It is 1 for a plain count.
    pub scale: f64,
    /// That unit, such as `bytes` or `joules`; empty for a plain count.
    pub unit: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SeriesKind {
    /// The increase during an interval.
    Counter,
    /// The part of an always-on counter (cycles, instructions) that fell while this group was
    /// counting. Formulas divide by it. Totals leave it out, since the counter's own group has the
    /// full count.
    Reference,
    /// A level, which totals average. A group that has gauges has no counters. Each of its readings
    /// has a span and a counted time of 1, so their sums are the number of readings.
    Gauge,
    /// A level, of which totals keep the maximum. It belongs in a group of gauges.
    Peak,
}

impl Group {
    pub fn holds_levels(&self) -> bool {
        self.series.iter().any(|series| series.kind.is_level())
    }
}

impl SeriesKind {
    pub fn is_level(self) -> bool {
        matches!(self, Self::Gauge | Self::Peak)
    }

    /// The value over two stretches of time, from the value over each.
    pub fn combine<N: Ord + Add<Output = N>>(self, earlier: N, later: N) -> N {
        if self == Self::Peak { earlier.max(later) } else { earlier + later }
    }
}

impl Series {
    /// A plain count in user and kernel mode.
    pub fn counter(event: impl Into<String>) -> Self {
        Self {
            event: event.into(),
            modifiers: String::new(),
            kind: SeriesKind::Counter,
            scale: 1.0,
            unit: String::new(),
        }
    }
}

/// The name under which outputs list it: `instructions:u`.
impl fmt::Display for Series {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.modifiers.as_str() {
            "" => f.write_str(&self.event),
            modifiers if self.event.ends_with('/') => write!(f, "{}{modifiers}", self.event),
            modifiers => write!(f, "{}:{modifiers}", self.event),
        }
    }
}
