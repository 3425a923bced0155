//! What Intel's files for one kind of core add to a table.

use std::collections::HashSet;

use anyhow::Result;
use serde::Deserialize;
use toml::Spanned;

use super::events::Events;
use super::map::{Core, read_json};
use super::translate::{self, Translated};
use crate::catalog::file::{Definition, File};
use crate::catalog::{Basis, LEVEL_1_REQUIRED, Scope};
use crate::formula::{self, EventId, Formula, Name};

/// The Top-Down levels that are counted by default. Each further level would double the number of
/// groups, and so halve the coverage of each.
const DEFAULT_DEPTH: u32 = 3;
const SLOTS: &str = "TOPDOWN.SLOTS";

/// The names of the terms that replace events which Intel counts for both threads of a core.
const CORE_CYCLES: &str = "both_threads_cycles";
const ANY_THREAD: &str = "both_threads_event";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Document {
    metrics: Vec<Metric>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Metric {
    #[serde(rename = "MetricName")]
    name: String,
    parent_category: String,
    level: u32,
    category: String,
    count_domain: String,
    brief_description: String,
    formula: String,
    events: Vec<Operand>,
    constants: Vec<Operand>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Operand {
    name: String,
    alias: String,
}

struct Builder {
    events: Events,
    counters: u8,
    /// The names and aliases of the built-in table's events, in upper case.
    builtin: HashSet<String>,
    layer: File,
    /// The events of the metric that is being translated.
    used: Vec<String>,
}

pub fn build(base: &File, core: &Core) -> Result<File> {
    let events = Events::read(&core.events)?;
    let [counters, without_smt] = events.counters();
    let names = base.events.iter().flat_map(|(name, event)| event.aliases.iter().chain([name]));
    let builtin: HashSet<_> = names.map(|name| name.to_ascii_uppercase()).collect();
    let mut layer = File::default();
    let new = events.0.iter().filter(|(name, _)| !builtin.contains(*name));
    layer.events.extend(new.map(|(name, event)| (name.clone(), event.entry(counters))));
    if base.metrics.get("retiring").is_none_or(|metric| metric.formula.is_none()) {
        layer.counters = Some(counters.into());
        layer.counters_without_smt = Some(without_smt.into());
    }
    let mut builder = Builder { events, counters, builtin, layer, used: Vec::new() };
    if let Some(path) = &core.metrics {
        builder.add_tree(base, &read_json::<Document>(path)?.metrics);
    }
    Ok(builder.layer)
}

pub fn not_measured(metric: Definition, reason: &str) -> Definition {
    Definition { formula: None, not_measured: Some(text(reason)), ..metric }
}

fn text(text: &str) -> Spanned<String> {
    Spanned::new(0..0, text.to_owned())
}

impl Builder {
    fn add_tree(&mut self, base: &File, metrics: &[Metric]) {
        let mut collect = base.collect.clone().unwrap_or_default();
        let mut groups = base.groups.clone().unwrap_or_default();
        let mut level_1 = Vec::new();
        for metric in metrics.iter().filter(|metric| metric.category == "TMA") {
            let name = metric.name.to_ascii_lowercase();
            if metric.parent_category.is_empty() && !LEVEL_1_REQUIRED.contains(&name.as_str()) {
                continue;
            }
            let common = name.replace("ifetch_", "fetch_");
            let builtin = base.metrics.get(&common).filter(|_| metric.level <= 2);
            if builtin.is_some_and(|builtin| builtin.formula.is_some()) {
                continue;
            }
            // A metric that the built-in table lacks gets the name that perf gives it.
            let name = if builtin.is_some() { common } else { format!("tma_{name}") };
            let mut definition = self.define(metric);
            if builtin.is_some() {
                definition.about = None;
            } else {
                let parent = metric.parent_category.to_ascii_lowercase();
                let common = parent.replace("ifetch_", "fetch_");
                let is_builtin = metric.level <= 3 && base.metrics.contains_key(&common);
                definition.parent = Some(if is_builtin { common } else { format!("tma_{parent}") });
            }
            if metric.level <= DEFAULT_DEPTH && definition.formula.is_some() {
                collect.push(name.clone());
                match metric.level {
                    1 => level_1.append(&mut self.used),
                    _ => groups.push(std::mem::take(&mut self.used)),
                }
            }
            self.layer.metrics.insert(name, definition);
        }
        groups.push(level_1);
        (self.layer.collect, self.layer.groups) = (Some(collect), Some(groups));
    }

    fn define(&mut self, metric: &Metric) -> Definition {
        let Metric { level, parent_category: parent, brief_description: description, .. } = metric;
        let sentence = description.split(". ").next().unwrap_or_default().trim_end_matches('.');
        // Intel's estimates multiply counts by typical latencies, and can pass 1.
        let is_estimate = metric.count_domain.ends_with("_Estimated");
        let definition = Definition {
            about: Some(text(&format!("{sentence} (level {level}, under {parent})."))),
            scope: Some(Scope::Job),
            share: Some(!is_estimate || *level <= 2),
            estimated: is_estimate.then(|| "Intel's formula assumes typical costs".to_owned()),
            basis: Some(Basis::Vendor),
            origin: "Intel's metrics".to_owned(),
            ..Definition::default()
        };
        self.used.clear();
        match self.formula(metric) {
            Ok(formula) => Definition { formula: Some(text(&formula)), ..definition },
            Err(reason) => not_measured(definition, &reason),
        }
    }

    fn formula(&mut self, metric: &Metric) -> Translated {
        let find = |operands: &[Operand], alias: &str| {
            operands.iter().find(|operand| operand.alias == alias).map(|found| found.name.clone())
        };
        // The four shares of the metrics register add up to the slots.
        let is_whole = |sum: &[&str]| {
            let has = |share: &&str| {
                let name = Some(format!("PERF_METRICS.{}", share.to_ascii_uppercase()));
                sum.iter().any(|alias| find(&metric.events, alias) == name)
            };
            matches!(sum, ["(", _, "+", _, "+", _, "+", _, ")"]) && LEVEL_1_REQUIRED.iter().all(has)
        };
        let mut tokens = translate::tokens(&metric.formula)?;
        while let Some(start) = tokens.windows(9).position(is_whole) {
            tokens.splice(start..start + 9, [SLOTS]);
        }
        let formula = translate::fraction(tokens, &mut |alias| match (
            find(&metric.events, alias),
            find(&metric.constants, alias),
        ) {
            (Some(event), _) => self.event(&event),
            _ if alias == SLOTS => self.event(SLOTS),
            (_, constant) => self::constant(constant.as_deref().unwrap_or(alias)),
        })?;
        let parsed = formula::parse(&formula, &mut |name| match name {
            Name::Quoted(_) => Ok(Formula::Event(EventId(0))),
            Name::Bare(_) => Ok(Formula::Number(0.0)),
        });
        parsed.map(|_| formula)
    }

    /// Reading the metrics register stops the PMU, so events on general counters stand in for it.
    fn event(&mut self, spelling: &str) -> Translated {
        let spelling = spelling.trim_end_matches(":percore").trim_end_matches(":perf_metrics");
        let either = |builder: &mut Self, names: [&str; 2]| {
            builder.counted(names[0]).or_else(|_| builder.counted(names[1]))
        };
        match spelling.strip_prefix("PERF_METRICS.").unwrap_or(spelling) {
            SLOTS => Ok(format!("first({}, '{SLOTS}')", self.counted("TOPDOWN.SLOTS_P")?)),
            "FRONTEND_BOUND" => either(self, ["IDQ_BUBBLES.CORE", "IDQ_UOPS_NOT_DELIVERED.CORE"]),
            "BACKEND_BOUND" => self.counted("TOPDOWN.BACKEND_BOUND_SLOTS"),
            "RETIRING" => self.counted("UOPS_RETIRED.SLOTS"),
            "BAD_SPECULATION" => {
                let parts = [SLOTS, "FRONTEND_BOUND", "BACKEND_BOUND", "RETIRING"];
                let parts: Translated<Vec<_>> = parts.iter().map(|part| self.event(part)).collect();
                Ok(format!("({})", parts?.join(" - ")))
            }
            "BRANCH_MISPREDICTS" => self.counted("TOPDOWN.BR_MISPREDICT_SLOTS"),
            "MEMORY_BOUND" => self.counted("TOPDOWN.MEMORY_BOUND_SLOTS"),
            "HEAVY_OPERATIONS" => self.counted("UOPS_RETIRED.HEAVY"),
            "FETCH_LATENCY" => {
                // The event counts cycles with all slots empty, so its threshold is the core's width.
                let names = ["IDQ_BUBBLES", "IDQ_UOPS_NOT_DELIVERED"]
                    .map(|family| format!("{family}.CYCLES_0_UOPS_DELIV.CORE"));
                let cycles = either(self, [&names[0], &names[1]])?;
                let event = self.events.0.get(cycles.trim_matches('\''));
                let width = event.map(super::events::Event::threshold).filter(|width| *width > 1);
                Ok(format!("({} * {cycles})", width.ok_or("the core's width is not known")?))
            }
            "CPU_CLK_UNHALTED.CORE" => Ok("'cycles'".to_owned()),
            "CPU_CLK_UNHALTED.THREAD_ANY" => {
                let alone = self.counted("CPU_CLK_UNHALTED.ONE_THREAD_ACTIVE")?;
                let all = self.counted("CPU_CLK_UNHALTED.REF_XCLK")?;
                let term = Definition {
                    formula: Some(text(&format!("cycles * (1 + {alone} / {all})"))),
                    estimated: Some("with SMT on, a thread's part of its core is estimated".into()),
                    ..Definition::default()
                };
                self.layer.terms.insert(CORE_CYCLES.to_owned(), term);
                Ok(CORE_CYCLES.to_owned())
            }
            _ => self.counted(spelling),
        }
    }

    /// Adds an event of Intel's file to the table. With modifiers, it becomes a separate event.
    fn counted(&mut self, spelling: &str) -> Translated {
        let mut parts = spelling.split(':');
        let plain = parts.next().unwrap_or_default().to_ascii_uppercase();
        let event = self.events.0.get(&plain).cloned();
        let event =
            event.ok_or_else(|| format!("it needs {plain}, which is no event of the core"))?;
        if event.is_any_thread() {
            let reason = "with SMT on it needs an event that counts for both threads of a core";
            self.layer
                .terms
                .insert(ANY_THREAD.to_owned(), not_measured(Definition::default(), reason));
            return Ok(ANY_THREAD.to_owned());
        }
        let event = parts.try_fold(event, |event, modifier| {
            event.modified(modifier).ok_or_else(|| match modifier {
                "retire_latency" => "it needs latencies that only sampling gives".to_owned(),
                _ => format!("the modifier of {spelling} is not known"),
            })
        })?;
        let name = spelling.replace([':', '='], "_").to_ascii_uppercase();
        if !self.builtin.contains(&name) {
            self.layer.events.insert(name.clone(), event.entry(self.counters));
        }
        self.used.push(name.clone());
        Ok(format!("'{name}'"))
    }
}

fn constant(name: &str) -> Translated {
    match name.to_ascii_uppercase().as_str() {
        "HYPERTHREADING_ON" => Ok("smt".to_owned()),
        "THREADS_PER_CORE" => Ok("(1 + smt)".to_owned()),
        "SYSTEM_TSC_FREQ" | "DURATIONTIMEINMILLISECONDS" | "DURATIONTIMEINSECONDS" => {
            Err("it rests on the whole node's clock, which holds for no one task".to_owned())
        }
        _ if name.parse::<u32>().is_ok() => Ok(name.to_owned()),
        _ => Err(format!("Intel's formula cannot be translated at {name:?}")),
    }
}
