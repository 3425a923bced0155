//! `mapfile.csv`: which files describe which processor.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
use serde::Deserialize;
use serde::de::DeserializeOwned;

/// Ten times the largest file that Intel publishes.
const MAX_BYTES: u64 = 64 << 20;

/// The PMU of each role in the map, the main one first.
const ROLES: [(&str, &str); 4] =
    [("", "cpu"), ("Core", "cpu_core"), ("Atom", "cpu_atom"), ("LowPower_Atom", "cpu_lowpower")];

pub struct Processor {
    /// Shell patterns.
    pub cpu_ids: Vec<String>,
    /// Never empty.
    pub cores: Vec<Core>,
}

#[derive(PartialEq)]
pub struct Core {
    pub pmu: &'static str,
    pub events: PathBuf,
    pub metrics: Option<PathBuf>,
}

#[derive(Deserialize)]
struct Row {
    #[serde(rename = "Family-model")]
    cpu_id: String,
    #[serde(rename = "Filename")]
    file: String,
    #[serde(rename = "EventType")]
    kind: String,
    #[serde(rename = "Core Role Name", default)]
    role: String,
}

/// The processors whose event files are in `folder`. Some files that the map names may be missing.
pub fn read(folder: &Path) -> Result<Vec<Processor>> {
    const REMEDY: &str = "give the top folder of a copy of https://github.com/intel/perfmon";
    let mut reader = csv::ReaderBuilder::new();
    let reader = reader.flexible(true).trim(csv::Trim::All).from_path(folder.join("mapfile.csv"));
    let rows = reader.and_then(|reader| reader.into_deserialize().collect::<Result<Vec<Row>, _>>());
    let rows =
        rows.map_err(|cause| anyhow::anyhow!("cannot read mapfile.csv: {cause}; {REMEDY}"))?;
    let mut by_id: IndexMap<&str, Vec<&Row>> = IndexMap::new();
    for row in &rows {
        by_id.entry(&row.cpu_id).or_default().push(row);
    }
    let mut processors: Vec<Processor> = Vec::new();
    for (cpu_id, rows) in by_id {
        let file = |role: &str, kinds: &[&str]| {
            let row = rows.iter().find(|row| row.role == role && kinds.contains(&&*row.kind))?;
            Some(folder.join(row.file.trim_start_matches('/')))
        };
        let core = |(role, pmu)| {
            let events = file(role, &["core", "hybridcore"]).filter(|path| path.exists())?;
            Some(Core { pmu, events, metrics: file(role, &["metrics"]) })
        };
        let cores: Vec<_> = ROLES.into_iter().filter_map(core).collect();
        match processors.iter_mut().find(|processor| processor.cores == cores) {
            Some(same) => same.cpu_ids.push(cpu_id.to_owned()),
            None if cores.is_empty() => {}
            None => processors.push(Processor { cpu_ids: vec![cpu_id.to_owned()], cores }),
        }
    }
    ensure!(!processors.is_empty(), "no file that mapfile.csv names is there; {REMEDY}");
    Ok(processors)
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let read = || {
        ensure!(fs::metadata(path)?.len() <= MAX_BYTES, "it is larger than 64 MiB");
        let text = fs::read_to_string(path)?;
        Ok(serde_json::from_str(text.trim_start_matches('\u{feff}'))?)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}
