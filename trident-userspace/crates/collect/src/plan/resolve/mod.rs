//! Finds the PMUs that count an event on this machine, from the event's spelling.

mod encode;

use std::cell::OnceCell;
use std::io;

use anyhow::Context;
use trident_core::catalog::{Catalog, Metric, MissingPmu, Table, Term, did_you_mean};
use trident_core::formula::{EventId, Inputs, Missing, Outcome};
use trident_core::model::{Host, sched};

use super::generic::{self, Generic, TRACEPOINT_TYPE};
use super::pack::{Constraint, Member};
use super::syntax::{Form, Spec};
use super::{Budget, EventError};
use crate::host::Machine;
use crate::host::pmu::{Pmu, PmuKind, SOFTWARE_TYPE};
use crate::host::tracefs::Tracepoints;

pub enum Resolved<'a> {
    /// The event takes a counter on each of these PMUs. There is at least one.
    Hardware(Vec<(&'a Pmu, Member)>),
    /// The event counts per task, without taking a hardware counter.
    Free(Member),
    /// The event repeats this series of the scheduler.
    Sched(&'static str),
    Absent(String),
}

/// Whether one PMU can count an event.
enum Answer {
    Counts(Member),
    Cannot(String),
    Unknown,
}

pub struct Resolver<'a> {
    pub machine: &'a Machine,
    pub budget: &'a Budget,
    pub host: Host,
    catalog: &'a Catalog,
    model: Option<&'static str>,
    tracepoints: OnceCell<io::Result<Tracepoints>>,
}

impl<'a> Resolver<'a> {
    pub fn new(machine: &'a Machine, catalog: &'a Catalog, budget: &'a Budget) -> Self {
        let (model, host) = (catalog.identify(&machine.cpu.id), machine.describe(catalog));
        Self { machine, budget, host, catalog, model, tracepoints: OnceCell::new() }
    }

    /// Evaluates `metric` as if each event that `can_count` had been counted, to learn which events
    /// its best formula uses.
    pub fn evaluate<'m>(
        &self,
        table: &Table,
        metric: &'m Metric,
        can_count: impl Fn(EventId) -> bool,
    ) -> Result<Outcome<'m>, Missing<'m>> {
        let constant =
            |name: &str| table.constant(name, &self.host).or((name == "seconds").then_some(1.0));
        let event = |id| can_count(id).then_some(1.0);
        metric.formula.evaluate(Inputs { constant: &constant, event: &event })
    }

    /// The table that describes a PMU's events; with no PMU, the model's own.
    pub fn table(&self, pmu: Option<&Pmu>) -> &'a Table {
        self.catalog.core_table(self.model, pmu.map_or("", |pmu| &pmu.name))
    }

    /// The core PMUs that work.
    pub fn cores(&self) -> impl Iterator<Item = &'a Pmu> {
        self.machine.core_pmus().filter(|pmu| self.budget.counters(pmu).is_some())
    }

    pub fn online_cpus(&self, pmu: &Pmu) -> anyhow::Result<Vec<u32>> {
        let listed = pmu.cpus()?;
        let online = self.machine.topology.sockets.keys().copied();
        Ok(online.filter(|cpu| listed.as_ref().is_none_or(|listed| listed.contains(cpu))).collect())
    }

    pub fn resolve(&self, spec: &Spec) -> anyhow::Result<Resolved<'a>> {
        let mut resolved = match &spec.form {
            Form::Name => self.name(spec),
            Form::Tracepoint { subsystem, name } => self.tracepoint(spec, subsystem, name),
            Form::Terms { pmu, terms } => self.terms(spec, pmu, terms),
        }?;
        if let Resolved::Hardware(members) = &mut resolved {
            for (pmu, Member { counter, constraint }) in members {
                constraint.paired = encode::is_paired(&self.machine.cpu, pmu, counter.encoding);
            }
        }
        Ok(resolved)
    }

    fn name(&self, spec: &Spec) -> anyhow::Result<Resolved<'a>> {
        let name = &spec.text;
        let generic = generic::find(name);
        match generic {
            Some(Generic::Software(config)) => return Ok(free(spec, SOFTWARE_TYPE, config)),
            // As for perf, modifiers mean nothing to a clock.
            Some(Generic::Sched(series)) if spec.modifiers == "u" && series != sched::CPU_TIME => {
                return Ok(Resolved::Absent("the scheduler never runs in user mode".to_owned()));
            }
            Some(Generic::Sched(series)) => return Ok(Resolved::Sched(series)),
            Some(Generic::Unsupported(reason)) => return Ok(Resolved::Absent(reason.to_owned())),
            Some(Generic::Hardware(..)) | None => {}
        }
        let table = self.table(None);
        let event = table.event(name);
        let word = [Term { name: name.clone(), value: None }];
        let ask = |pmus: &mut dyn Iterator<Item = &'a Pmu>| {
            gather(pmus, |pmu| self.by_name(pmu, spec, &word))
        };
        if let Some(family) = event.and_then(|event| event.pmu.as_deref()) {
            if !table.uncore[family].holds_on(&self.machine.cpu.id) {
                return Ok(Resolved::Absent("this variant of the CPU lacks it".to_owned()));
            }
            let found = ask(&mut self.machine.pmus.iter().filter(|pmu| pmu.family() == family))?;
            return Ok(found.unwrap_or_else(|| no_such_pmu(family)));
        }
        if let Some(found) = ask(&mut self.cores())? {
            return Ok(found);
        }
        let is_core = generic.is_some() || event.is_some() || encode::raw_config(name).is_some();
        if let Some(reason) = self.budget.no_pmu().filter(|_| is_core) {
            return Ok(Resolved::Absent(reason.to_owned()));
        }
        // Two kinds of PMU may use one name for different things, which must not be added up.
        let others = || self.machine.pmus.iter().filter(|pmu| pmu.kind != PmuKind::Core);
        let mut families: Vec<_> = others()
            .filter(|pmu| pmu.alias_names().iter().any(|alias| alias.eq_ignore_ascii_case(name)))
            .map(Pmu::family)
            .collect();
        families.dedup();
        if let [first, second, ..] = families[..] {
            let remedy = format!("choose one, as in {first}/{name}/");
            return Err(spec.error(format!("both {first} and {second} have it; {remedy}")).into());
        }
        let found = ask(&mut others().filter(|pmu| families.contains(&pmu.family())))?;
        found.ok_or_else(|| self.unknown(name).into())
    }

    fn unknown(&self, name: &str) -> EventError {
        let tables = self.cores().map(Some).chain([None]).map(|pmu| self.table(pmu));
        let events = tables.flat_map(|table| &table.events);
        let known = generic::names()
            .chain(events.flat_map(|event| event.aliases.iter().chain([&event.name])).cloned())
            .chain(self.machine.pmus.iter().flat_map(Pmu::alias_names));
        let mut help = did_you_mean(name, known);
        if help.is_empty() {
            help.push_str("; give a generic name such as cycles, or an encoding such as r01c2");
        }
        EventError(format!("unknown event {name:?}{help}"))
    }

    fn terms(&self, spec: &Spec, name: &str, terms: &[Term]) -> anyhow::Result<Resolved<'a>> {
        let named = || self.machine.pmus.iter().filter(|pmu| pmu.is_named(name));
        let mut usable =
            named().filter(|pmu| pmu.kind != PmuKind::Core || self.budget.counters(pmu).is_some());
        let found = gather(&mut usable, |pmu| match self.by_name(pmu, spec, terms)? {
            Answer::Unknown => encode::by_terms(pmu, spec, terms, Constraint::unknown_on(pmu)),
            answer => Ok(answer),
        })?;
        if let Some(found) = found {
            Ok(found)
        } else if name == "cpu" || named().next().is_some() {
            let reason = self.budget.no_pmu().unwrap_or("its counters do not work");
            Ok(Resolved::Absent(reason.to_owned()))
        } else if self.table(None).uncore.contains_key(name) {
            Ok(no_such_pmu(name))
        } else {
            let help = did_you_mean(name, self.machine.pmus.iter().map(Pmu::family));
            Err(spec.error(format!("this machine has no PMU {name:?}{help}")).into())
        }
    }

    fn tracepoint(&self, spec: &Spec, subsystem: &str, name: &str) -> anyhow::Result<Resolved<'a>> {
        if generic::find(subsystem).is_some() || self.table(None).event(subsystem).is_some() {
            let known = "there are u (user mode) and k (kernel mode)";
            return Err(spec.error(format!("{name:?} is not a modifier; {known}")).into());
        }
        let tracepoints = self.tracepoints.get_or_init(Tracepoints::open).as_ref();
        let tracepoints = tracepoints.map_err(|cause| {
            anyhow::anyhow!("cannot open tracefs to find {}: {cause}; run as root", spec.text)
        })?;
        match tracepoints.id(subsystem, name) {
            Ok(id) => Ok(free(spec, TRACEPOINT_TYPE, id)),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                Err(error).context(format!("cannot look up {} in tracefs; run as root", spec.text))
            }
            Err(_) => {
                let help = did_you_mean(&spec.text, tracepoints.names());
                Err(EventError(format!("unknown tracepoint {:?}{help}", spec.text)).into())
            }
        }
    }
}

/// Asks each PMU. `None` if none knows the event.
fn gather<'a>(
    pmus: &mut dyn Iterator<Item = &'a Pmu>,
    ask: impl Fn(&Pmu) -> anyhow::Result<Answer>,
) -> anyhow::Result<Option<Resolved<'a>>> {
    let (mut members, mut refusal) = (Vec::new(), None);
    for pmu in pmus {
        match ask(pmu)? {
            Answer::Counts(member) if pmu.kind == PmuKind::Free => {
                return Ok(Some(Resolved::Free(member)));
            }
            Answer::Counts(member) => members.push((pmu, member)),
            Answer::Cannot(reason) => refusal = Some(Resolved::Absent(reason)),
            Answer::Unknown => {}
        }
    }
    Ok(if members.is_empty() { refusal } else { Some(Resolved::Hardware(members)) })
}

fn free(spec: &Spec, pmu_type: u32, config: u64) -> Resolved<'static> {
    Resolved::Free(encode::member(spec, pmu_type, [config, 0, 0], Constraint::ANY))
}

fn no_such_pmu(family: &str) -> Resolved<'static> {
    Resolved::Absent(MissingPmu(family).reason())
}
