//! What a CPU's table holds: events, the groups planned from them, and metrics.

use anyhow::Result;
use serde::Serialize;
use trident_collect::plan::{Counter, Plan};
use trident_core::catalog::{Basis, Catalog, Scope, Table, Wording};
use trident_core::formula::{Inputs, Missing};
use trident_core::model::{Host, Series, SeriesKind};
use trident_render::Page;

use super::{Findings, absent_cpu};

#[derive(Serialize)]
pub struct Listing {
    model: Option<&'static str>,
    title: Option<String>,
    /// Every model that has a table.
    models: Vec<&'static str>,
    /// This and `watchdog` are the settings that the groups were planned for.
    smt: bool,
    watchdog: bool,
    pub(super) groups: Vec<Group>,
    /// One for each kind of core.
    pub(super) tables: Vec<CoreTable>,
}

#[derive(PartialEq, Serialize)]
pub(super) struct Group {
    pmu: String,
    always_on: bool,
    events: Vec<String>,
}

#[derive(Serialize)]
pub(super) struct CoreTable {
    pmu: String,
    events: Vec<Event>,
    terms: Vec<Term>,
    pub metrics: Vec<Metric>,
}

#[derive(Serialize)]
struct Event {
    name: String,
    aliases: Vec<String>,
    /// In the syntax of `-e`.
    encoding: String,
}

#[derive(Serialize)]
struct Term {
    name: String,
    formula: Option<String>,
}

#[derive(Serialize)]
pub(super) struct Metric {
    pub name: String,
    scope: &'static str,
    about: Option<String>,
    formula: Option<String>,
    estimated: Option<String>,
    not_measured: Option<String>,
    /// How the formula was checked. `None` if the metric is not measured or uses no hardware event.
    pub basis: Option<&'static str>,
}

impl Listing {
    pub fn of(catalog: &Catalog, cpu_id: &str, smt: bool, watchdog: bool) -> Result<Self> {
        let model = catalog.identify(cpu_id);
        let host = Host { smt, cpus: 1, sockets: 1, ..Host::default() };
        let core_table = |pmu: &str| {
            let wording = catalog.wording(model, pmu)?;
            anyhow::Ok(CoreTable::of(pmu, catalog.core_table(model, pmu), wording, &host))
        };
        Ok(Self {
            model,
            title: catalog.table(model).title.clone(),
            models: catalog.examples().into_iter().map(|(model, _)| model).collect(),
            smt,
            watchdog,
            groups: groups(&absent_cpu::plan(catalog, cpu_id, smt, watchdog)?),
            tables: catalog.core_pmus(model).into_iter().map(core_table).collect::<Result<_>>()?,
        })
    }
}

fn groups(plan: &Plan) -> Vec<Group> {
    let group = |pmu: &str, always_on, counters: &[Counter]| Group {
        pmu: pmu.to_owned(),
        always_on,
        events: counters.iter().map(|counter| counter.series.to_string()).collect(),
    };
    let mut groups = vec![group("software", true, &plan.software)];
    for core in &plan.cores {
        groups.push(group(&core.pmu, true, &core.steady));
        groups.extend(core.rotating.iter().map(|counters| group(&core.pmu, false, counters)));
    }
    for uncore in &plan.uncore {
        let is_counter = |series: &&Series| series.kind == SeriesKind::Counter;
        let events = uncore.group.series.iter().filter(is_counter).map(Series::to_string).collect();
        let (pmu, always_on) = (uncore.group.pmu.clone(), uncore.turn.is_none());
        groups.push(Group { pmu, always_on, events });
    }
    groups
}

