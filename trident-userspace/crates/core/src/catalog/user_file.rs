//! A user's file of metrics. It has the format of a CPU table, plus some shorthands, and is laid
//! over every CPU's table.

use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

use super::file::{Definition, File};
use super::{ConfigError, Declaration};
use crate::model::sched;

/// The most metrics, terms, constants, events and aliases in all of a user's files together.
const MAX_NAMES: usize = 4096;
const MAX_ENCODING_BYTES: usize = 512;

/// The keys that a table may have above its sections, and whose values are strings.
const HEAD_KEYS: [&str; 2] = ["title", "extends"];

/// The scheduler's times, by the names that outputs give them.
pub const TIMES: [(&str, &str); 3] = [
    ("cpu_seconds", sched::CPU_TIME),
    ("run_queue_seconds", sched::RUN_QUEUE_TIME),
    ("io_wait_seconds", sched::IO_WAIT_TIME),
];

/// Each list names one event, which a recording holds under whichever name was typed.
const SYNONYMS: [&[&str]; 7] = [
    &["cycles", "cpu-cycles"],
    &["instructions"],
    &["branches", "branch-instructions"],
    &["page-faults", "faults"],
    &[sched::SWITCHES, "cs"],
    &[sched::MIGRATIONS, "migrations"],
    &[sched::CPU_TIME, "task-clock", "cpu-clock"],
];

/// The prefixes of the events that count for the whole node: those of uncore PMUs and of devices.
const NODE_PREFIXES: [&str; 16] = [
    "unc_",
    "uncore_",
    "amd_umc",
    "amd_df",
    "amd_l3",
    "power/",
    "gpu-",
    "read-operations",
    "read-bytes",
    "write-operations",
    "write-bytes",
    "busy-time",
    "request-time",
    "ethernet-",
    "infiniband-",
    "meter-energy",
];

/// All names of one of perf's generic events, the usual one first.
pub fn synonyms(event: &str) -> Option<&'static [&'static str]> {
    SYNONYMS.into_iter().find(|names| names.iter().any(|name| name.eq_ignore_ascii_case(event)))
}

pub fn counts_for_node(event: &str) -> bool {
    let event = event.to_ascii_lowercase();
    NODE_PREFIXES.iter().any(|prefix| event.starts_with(prefix))
}

/// `names` is the running count of the names that the user's files declare.
pub fn parse(source: &Declaration, names: &mut usize) -> Result<File, ConfigError> {
    let mut document = DeTable::parse(&source.text).map_err(|error| source.config_error(&error))?;
    expand(document.get_mut());
    for section in ["metrics", "terms"] {
        let entries = document.get_ref().get(section).and_then(|all| all.get_ref().as_table());
        let has_formula = |entry: &DeValue| {
            ["formula", "not_measured"].iter().any(|key| entry.get(*key).is_some())
        };
        let mut entries = entries.into_iter().flatten();
        if let Some((name, _)) = entries.find(|(_, entry)| !has_formula(entry.get_ref())) {
            let origin = source.origin(Some(name.span()));
            return Err(ConfigError(format!("{origin}: {} needs a `formula`", name.get_ref())));
        }
    }
    let file = File::deserialize(Deserializer::from(document));
    let mut file = file.map_err(|error| source.config_error(&error))?.located(source);
    *names += file.metrics.len() + file.terms.len() + file.constants.len();
    *names += file.events.values().map(|event| 1 + event.aliases.len()).sum::<usize>();
    if *names > MAX_NAMES {
        let limit = format!("the limit is {MAX_NAMES} metrics, terms, constants and events");
        return Err(ConfigError(format!("{}: {limit} in all files", source.name)));
    }
    // An event that `-e` would accept needs no entry in the table. Its name becomes a term whose
    // formula is that event in quotes.
    for (name, event) in std::mem::take(&mut file.events) {
        let encoding = event.encoding.get_ref().trim();
        if encoding.len() + event.pmu.as_ref().map_or(0, String::len) > MAX_ENCODING_BYTES {
            let limit = format!("an event is longer than {MAX_ENCODING_BYTES} bytes");
            return Err(ConfigError(format!("{}: {limit}", event.origin)));
        }
        let spelling = match &event.pmu {
            _ if encoding.contains('/') => encoding.to_owned(),
            Some(pmu) if pmu != "cpu" && !file.uncore.contains_key(pmu) => {
                format!("{pmu}/{encoding}/")
            }
            _ if !encoding.contains('=') => encoding.to_owned(),
            _ => {
                let pmu = event.pmu.filter(|pmu| pmu != "cpu");
                file.events.insert(name, super::file::EventEntry { pmu, ..event });
                continue;
            }
        };
        let formula = Some(Spanned::new(0..0, format!("'{spelling}'")));
        let term = Definition { formula, origin: event.origin, ..Definition::default() };
        file.terms.extend(event.aliases.into_iter().chain([name]).map(|name| (name, term.clone())));
    }
    for entry in file.terms.values_mut().chain(file.metrics.values_mut()) {
        if entry.show.is_some() || entry.optional {
            let limit = "`show` and `optional` are only for the built-in tables";
            return Err(ConfigError(format!("{}: {limit}", entry.origin)));
        }
        entry.from_user = true;
    }
    if file.metrics.is_empty()
        && file.terms.is_empty()
        && file.events.is_empty()
        && file.constants.is_empty()
    {
        let example = r#"faults_per_second = "'page-faults' / seconds""#;
        return Err(ConfigError(format!(
            "{} declares nothing; write a line such as {example}",
            source.name
        )));
    }
    Ok(file)
}

/// Expands the shorthand `name = "text"`. Above the first section, it declares a metric.
fn expand(document: &mut DeTable) {
    let mut top_level = DeTable::new();
    for (key, value) in std::mem::take(document) {
        let is_metric = value.get_ref().is_str() && !HEAD_KEYS.contains(&key.get_ref().as_ref());
        if is_metric { &mut top_level } else { &mut *document }.insert(key, value);
    }
    let empty = || Spanned::new(0..0, DeValue::Table(DeTable::new()));
    for (section, key) in [("metrics", "formula"), ("terms", "formula"), ("events", "encoding")] {
        let entries = document.entry(Spanned::new(0..0, section.into())).or_insert_with(empty);
        let DeValue::Table(entries) = entries.get_mut() else { continue };
        let mut all = std::mem::take(&mut top_level);
        all.extend(std::mem::take(entries));
        for (name, mut value) in all {
            if value.get_ref().is_str() {
                let span = value.span();
                let entry = [(Spanned::new(span.clone(), key.into()), value)].into_iter().collect();
                value = Spanned::new(span, DeValue::Table(entry));
            }
            entries.insert(name, value);
        }
    }
}
