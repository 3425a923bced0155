//! Checks a table's file and binds the names in its formulas.

use std::collections::HashMap;

use anyhow::{Context, anyhow, ensure};

use super::{
    Event, Metric, Scope, Table, did_you_mean,
    file::{Definition, EventEntry, File},
    parse_terms,
    table::HOST_CONSTANTS,
};
use crate::formula::{self, EventId, Formula, Name};

/// How long a chain of definitions, each naming the next, may be.
const MAX_CHAIN: usize = 16;

pub fn compile(file: File) -> anyhow::Result<Table> {
    let mut table = Table::default();
    for (name, entry) in &file.events {
        add_event(&mut table, name, entry, &file)
            .with_context(|| format!("{}: event {name}", entry.origin))?;
    }
    let mut binder =
        Binder { file: &file, table, bound: HashMap::new(), chain: Vec::new(), fault: None };
    for (name, term) in &file.terms {
        binder.definition(name, term).map_err(|message| binder.locate(&message))?;
    }
    for (name, entry) in &file.metrics {
        let formula = binder.definition(name, entry).map_err(|message| binder.locate(&message))?;
        ensure!(entry.about.is_some(), "{}: {name} needs a sentence in `about`", entry.origin);
        binder.table.metrics.push(Metric {
            name: name.as_str().into(),
            scope: entry.scope.unwrap_or(Scope::Job),
            share: entry.share.unwrap_or(false),
            formula,
        });
    }
    let table = binder.table;
    let id = |name: &String| table.id(name).ok_or_else(|| anyhow!("`groups`: no event {name:?}"));
    let groups = file.groups.iter().flatten().map(|group| group.iter().map(id).collect());
    let counters = file.counters.context("`counters` is missing")?;
    Ok(Table {
        groups: groups.collect::<Result<_, _>>()?,
        title: file.title,
        counters: [counters, file.counters_without_smt.unwrap_or(counters)],
        collect: file.collect.unwrap_or_default(),
        hybrid: file.hybrid,
        constants: file.constants,
        uncore: file.uncore,
        ..table
    })
}

fn add_event(table: &mut Table, name: &str, entry: &EventEntry, file: &File) -> anyhow::Result<()> {
    if let Some(pmu) = &entry.pmu {
        ensure!(file.uncore.contains_key(pmu), "there is no section [uncore.{pmu}]");
    }
    let numbers = || entry.counters.iter().flatten();
    ensure!(numbers().chain(&entry.fixed).all(|&number| number < 32), "counters run from 0 to 31");
    let id = EventId(table.names.len());
    for name in entry.aliases.iter().map(String::as_str).chain([name]) {
        ensure!(table.ids.insert(name.to_ascii_lowercase(), id).is_none(), "{name} is taken");
    }
    table.names.push(name.to_owned());
    table.events.push(Event {
        name: name.to_owned(),
        aliases: entry.aliases.clone(),
        pmu: entry.pmu.clone(),
        terms: parse_terms(entry.encoding.get_ref()).map_err(anyhow::Error::msg)?,
        counters: match entry.counters {
            Some(_) => numbers().fold(0, |mask, number| mask | 1 << number),
            None => u32::MAX,
        },
        fixed: entry.fixed,
    });
    Ok(())
}

struct Binder<'a> {
    file: &'a File,
    table: Table,
    bound: HashMap<&'a str, Formula>,
    /// The definitions being parsed, the outermost first.
    chain: Vec<&'a str>,
    /// The innermost definition that failed, which is where the mistake is.
    fault: Option<String>,
}

impl<'a> Binder<'a> {
    fn definition(&mut self, name: &'a str, entry: &Definition) -> Result<Formula, String> {
        if let Some(formula) = self.bound.get(name) {
            return Ok(formula.clone());
        }
        if self.chain.contains(&name) {
            return Err(format!("{name} is defined by itself"));
        }
        if self.chain.len() == MAX_CHAIN {
            return Err(format!("definitions nest more than {MAX_CHAIN} deep"));
        }
        self.chain.push(name);
        let parsed = match (&entry.formula, &entry.not_measured) {
            (Some(text), None) => formula::parse(text.get_ref(), &mut |name| self.bind(name)),
            (None, Some(reason)) => Ok(Formula::NotMeasured(reason.get_ref().as_str().into())),
            _ => Err("give either `formula` or `not_measured`".to_owned()),
        };
        self.chain.pop();
        let mut formula = parsed.inspect_err(|_| {
            self.fault.get_or_insert_with(|| format!("{}: {name}", entry.origin));
        })?;
        if let Some(reason) = &entry.estimated {
            formula = Formula::Estimate(reason.as_str().into(), Box::new(formula));
        }
        self.bound.insert(name, formula.clone());
        Ok(formula)
    }

    fn bind(&mut self, name: Name) -> Result<Formula, String> {
        let name = match name {
            Name::Bare(name) => name,
            Name::Quoted(name) => return Ok(Formula::Event(self.quoted(name))),
        };
        let File { terms, metrics, constants, .. } = self.file;
        if let Some((name, entry)) = terms.get_key_value(name).or(metrics.get_key_value(name)) {
            self.definition(name, entry)
        } else if HOST_CONSTANTS.contains(&name) || constants.contains_key(name) {
            Ok(Formula::Constant(name.into()))
        } else if let Some(id) = self.table.id(name) {
            Ok(Formula::Event(id))
        } else {
            let declared = terms.keys().chain(metrics.keys()).chain(constants.keys());
            let known = declared.chain(&self.table.names).map(String::as_str).chain(HOST_CONSTANTS);
            Err(format!("unknown name {name:?}{}", did_you_mean(name, known)))
        }
    }

    fn quoted(&mut self, name: &str) -> EventId {
        let Table { ids, names, .. } = &mut self.table;
        *ids.entry(name.to_ascii_lowercase()).or_insert_with(|| {
            names.push(name.to_owned());
            EventId(names.len() - 1)
        })
    }

    fn locate(&self, message: &str) -> anyhow::Error {
        anyhow!("{}: {message}", self.fault.as_deref().unwrap_or_default())
    }
}