impl CoreTable {
    fn of(pmu: &str, table: &Table, mut wording: Wording, host: &Host) -> Self {
        let events = table.events.iter().map(|event| {
            let terms = event.terms.iter().map(|term| match term.value {
                Some(value) => format!("{}={value:#x}", term.name),
                None => term.name.clone(),
            });
            let terms = terms.collect::<Vec<_>>().join(",");
            let encoding = format!("{}/{terms}/", event.pmu.as_deref().unwrap_or(pmu));
            Event { name: event.name.clone(), aliases: event.aliases.clone(), encoding }
        });
        let inputs = Inputs {
            constant: &|name| table.constant(name, host).or(Some(1.0)),
            event: &|_| Some(1.0),
        };
        let metrics = table.metrics.iter().map(|metric| {
            let outcome = metric.formula.evaluate(inputs);
            let needs_hardware = outcome.as_ref().is_ok_and(|outcome| {
                let mut names = outcome.events.iter().map(|id| table.name(*id));
                names.any(|name| table.event(name).is_some())
            });
            let (about, formula) = wording.metrics.remove(&*metric.name).unwrap_or_default();
            let estimate = outcome.as_ref().ok().and_then(|outcome| outcome.estimate);
            Metric {
                name: metric.name.to_string(),
                scope: if metric.scope == Scope::Node { "node" } else { "job" },
                about,
                formula,
                estimated: estimate.map(str::to_owned),
                not_measured: match outcome {
                    Err(Missing::NotMeasured(reason)) => Some(reason.to_owned()),
                    _ => None,
                },
                basis: (needs_hardware && metric.origin.is_none()).then_some(match metric.basis {
                    Basis::Recording => "recording",
                    Basis::Emulated => "emulated",
                    Basis::Vendor => "vendor",
                }),
            }
        });
        let metrics = metrics.collect();
        let terms = wording.terms.into_iter().map(|(name, formula)| Term { name, formula });
        Self { pmu: pmu.to_owned(), events: events.collect(), terms: terms.collect(), metrics }
    }

    fn write(&self, page: &mut Page) {
        let section = |page: &mut Page, title| {
            page.blank();
            page.rule('─', title, &self.pmu);
        };
        section(page, "Events");
        for Event { name, aliases, encoding } in &self.events {
            let also = if aliases.is_empty() { "" } else { " also " };
            page.paragraph(&format!("{name} {encoding}{also}{}", aliases.join(", ")));
        }
        section(page, "Metrics");
        for metric in self.metrics.iter().filter(|metric| metric.not_measured.is_none()) {
            page.heading(&format!("{} ({})", metric.name, metric.scope));
            let basis = metric.basis.map(|basis| match basis {
                "recording" => "a recording of a real machine",
                "emulated" => "known work on an emulated PMU",
                _ => "the vendor's definition alone",
            });
            for (label, text) in [
                ("", metric.about.as_deref()),
                ("Formula", metric.formula.as_deref()),
                ("Estimate", metric.estimated.as_deref()),
                ("Rests on", basis),
            ] {
                page.sentence(label, text.unwrap_or_default());
            }
        }
        section(page, "Terms of the formulas");
        for Term { name, formula } in &self.terms {
            page.paragraph(&format!("{name} = {}", formula.as_deref().unwrap_or("not measured")));
        }
        section(page, "Not measured");
        for Metric { name, not_measured, .. } in &self.metrics {
            if let Some(reason) = not_measured {
                page.paragraph(&format!("{name}: {reason}"));
            }
        }
    }
}

impl Findings for Listing {
    fn write(&self, page: &mut Page) {
        page.heading(&match (self.model, &self.title) {
            (Some(model), Some(title)) => format!("{model}: {title}"),
            _ => "There is no table for this CPU, so these are perf's generic events.".to_owned(),
        });
        page.sentence("--cpu", &self.models.join(", "));
        page.blank();
        let state = |on| if on { "on" } else { "off" };
        let planned = format!("SMT {}, watchdog {}", state(self.smt), state(self.watchdog));
        page.rule('─', "Groups of the default set", &planned);
        for Group { pmu, always_on, events } in &self.groups {
            let label = if *always_on { "Always" } else { "In turn" };
            page.sentence(label, &format!("{pmu}: {}", events.join(", ")));
        }
        for table in &self.tables {
            table.write(page);
        }
    }
}
