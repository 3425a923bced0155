//! The PMUs that the kernel describes in sysfs, and the encoding of events for them.
//!
//! A server has hundreds, so their files are read only when an event needs them.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use trident_core::catalog::{Term, did_you_mean, parse_terms};

use super::sysfs::entries;
use super::topology::read_cpu_list;

/// `PERF_TYPE_SOFTWARE`.
pub const SOFTWARE_TYPE: u32 = 1;

const CONFIGS: [&str; 3] = ["config", "config1", "config2"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pmu {
    pub name: String,
    pub kind: PmuKind,
    path: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PmuKind {
    Core,
    /// Counts for a socket or a part of one, and is opened on the CPUs of its `cpumask`.
    Uncore,
    /// Counts on a CPU without taking a hardware counter, as `software` and `msr` do.
    Free,
}

/// An event that the kernel names in a PMU's `events` folder.
#[derive(Clone, Debug, PartialEq)]
pub struct Alias {
    pub terms: Vec<Term>,
    pub scale: f64,
    /// The event reads as a level, such as a temperature, so its differences mean nothing.
    pub snapshot: bool,
}

impl Pmu {
    /// Lists the PMUs, sorted by name and instance.
    pub fn discover(sysfs: &Path) -> anyhow::Result<Vec<Self>> {
        let root = sysfs.join("bus/event_source/devices");
        let entries = fs::read_dir(&root).with_context(|| {
            format!("cannot list the kernel's event sources in {}", root.display())
        })?;
        let mut pmus = Vec::new();
        for entry in entries {
            let entry = entry?;
            let (name, path) = (entry.file_name().to_string_lossy().into_owned(), entry.path());
            let kind = if name == "cpu" || path.join("cpus").exists() {
                PmuKind::Core
            } else if path.join("cpumask").exists() {
                PmuKind::Uncore
            } else {
                PmuKind::Free
            };
            pmus.push(Self { name, kind, path });
        }
        pmus.sort_by(|a, b| a.split_name().cmp(&b.split_name()));
        Ok(pmus)
    }

    fn split_name(&self) -> (&str, Option<u32>) {
        let numbered = self.name.rsplit_once('_').and_then(|(a, b)| Some((a, b.parse().ok()?)));
        numbered.map_or((&self.name, None), |(family, instance)| (family, Some(instance)))
    }

    /// The name without its instance number. `uncore_imc_free_running_0` is not an `uncore_imc`.
    pub fn family(&self) -> &str {
        self.split_name().0
    }

    pub fn instance(&self) -> u32 {
        self.split_name().1.unwrap_or(0)
    }

    /// Whether a user means this PMU by `name`. As for perf, `uncore_` may be left out.
    pub fn is_named(&self, name: &str) -> bool {
        let same = |known: &str| {
            known.eq_ignore_ascii_case(name)
                || known
                    .strip_prefix("uncore_")
                    .is_some_and(|known| known.eq_ignore_ascii_case(name))
        };
        same(&self.name) || same(self.family()) || (name == "cpu" && self.kind == PmuKind::Core)
    }

    pub fn perf_type(&self) -> anyhow::Result<u32> {
        let path = self.path.join("type");
        let read = || anyhow::Ok(fs::read_to_string(&path)?.trim().parse()?);
        read().with_context(|| format!("cannot read the PMU's type from {}", path.display()))
    }

    /// The CPUs on which to open the PMU's events; `None` for all.
    pub fn cpus(&self) -> anyhow::Result<Option<Vec<u32>>> {
        let path = self.path.join(if self.kind == PmuKind::Uncore { "cpumask" } else { "cpus" });
        path.exists().then(|| read_cpu_list(&path)).transpose()
    }

    pub fn alias_names(&self) -> Vec<String> {
        self.list("events").into_iter().filter(|name| !name.contains('.')).collect()
    }

    /// Looks up an event by its name, in any letter case.
    pub fn alias(&self, name: &str) -> anyhow::Result<Option<Alias>> {
        let mut names = self.alias_names().into_iter();
        let Some(name) = names.find(|known| known.eq_ignore_ascii_case(name)) else {
            return Ok(None);
        };
        let read = |suffix| fs::read_to_string(self.path.join(format!("events/{name}{suffix}")));
        let parse = || {
            anyhow::Ok(Alias {
                // `term=?` is left for the user to give.
                terms: parse_terms(&read("")?.replace("=?", "=0")).map_err(anyhow::Error::msg)?,
                scale: read(".scale").map_or(Ok(1.0), |scale| scale.trim().parse())?,
                snapshot: read(".snapshot").is_ok(),
            })
        };
        parse().map(Some).with_context(|| format!("cannot read event {name} of {}", self.name))
    }

    /// Gives `config`, `config1` and `config2`. A later term replaces an earlier one of its name.
    pub fn encode(&self, terms: &[Term]) -> anyhow::Result<[u64; 3]> {
        let mut config = [0; 3];
        for term in terms {
            let (word, mask) = self.field(&term.name.to_ascii_lowercase())?;
            let value = term.value.unwrap_or(1);
            let bits = deposit(value, mask).ok_or_else(|| {
                anyhow!("{value:#x} does not fit the {} bits of {}", mask.count_ones(), term.name)
            })?;
            config[word] = config[word] & !mask | bits;
        }
        Ok(config)
    }

    /// The config word that a term lies in, and its bits there.
    fn field(&self, name: &str) -> anyhow::Result<(usize, u64)> {
        if let Some(word) = CONFIGS.iter().position(|config| *config == name) {
            return Ok((word, u64::MAX));
        }
        let path = self.path.join("format").join(name);
        let Ok(format) = fs::read_to_string(&path) else {
            let terms = self.list("format");
            let mut help = did_you_mean(name, terms.iter().chain(&self.alias_names()));
            if help.is_empty() && !terms.is_empty() {
                help = format!("; its terms are {}", terms.join(", "));
            }
            bail!("PMU {} has no term or event {name:?}{help}", self.name);
        };
        parse_format(&format).with_context(|| format!("cannot use the format {}", path.display()))
    }

    fn list(&self, folder: &str) -> Vec<String> {
        entries(&self.path.join(folder)).into_iter().map(|(name, _)| name).collect()
    }
}

/// Parses a format such as `config:0-7,32-35`.
fn parse_format(text: &str) -> anyhow::Result<(usize, u64)> {
    let (word, ranges) = text.trim().split_once(':').context("it names no bits")?;
    let word = CONFIGS.iter().position(|config| *config == word);
    let mut mask = 0;
    for range in ranges.split(',') {
        let (low, high) = range.split_once('-').unwrap_or((range, range));
        let (low, high): (u32, u32) = (low.parse()?, high.parse()?);
        ensure!(low <= high && high < 64, "{range:?} is not a range of bits");
        mask |= (u64::MAX >> (63 - high)) & (u64::MAX << low);
    }
    Ok((word.context("only config, config1 and config2 can be set")?, mask))
}

/// Spreads `value` over the set bits of `mask`, lowest first, if it fits.
fn deposit(mut value: u64, mask: u64) -> Option<u64> {
    let mut bits = 0;
    for position in (0..64).filter(|position| mask >> position & 1 == 1) {
        bits |= (value & 1) << position;
        value >>= 1;
    }
    (value == 0).then_some(bits)
}
