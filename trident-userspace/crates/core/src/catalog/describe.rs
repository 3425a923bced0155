//! The source text of the tables, for `list` and `doctor`.

use std::collections::HashMap;

use toml::Spanned;

use super::{Catalog, GENERIC, file};

/// The texts of a table's formulas, which the compiled table does not keep.
pub struct Wording {
    /// Each metric's sentence and formula.
    pub metrics: HashMap<String, (Option<String>, Option<String>)>,
    pub terms: Vec<(String, Option<String>)>,
}

impl Catalog {
    /// Each model that lists `cpu_ids`, with one identifier that it matches.
    pub fn examples(&self) -> Vec<(&'static str, String)> {
        let sources = self.sources.iter();
        let first = sources.map(|source| (source.name, file::cpu_ids(source.text)));
        first.filter_map(|(name, patterns)| Some((name, example(patterns.first()?)))).collect()
    }

    /// The PMU of each kind of core.
    pub fn core_pmus(&self, model: Option<&str>) -> Vec<&str> {
        let others = self.table(model).hybrid.keys().filter(|pmu| *pmu != "cpu_core");
        let others: Vec<_> = others.map(String::as_str).collect();
        [if others.is_empty() { "cpu" } else { "cpu_core" }].into_iter().chain(others).collect()
    }

    pub fn wording(&self, model: Option<&str>, pmu: &str) -> anyhow::Result<Wording> {
        let core_model = self.table(model).hybrid.get(pmu).map(String::as_str);
        let file = self.inherit(core_model.or(model).unwrap_or(GENERIC))?;
        let line = |text: Option<Spanned<String>>| {
            Some(text?.get_ref().split_whitespace().collect::<Vec<_>>().join(" "))
        };
        let metrics = file.metrics.into_iter();
        Ok(Wording {
            metrics: metrics.map(|(name, m)| (name, (line(m.about), line(m.formula)))).collect(),
            terms: file.terms.into_iter().map(|(name, term)| (name, line(term.formula))).collect(),
        })
    }
}

/// The first identifier that a shell pattern matches.
pub(super) fn example(pattern: &str) -> String {
    let mut pieces = pattern.split('[');
    let mut id = pieces.next().unwrap_or_default().to_owned();
    for (class, rest) in pieces.filter_map(|piece| piece.split_once(']')) {
        id.extend(class.chars().take(1).chain(rest.chars()));
    }
    id.replace(['?', '*'], "0")
}
