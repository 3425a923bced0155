//! CPU tables: the events of each model, and the metrics derived from them.
//!
//! The tables in `cpus/` are compiled in, and each is parsed when it is first needed.

mod compile;
mod declaration;
mod describe;
mod file;
mod missing_pmu;
mod own;
mod perfmon;
mod suggest;
mod table;
mod terms;
#[cfg(test)]
mod tests;

use std::sync::OnceLock;

pub use declaration::{ConfigError, Declaration};
pub use describe::Wording;
pub use missing_pmu::MissingPmu;
pub use suggest::did_you_mean;
pub use table::{Basis, Combine, Event, LEVEL_1, Metric, Scope, Table};
pub use terms::{Term, parse_terms};

/// The table of an unknown CPU, on which all others build.
const GENERIC: &str = "generic";

/// The metrics that need no PMU. It describes no CPU, so it is only ever extended.
const SYSTEM: (&str, &str) = ("system", include_str!("../../../../cpus/system.toml"));

macro_rules! tables {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../../../../cpus/", $name, ".toml")))),*]
    };
}

const BUILTIN: &[(&str, &str)] = &tables![
    "generic",
    "intel",
    "intel-4wide",
    "haswellx",
    "broadwellx",
    "intel-skylake",
    "skylake",
    "skylakex",
    "cascadelakex",
    "intel-slots",
    "intel-sunnycove",
    "icelake",
    "tigerlake",
    "rocketlake",
    "icelakex",
    "intel-goldencove",
    "alderlake",
    "meteorlake",
    "lunarlake",
    "arrowlake",
    "sapphirerapids",
    "emeraldrapids",
    "graniterapids",
    "intel-atom",
    "alderlaken",
    "intel-crestmont",
    "meteorlake-atom",
    "intel-skymont",
    "sierraforest",
    "clearwaterforest",
    "amd",
    "amd-stalls",
    "amdzen2",
    "amdzen3",
    "amd-slots",
    "amdzen4",
    "amdzen5",
    "amdzen6",
    "neoverse",
    "neoverse-n1",
    "neoverse-slots",
    "neoverse-n2",
    "neoverse-v1",
    "neoverse-v2",
    "neoverse-n3",
    "neoverse-v3"
];

/// The tables that a run may use.
pub struct Catalog {
    sources: Vec<Source>,
}

struct Source {
    name: &'static str,
    text: &'static str,
    /// What Intel's files add to it, and not to the tables that extend it.
    layer: Option<file::File>,
    table: OnceLock<Table>,
}

impl Catalog {
    pub fn builtin() -> Self {
        Self::of(BUILTIN.iter().copied())
    }

    fn of(sources: impl Iterator<Item = (&'static str, &'static str)>) -> Self {
        let source = |(name, text)| Source { name, text, layer: None, table: OnceLock::new() };
        Self { sources: sources.map(source).collect() }
    }

    /// With users' files laid over every table, so that a mistake shows now, whatever the host.
    pub fn with_own(mut self, declarations: &[Declaration]) -> anyhow::Result<Self> {
        if declarations.is_empty() {
            return Ok(self);
        }
        let mut names = 0;
        let own = declarations.iter().map(|source| own::parse(source, &mut names));
        let own = own.collect::<Result<Vec<_>, _>>()?;
        let files = self.sources.iter().map(|source| self.inherit(source.name));
        let files = files.collect::<Result<Vec<_>, _>>()?;
        for (source, file) in self.sources.iter_mut().zip(&files) {
            let mut whole = own.iter().cloned().fold(file.clone(), file::File::overlay);
            whole.title.clone_from(&file.title);
            let table = compile::compile(whole, &files);
            source.table = table.map_err(|error| ConfigError(format!("{error:#}")))?.into();
        }
        Ok(self)
    }

    /// Whether the table of any CPU has this event.
    pub fn knows_event(&self, name: &str) -> bool {
        self.sources.iter().any(|source| self.table(Some(source.name)).event(name).is_some())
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
        compile::compile(self.inherit(name)?, &[])
    }

    fn inherit(&self, name: &str) -> anyhow::Result<file::File> {
        let mut lineage = Vec::from_iter(self.source(name).and_then(|own| own.layer.clone()));
        let mut next = Some(name.to_owned());
        while let Some(name) = next.take() {
            let text = self.source(&name).map(|source| source.text);
            let text = text.or((name == SYSTEM.0).then_some(SYSTEM.1));
            let text = text.ok_or_else(|| anyhow::anyhow!("no table {name:?}"))?;
            anyhow::ensure!(lineage.len() < self.sources.len(), "table {name:?} extends itself");
            let file = file::File::parse(&format!("{name}.toml"), text)?;
            next.clone_from(&file.extends);
            lineage.push(file);
        }
        Ok(lineage.into_iter().rev().fold(file::File::default(), file::File::overlay))
    }
}

#[cfg(any(test, feature = "testing"))]
impl Catalog {
    pub fn with(tables: &[(&'static str, &'static str)]) -> Self {
        Self::of(tables.iter().chain(BUILTIN).copied())
    }

    /// With one short table, for Skylake servers, as users' files are laid over every table.
    pub fn small() -> Self {
        let text = "cpu_ids = ['GenuineIntel-6-55']\ncounters = 4\n[events]\n\
                    cycles = { encoding = 'event=0x3c', fixed = 1 }\n\
                    instructions = { encoding = 'event=0xc0', fixed = 0 }\n[metrics]\n\
                    ipc = { formula = 'instructions / cycles', about = '', scope = 'job' }";
        Self::of([(GENERIC, "counters = 4"), ("skylakex", text)].into_iter())
    }

    /// With `hybrid`: Sapphire Rapids cores beside 5-wide ones that have events of their own.
    pub fn with_hybrid() -> Self {
        let hybrid = "extends = 'intel'\ncpu_ids = ['GenuineIntel-6-97']\n\
                      [hybrid]\ncpu_core = 'sapphirerapids'\ncpu_atom = 'small'";
        let small = "extends = 'intel'\n[events]\n'TOPDOWN_RETIRING.ALL'.encoding = 'event=0xc2'\n\
                     [metrics]\nretiring.formula = 'TOPDOWN_RETIRING.ALL / (5 * cycles)'";
        Self::with(&[("hybrid", hybrid), ("small", small)])
    }
}
