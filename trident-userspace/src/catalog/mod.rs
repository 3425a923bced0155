//! CPU tables: the events of each model, and the metrics derived from them.
//!
//! The tables in `cpus/` are compiled in, and each is parsed when it is first needed.

mod compile;
mod file;
mod suggest;
mod table;
mod terms;
#[cfg(test)]
pub mod tests;

use std::sync::OnceLock;

pub use suggest::did_you_mean;
pub use table::{Event, Metric, Scope, Table};
pub use terms::{Term, parse_terms};

/// The table of an unknown CPU, on which all others build.
const GENERIC: &str = "generic";

macro_rules! tables {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../../cpus/", $name, ".toml")))),*]
    };
}

const BUILTIN: &[(&str, &str)] =
    &tables!["generic", "intel", "skylakex", "sapphirerapids", "amdzen4", "neoverse-n2"];

/// The tables that a run may use.
pub struct Catalog {
    sources: Vec<Source>,
}

struct Source {
    name: &'static str,
    text: &'static str,
    table: OnceLock<Table>,
}

impl Catalog {
    pub fn builtin() -> Self {
        Self::of(BUILTIN.iter().copied())
    }

    fn of(sources: impl Iterator<Item = (&'static str, &'static str)>) -> Self {
        let source = |(name, text)| Source { name, text, table: OnceLock::new() };
        Self { sources: sources.map(source).collect() }
    }

    /// The model whose table describes the processor with this identifier.
    pub fn identify(&self, cpu_id: &str) -> Option<&'static str> {
        let describes = |source: &&Source| table::matches(&file::cpu_ids(source.text), cpu_id);
        self.sources.iter().find(describes).map(|source| source.name)
    }

    /// The model's table, or the generic one.
    pub fn table(&self, model: Option<&str>) -> &Table {
        let source = model.and_then(|model| self.source(model)).or_else(|| self.source(GENERIC));
        let source = source.expect("the generic table is compiled in");
        source.table.get_or_init(|| {
            self.load(source.name).unwrap_or_else(|error| panic!("a built-in table: {error:#}"))
        })
    }

    /// The table for one core PMU of the model: on a hybrid CPU each kind of core has its own.
    pub fn core_table(&self, model: Option<&str>, pmu: &str) -> &Table {
        let table = self.table(model);
        table.hybrid.get(pmu).map_or(table, |name| self.table(Some(name)))
    }

    fn source(&self, name: &str) -> Option<&Source> {
        self.sources.iter().find(|source| source.name == name)
    }

    fn load(&self, name: &str) -> anyhow::Result<Table> {
        let mut lineage: Vec<file::File> = Vec::new();
        let mut next = Some(name.to_owned());
        while let Some(name) = next {
            let source = self.source(&name).ok_or_else(|| anyhow::anyhow!("no table {name:?}"))?;
            anyhow::ensure!(lineage.len() < self.sources.len(), "table {name:?} extends itself");
            let mut file = file::File::parse(&format!("{name}.toml"), source.text)?;
            next = file.extends.take();
            lineage.push(file);
        }
        compile::compile(lineage.into_iter().rev().fold(file::File::default(), file::File::overlay))
    }
}
