//! A table that is ready for use: inheritance applied and formulas parsed.

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;

use super::Term;
use crate::{
    formula::{EventId, Formula, Inputs},
    model::Host,
};

/// The constants that need no declaration. `seconds` comes from whoever evaluates a formula.
pub(super) const HOST_CONSTANTS: [&str; 4] = ["seconds", "smt", "cpus", "sockets"];

/// Top-Down's first level. The last share is there only on some CPUs.
pub const LEVEL_1: [&str; 5] =
    ["frontend_bound", "bad_speculation", "retiring", "backend_bound", "smt_contention"];

#[derive(Debug, Default)]
pub struct Table {
    pub title: Option<String>,
    /// General counters for each hardware thread, with SMT on and with it off.
    pub(super) counters: [u32; 2],
    /// The events and metrics that are counted when the user names none.
    pub collect: Vec<String>,
    /// Events that should count at the same time if they cannot all be always on.
    pub groups: Vec<Vec<EventId>>,
    /// Events that occur whenever a core runs. A zero of one shows that it is not really counted.
    pub never_zero: Vec<EventId>,
    pub(super) hybrid: BTreeMap<String, String>,
    pub(super) constants: BTreeMap<String, f64>,
    pub uncore: BTreeMap<String, Uncore>,
    /// Those with an encoding. They have the first ids.
    pub events: Vec<Event>,
    pub metrics: Vec<Metric>,
    /// By id: the events, then those that formulas name in quotes.
    pub(super) names: Vec<String>,
    /// By name or alias, in lower case.
    pub(super) ids: foldhash::HashMap<String, EventId>,
}

#[derive(Debug)]
pub struct Event {
    pub name: String,
    pub aliases: Vec<String>,
    /// An uncore PMU without its instance number; `None` for the core.
    pub pmu: Option<String>,
    pub terms: Vec<Term>,
    /// The general counters that can count it, as a bit mask.
    pub counters: u32,
    pub fixed: Option<u8>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Uncore {
    /// General counters in each instance.
    pub counters: u32,
    /// The processors on which its events hold, if not on all of the table's.
    cpu_ids: Option<Vec<String>>,
}

#[derive(Debug)]
pub struct Metric {
    pub name: Arc<str>,
    /// What it means, in a sentence. A user's may have none.
    pub about: Option<String>,
    pub scope: Scope,
    /// A job's tasks list it too.
    pub of_tasks: bool,
    /// Where the formula does not tell.
    pub combine: Option<Combine>,
    /// Why it is not measured when a series lacks. Only metrics that need no PMU have this.
    pub absent: Option<String>,
    /// It can only lie between 0 and 1.
    pub share: bool,
    pub basis: Basis,
    pub formula: Formula,
    /// The file and line, if a user declared it.
    pub origin: Option<String>,
    /// The metric above it in Top-Down, if it comes from Intel's files.
    pub parent: Option<String>,
}

/// What shows that a metric's formula is right.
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// A job or a task.
    Job,
    Node,
}

/// How one value is had from those of several hosts or runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Combine {
    /// The sum of what is simultaneous, and the mean over time.
    Sum,
    /// Also among a node's devices.
    Highest,
    /// Weighted by time.
    Mean,
    /// Weighted by the formula's divisor.
    Ratio,
}

impl Table {
    pub fn counters(&self, smt: bool) -> u32 {
        self.counters[usize::from(!smt)]
    }

    /// By name or alias, in any letter case.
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

    /// A job and the node may each have a metric of one name.
    pub fn metric_in(&self, scope: Scope, name: &str) -> Option<&Metric> {
        self.metrics.iter().find(|metric| metric.scope == scope && &*metric.name == name)
    }

    /// What is known of the host comes before the table's own value.
    pub fn constant(&self, name: &str, host: &Host) -> Option<f64> {
        match name {
            "smt" => Some(f64::from(host.smt)),
            "cpus" => Some(f64::from(host.cpus)),
            "sockets" => Some(f64::from(host.sockets)),
            _ => host.constants.get(name).or_else(|| self.constants.get(name)).copied(),
        }
    }

    /// Those of the `counted` events from which `metric` is derived; `None` if they do not suffice.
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
