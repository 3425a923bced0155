//! CPU tables: the events of each model, and the metrics derived from them.
//!
//! The tables in `cpus/` are compiled in, and each is parsed when it is first needed.

mod compile;
mod declaration;
mod describe;
mod encoding;
mod file;
mod missing_pmu;
mod perfmon;
mod presentation;
mod show;
mod suggest;
mod table;
#[cfg(test)]
mod tests;
mod user_file;

use std::sync::OnceLock;

pub use declaration::{ConfigError, Declaration};
pub use describe::Wording;
pub use encoding::{Term, parse_terms};
pub use missing_pmu::MissingPmu;
pub use presentation::{Block, Line, Presentation};
pub use show::{Colour, Show, Slot, Unit, When};
pub use suggest::did_you_mean;
pub use table::{Basis, Combine, Event, LEVEL_1, LEVEL_1_REQUIRED, Metric, Scope, Table};

use self::file::File;

/// The table of an unknown CPU, on which all others build.
const GENERIC: &str = "generic";

/// The metrics that need no PMU. This table describes no CPU; the generic one extends it.
const SYSTEM: &str = include_str!("../../../../cpus/system.toml");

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
    system: Source,
    presentation: OnceLock<Presentation>,
}

struct Source {
    name: &'static str,
    text: &'static str,
    /// What Intel's files add to this table. The tables that extend it do not inherit the layer.
    layer: Option<File>,
    parsed: OnceLock<File>,
    table: OnceLock<Table>,
}

impl Source {
    fn new(name: &'static str, text: &'static str) -> Self {
        Self { name, text, layer: None, parsed: OnceLock::new(), table: OnceLock::new() }
    }

    /// Parses the text only once, although many tables may extend this one.
    fn file(&self) -> anyhow::Result<&File> {
        if let Some(file) = self.parsed.get() {
            return Ok(file);
        }
        let file = File::parse(&format!("{}.toml", self.name), self.text)?;
        Ok(self.parsed.get_or_init(|| file))
    }
}

impl Catalog {
    pub fn builtin() -> Self {
        Self::of(BUILTIN.iter().copied())
    }

    fn of(sources: impl Iterator<Item = (&'static str, &'static str)>) -> Self {
        let sources = sources.map(|(name, text)| Source::new(name, text)).collect();
        Self { sources, system: Source::new("system", SYSTEM), presentation: OnceLock::new() }
    }

    /// Lays users' files over every CPU's table at once, so that an error shows on any host.
    pub fn with_own(mut self, declarations: &[Declaration]) -> anyhow::Result<Self> {
        if declarations.is_empty() {
            return Ok(self);
        }
        let mut names = 0;
        let user_files = declarations.iter().map(|source| user_file::parse(source, &mut names));
        let user_files = user_files.collect::<Result<Vec<_>, _>>()?;
        let files = self.sources.iter().map(|source| self.inherit(source.name));
        let files = files.collect::<Result<Vec<_>, _>>()?;
        for (source, file) in self.sources.iter_mut().zip(&files) {
            let mut whole = user_files.iter().cloned().fold(file.clone(), File::overlay);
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

    /// How the outputs present the built-in metrics.
    pub fn presentation(&self) -> &Presentation {
        self.presentation.get_or_init(|| {
            let built = self.inherit_all(GENERIC).and_then(|file| Presentation::new(&file));
            built.unwrap_or_else(|error| panic!("a built-in table: {error:#}"))
        })
    }

    fn source(&self, name: &str) -> Option<&Source> {
        self.sources.iter().find(|source| source.name == name)
    }

    fn load(&self, name: &str) -> anyhow::Result<Table> {
        compile::compile(self.inherit(name)?, &[])
    }

    /// The table's file with all that it inherits, but for optional metrics that it does not define.
    fn inherit(&self, name: &str) -> anyhow::Result<File> {
        let mut file = self.inherit_all(name)?;
        file.metrics.retain(|_, metric| !metric.optional);
        Ok(file)
    }

    fn inherit_all(&self, name: &str) -> anyhow::Result<File> {
        let mut lineage =
            Vec::from_iter(self.source(name).and_then(|source| source.layer.as_ref()));
        let mut next = Some(name);
        while let Some(name) = next {
            let source = self.source(name).or((name == self.system.name).then_some(&self.system));
            let source = source.ok_or_else(|| anyhow::anyhow!("no table {name:?}"))?;
            anyhow::ensure!(lineage.len() < self.sources.len(), "table {name:?} extends itself");
            let file = source.file()?;
            next = file.extends.as_deref();
            lineage.push(file);
        }
        Ok(lineage.into_iter().rev().cloned().fold(File::default(), File::overlay))
    }
}

#[cfg(any(test, feature = "testing"))]
impl Catalog {
    pub fn with(tables: &[(&'static str, &'static str)]) -> Self {
        Self::of(tables.iter().chain(BUILTIN).copied())
    }

    /// The built-in tables, with `declarations` added to the end of `system.toml`.
    pub fn with_system_metrics(declarations: &str) -> Self {
        let system = Source::new("system", format!("{SYSTEM}\n{declarations}").leak());
        Self { system, ..Self::builtin() }
    }

    /// Only one short table, for Skylake servers. Laying a user's file over all tables is slow.
    pub fn small() -> Self {
        let text = "cpu_ids = ['GenuineIntel-6-55']\ncounters = 4\n[events]\n\
                    cycles = { encoding = 'event=0x3c', fixed = 1 }\n\
                    instructions = { encoding = 'event=0xc0', fixed = 0 }\n[metrics]\n\
                    ipc = { formula = 'instructions / cycles', about = '', scope = 'job' }";
        Self::of([(GENERIC, "counters = 4"), ("skylakex", text)].into_iter())
    }

    /// Adds the model `hybrid`: Sapphire Rapids cores beside 5-wide cores with different events.
    pub fn with_hybrid() -> Self {
        let hybrid = "extends = 'intel'\ncpu_ids = ['GenuineIntel-6-97']\n\
                      [hybrid]\ncpu_core = 'sapphirerapids'\ncpu_atom = 'small'";
        let small = "extends = 'intel'\n[events]\n'TOPDOWN_RETIRING.ALL'.encoding = 'event=0xc2'\n\
                     [metrics]\nretiring.formula = 'TOPDOWN_RETIRING.ALL / (5 * cycles)'";
        Self::with(&[("hybrid", hybrid), ("small", small)])
    }
}
