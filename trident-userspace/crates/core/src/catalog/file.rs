//! A table as its TOML file spells it, and inheritance between files.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::Deserialize;
use toml::Spanned;

use super::declaration::Declaration;
use super::show::Show;
use super::table::{Basis, Combine, Scope, Uncore};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct File {
    pub extends: Option<String>,
    pub title: Option<String>,
    /// Read by [`cpu_ids`], and not inherited.
    #[serde(rename = "cpu_ids")]
    _cpu_ids: Vec<String>,
    /// The basis of the metrics that name none. No basis is inherited.
    pub basis: Option<Basis>,
    pub counters: Option<u32>,
    pub counters_without_smt: Option<u32>,
    pub collect: Option<Vec<String>>,
    pub groups: Option<Vec<Vec<String>>>,
    pub never_zero: Vec<String>,
    pub hybrid: BTreeMap<String, String>,
    pub constants: BTreeMap<String, f64>,
    pub uncore: BTreeMap<String, Uncore>,
    pub events: IndexMap<String, EventEntry>,
    pub terms: IndexMap<String, Definition>,
    pub metrics: IndexMap<String, Definition>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EventEntry {
    pub encoding: Spanned<String>,
    pub pmu: Option<String>,
    pub counters: Option<Vec<u8>>,
    pub fixed: Option<u8>,
    #[serde(default)]
    pub aliases: Vec<String>,
    /// The file and line, for messages.
    #[serde(skip)]
    pub origin: String,
}

/// A metric, or a term that formulas share.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Definition {
    pub about: Option<Spanned<String>>,
    pub scope: Option<Scope>,
    pub share: Option<bool>,
    pub tasks: Option<bool>,
    pub combine: Option<Combine>,
    pub absent: Option<String>,
    pub formula: Option<Spanned<String>>,
    pub estimated: Option<String>,
    pub basis: Option<Basis>,
    pub not_measured: Option<Spanned<String>>,
    /// The metric exists only in the extending tables that define it.
    pub optional: bool,
    pub show: Option<Box<Show>>,
    /// The file and line, for messages.
    #[serde(skip)]
    pub origin: String,
    #[serde(skip)]
    pub from_user: bool,
    /// The metric above this one in Top-Down, if this one comes from Intel's files.
    #[serde(skip)]
    pub parent: Option<String>,
}

/// The processors that a table describes. Start-up asks this of every table, so only the keys above
/// the first section are parsed.
pub fn cpu_ids(text: &str) -> Vec<String> {
    #[derive(Deserialize)]
    struct Head {
        cpu_ids: Vec<String>,
    }
    let head = text.split_once("\n[").map_or(text, |(head, _)| head.trim_end());
    toml::from_str(head).map(|head: Head| head.cpu_ids).unwrap_or_default()
}

impl File {
    pub fn parse(name: &str, text: &str) -> anyhow::Result<Self> {
        let source = Declaration::new(name, text);
        let file: Self =
            toml::from_str(&source.text).map_err(|error| source.config_error(&error))?;
        Ok(file.located(&source))
    }

    /// Fills in the origin of each entry.
    pub fn located(mut self, source: &Declaration) -> Self {
        for event in self.events.values_mut() {
            event.origin = source.origin(Some(event.encoding.span()));
        }
        for entry in self.terms.values_mut().chain(self.metrics.values_mut()) {
            let key = entry.formula.as_ref().or(entry.not_measured.as_ref());
            entry.origin = source.origin(key.or(entry.about.as_ref()).map(Spanned::span));
        }
        self
    }

    /// Adds the entries of `child` to this table, replacing those of the same name.
    pub fn overlay(mut self, child: Self) -> Self {
        self.title = child.title;
        // A recording of one CPU proves nothing about the CPUs whose tables extend its table.
        if child.extends.is_some() {
            self.basis = child.basis;
            self.metrics.values_mut().for_each(|metric| metric.basis = None);
        }
        self.counters = child.counters.or(self.counters);
        self.counters_without_smt = child.counters_without_smt.or(self.counters_without_smt);
        self.collect = child.collect.or(self.collect);
        self.groups = child.groups.or(self.groups);
        self.never_zero.extend(child.never_zero);
        self.hybrid.extend(child.hybrid);
        self.constants.extend(child.constants);
        self.uncore.extend(child.uncore);
        self.events.extend(child.events);
        self.terms.extend(child.terms);
        for (name, metric) in child.metrics {
            // Outputs list an optional metric at the position of the table that defines it.
            if let Some((index, _, Definition { optional: true, .. })) =
                self.metrics.get_full(&name)
            {
                self.metrics.move_index(index, self.metrics.len() - 1);
            }
            // A metric's meaning is inherited, but how it is derived comes from the child alone.
            let inherited = self.metrics.entry(name).or_default();
            let has_formula = metric.formula.is_some() || metric.not_measured.is_some();
            if !has_formula && metric.basis.is_some() && inherited.formula.is_some() {
                inherited.basis = metric.basis;
                continue;
            }
            *inherited = Definition {
                about: metric.about.or(inherited.about.take()),
                scope: metric.scope.or(inherited.scope),
                share: metric.share.or(inherited.share),
                ..metric
            };
        }
        self
    }
}
