//! A table that is ready for use: inheritance applied and formulas parsed.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;

use super::Term;
use crate::formula::{EventId, Formula, Inputs};
use crate::model::Host;

/// The constants that need no declaration. `seconds` comes from whoever evaluates a formula.
pub(super) const HOST_CONSTANTS: [&str; 4] = ["seconds", "smt", "cpus", "sockets"];

/// Top-Down's first level. Only some CPUs count the last share.
pub const LEVEL_1: [&str; 5] =
    ["frontend_bound", "bad_speculation", "retiring", "backend_bound", "smt_contention"];
/// The shares of the first level that every CPU with Top-Down has.
pub const LEVEL_1_REQUIRED: [&str; 4] = *LEVEL_1.first_chunk().unwrap();

#[derive(Debug, Default)]
pub struct Table {
    pub title: Option<String>,
    /// General counters for each hardware thread, with SMT on and with it off.
    pub(super) counters: [u32; 2],
    /// The events and metrics that are counted when the user names none.
    pub collect: Vec<String>,
    /// Events that should count at the same time when events have to take turns on the counters.
    pub groups: Vec<Vec<EventId>>,
    /// Events that occur whenever a core runs, so that a zero shows a counter that does not work.
    pub never_zero: Vec<EventId>,
    pub(super) hybrid: BTreeMap<String, String>,
    pub(super) constants: BTreeMap<String, f64>,
    pub uncore: BTreeMap<String, Uncore>,
    /// The events that have an encoding. They have the first ids.
    pub events: Vec<Event>,
    pub metrics: Vec<Metric>,
    /// Each event's name, by id: first those of `events`, then those that formulas name in quotes.
    pub(super) names: Vec<String>,
    /// Each event's id, by its name or alias in lower case.
    pub(super) ids: foldhash::HashMap<String, EventId>,
}

#[derive(Debug)]
pub struct Event {
    pub name: String,
    pub aliases: Vec<String>,
    /// An uncore PMU without its instance number; `None` for the core.
    pub pmu: Option<String>,
    pub terms: Vec<Term>,
    /// The general counters that can count the event, as a bit mask.
    pub counters: u32,
    pub fixed: Option<u8>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Uncore {
    /// General counters in each instance.
    pub counters: u32,
    /// The processors for which the PMU's encodings are valid. `None` means all of the table's.
    cpu_ids: Option<Vec<String>>,
}

#[derive(Debug)]
pub struct Metric {
    pub name: Arc<str>,
    /// What the metric means, in a sentence. A user's metric may have none.
    pub about: Option<String>,
    pub scope: Scope,
    /// Whether each of a job's tasks has the metric too.
    pub of_tasks: bool,
    /// `None` if the formula's form shows how values combine.
    pub combine: Option<Combine>,
    /// The reason to give when a series is missing. Only metrics that need no PMU have one.
    pub absent: Option<String>,
    /// Whether the value can only lie between 0 and 1.
    pub share: bool,
    pub basis: Basis,
    pub formula: Formula,
    /// The file and line, if a user declared the metric.
    pub origin: Option<String>,
    /// The metric above this one in Top-Down, if this one comes from Intel's files.
    pub parent: Option<String>,
}

/// The evidence that a metric's formula is right.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    /// A test derives the known result from a real machine's counts.
    Recording,
    /// A test counts a known workload on an emulated PMU.
    Emulated,
    /// The vendor's definition alone.
    #[default]
    Vendor,
}

/// What a metric describes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// A job or a task.
    #[default]
    Job,
    Node,
}

/// How the values of several hosts or runs are combined into one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Combine {
    /// Simultaneous values are added, and successive ones are averaged over time.
    Sum,
    /// The maximum, which is also taken among a node's devices.
    Highest,
    /// The mean, weighted by time.
    Mean,
    /// The mean, weighted by the formula's divisor.
    Ratio,
}

impl Table {
    pub fn counters(&self, smt: bool) -> u32 {
        self.counters[usize::from(!smt)]
    }

    /// Finds an event by its name or alias, in any letter case.
    pub fn id(&self, name: &str) -> Option<EventId> {
        let has_capitals = || name.bytes().any(|byte| byte.is_ascii_uppercase());
        let lowered = || has_capitals().then(|| self.ids.get(&name.to_ascii_lowercase()))?;
        self.ids.get(name).or_else(lowered).copied()
    }

    pub fn name(&self, id: EventId) -> &str {
        &self.names[id.0]
    }

    pub fn event(&self, name: &str) -> Option<&Event> {
        self.events.get(self.id(name)?.0)
    }

    pub fn metric(&self, name: &str) -> Option<&Metric> {
        self.metrics.iter().find(|metric| &*metric.name == name)
    }

    /// A job's metric and a node's metric may have the same name.
    pub fn metric_in(&self, scope: Scope, name: &str) -> Option<&Metric> {
        self.metrics.iter().find(|metric| metric.scope == scope && &*metric.name == name)
    }

    /// A value that is known for the host takes precedence over the table's.
    pub fn constant(&self, name: &str, host: &Host) -> Option<f64> {
        match name {
            "smt" => Some(f64::from(host.smt)),
            "cpus" => Some(f64::from(host.cpus)),
            "sockets" => Some(f64::from(host.sockets)),
            _ => host.constants.get(name).or_else(|| self.constants.get(name)).copied(),
        }
    }

    /// Which of the `counted` events `metric` is derived from; `None` if they do not suffice.
    pub fn events_for<'a>(
        &self,
        metric: &str,
        host: &Host,
        counted: &[&'a str],
    ) -> Option<Vec<&'a str>> {
        let find = |id| counted.iter().copied().find(|name| self.id(name) == Some(id));
        let constant = |name: &str| self.constant(name, host).or(Some(1.0));
        let inputs = Inputs { constant: &constant, event: &|id| find(id).map(|_| 1.0) };
        let outcome = self.metric(metric)?.formula.evaluate(inputs).ok()?;
        Some(outcome.events.into_iter().filter_map(find).collect())
    }
}

impl Scope {
    pub fn holds(self) -> impl Fn(&Metric) -> bool + Copy {
        move |metric| metric.scope == self
    }
}

impl Uncore {
    pub fn holds_on(&self, cpu_id: &str) -> bool {
        self.cpu_ids.as_ref().is_none_or(|patterns| matches(patterns, cpu_id))
    }
}

/// Whether a shell pattern matches the identifier, with or without its stepping.
pub(super) fn matches(patterns: &[String], cpu_id: &str) -> bool {
    let options = glob::MatchOptions { case_sensitive: false, ..glob::MatchOptions::new() };
    let model = cpu_id.rsplit_once('-').map_or(cpu_id, |(model, _)| model);
    patterns.iter().filter_map(|pattern| glob::Pattern::new(pattern).ok()).any(|pattern| {
        pattern.matches_with(cpu_id, options) || pattern.matches_with(model, options)
    })
}
