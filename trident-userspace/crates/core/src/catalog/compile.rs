//! Checks a table's file and binds the names in its formulas.

use std::collections::HashMap;

use anyhow::{Context, anyhow, ensure};

use super::file::{Definition, EventEntry, File};
use super::table::HOST_CONSTANTS;
use super::{Event, Metric, Scope, Table, did_you_mean, parse_terms, user_file};
use crate::formula::{self, EventId, Formula, Name, Operator};

/// How long a chain of definitions, each naming the next, may be.
const MAX_CHAIN: usize = 16;
/// The size of all of a user's formulas together. Each holds a copy of every formula that it names.
const MAX_USER_PARTS: usize = 1 << 16;

/// A user's formula may also use a name that only one of the `other_tables` defines.
pub fn compile(file: File, other_tables: &[File]) -> anyhow::Result<Table> {
    let mut table = Table::default();
    for (name, entry) in &file.events {
        add_event(&mut table, name, entry, &file)
            .with_context(|| format!("{}: event {name}", entry.origin))?;
    }
    let mut binder = Binder {
        file: &file,
        other_tables,
        table,
        bound: HashMap::new(),
        chain: Vec::new(),
        fault: None,
        user_parts: 0,
    };
    for (name, term) in &file.terms {
        binder.definition(name, term).map_err(|message| binder.locate(&message))?;
    }
    for (name, entry) in &file.metrics {
        let formula = binder.definition(name, entry).map_err(|message| binder.locate(&message))?;
        let explained = entry.from_user || entry.about.is_some();
        ensure!(explained, "{}: {name} needs a sentence in `about`", entry.origin);
        let metric = Metric {
            name: name.strip_prefix("node.").unwrap_or(name).into(),
            of_tasks: entry.tasks.unwrap_or(true),
            combine: entry.combine,
            absent: entry.absent.clone(),
            scope: entry.scope.unwrap_or_else(|| binder.scope(&formula)),
            share: entry.share.unwrap_or(false),
            basis: entry.basis.or(file.basis).unwrap_or_default(),
            formula,
            about: entry.about.as_ref().map(|about| about.get_ref().clone()),
            origin: entry.from_user.then(|| entry.origin.clone()),
            parent: entry.parent.clone(),
        };
        binder.table.metrics.push(metric);
    }
    let table = binder.table;
    let ids = |key: &str, names: &[String]| -> anyhow::Result<Vec<_>> {
        let id =
            |name: &String| table.id(name).ok_or_else(|| anyhow!("`{key}`: no event {name:?}"));
        names.iter().map(id).collect()
    };
    let groups = file.groups.iter().flatten().map(|group| ids("groups", group));
    let counters = file.counters.context("`counters` is missing")?;
    Ok(Table {
        groups: groups.collect::<Result<_, _>>()?,
        never_zero: ids("never_zero", &file.never_zero)?,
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
    other_tables: &'a [File],
    table: Table,
    bound: HashMap<&'a str, Formula>,
    /// The definitions being parsed, the outermost first.
    chain: Vec<&'a str>,
    /// The innermost definition that failed, which is where the mistake is.
    fault: Option<String>,
    user_parts: usize,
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
            (Some(text), None) => formula::parse(text.get_ref(), &mut |name| {
                if entry.from_user { self.bind_for_user(name) } else { self.bind(name) }
            }),
            (None, Some(reason)) => Ok(Formula::NotMeasured(reason.get_ref().as_str().into())),
            _ => Err("give either `formula` or `not_measured`".to_owned()),
        };
        self.chain.pop();
        let parsed = parsed.and_then(|formula| {
            self.user_parts += if entry.from_user { formula.size() } else { 0 };
            if self.user_parts > MAX_USER_PARTS {
                return Err(format!("the formulas have more than {MAX_USER_PARTS} parts in all"));
            }
            Ok(formula)
        });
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
        match name {
            Name::Bare(name) => self.declared(name).unwrap_or_else(|| Err(self.unknown(name))),
            Name::Quoted(name) => Ok(Formula::Event(self.quoted(name))),
        }
    }

    /// `None` if this table has no such name.
    fn declared(&mut self, name: &str) -> Option<Result<Formula, String>> {
        let File { terms, metrics, constants, .. } = self.file;
        if let Some((name, entry)) = terms.get_key_value(name).or(metrics.get_key_value(name)) {
            Some(self.definition(name, entry))
        } else if HOST_CONSTANTS.contains(&name) || constants.contains_key(name) {
            Some(Ok(Formula::Constant(name.into())))
        } else {
            self.table.id(name).map(|id| Ok(Formula::Event(id)))
        }
    }

    fn unknown(&self, name: &str) -> String {
        let File { terms, metrics, constants, .. } = self.file;
        let declared = terms.keys().chain(metrics.keys()).chain(constants.keys());
        let known = declared.chain(&self.table.names).map(String::as_str).chain(HOST_CONSTANTS);
        format!("unknown name \"{name:.80}\"{}", did_you_mean(name, known))
    }

    /// Like `bind`, but for a user's formula, which has to compile for every CPU and any recording.
    fn bind_for_user(&mut self, name: Name) -> Result<Formula, String> {
        let (Name::Bare(text) | Name::Quoted(text)) = name;
        let is_term = self.file.terms.get(text).is_some_and(|term| term.from_user);
        if name == Name::Quoted(text) && !user_file::TIMES.iter().any(|(time, _)| *time == text) {
            let names_a_term = is_term && !self.chain.contains(&text);
            return if names_a_term {
                self.bind(Name::Bare(text))
            } else {
                Ok(self.event(text.trim()))
            };
        }
        if let Some(bound) = self.declared(text) {
            return bound;
        }
        let has_event = |file: &File| {
            let mut names = file.events.iter().flat_map(|(name, e)| e.aliases.iter().chain([name]));
            names.any(|name| name.eq_ignore_ascii_case(text))
        };
        let defines = |file: &File| {
            file.terms.contains_key(text)
                || file.metrics.contains_key(text)
                || file.constants.contains_key(text)
        };
        if let Some((_, series)) = user_file::TIMES.iter().find(|(time, _)| *time == text) {
            let operands = [self.event(series), Formula::Number(1e9)];
            Ok(Formula::Binary(Operator::Divide, Box::new(operands)))
        } else if user_file::synonyms(text).is_some() || self.other_tables.iter().any(has_event) {
            Ok(self.event(text))
        } else if self.other_tables.iter().any(defines) {
            Ok(Formula::NotMeasured(format!("this CPU's table has no {text}").into()))
        } else {
            let unknown = self.unknown(text);
            let hint = "; put an event or a trace's series in quotes, as in 'page-faults'";
            Err(if unknown.ends_with('?') { unknown } else { unknown + hint })
        }
    }

    fn event(&mut self, name: &str) -> Formula {
        let names = user_file::synonyms(name).unwrap_or(std::slice::from_ref(&name));
        Formula::First(names.iter().map(|name| Formula::Event(self.quoted(name))).collect())
    }

    /// The scope of a formula's events, for a metric that declares none.
    fn scope(&self, formula: &Formula) -> Scope {
        let of_node = |id: EventId| {
            self.table.events.get(id.0).is_some_and(|event| event.pmu.is_some())
                || user_file::counts_for_node(self.table.name(id))
        };
        if formula.preferred_events().into_iter().any(of_node) { Scope::Node } else { Scope::Job }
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
