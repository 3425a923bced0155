//! The Intel tables against Intel's own files.

mod encodings;
mod expression;
mod formulas;

use serde_json::Value;

use super::reference;
use crate::catalog::Catalog;

/// A table, Intel's folder for it, and its files there: events, then `|` and any metrics.
const MODELS: [(&str, &str, &str); 14] = [
    ("haswellx", "HSX", "core uncore|metrics"),
    ("broadwellx", "BDX", "core uncore|metrics"),
    ("skylake", "SKL", "core|metrics"),
    ("skylakex", "SKX", "core uncore uncore_experimental|metrics"),
    ("cascadelakex", "CLX", "core uncore uncore_experimental|metrics"),
    ("icelake", "ICL", "core|metrics"),
    ("tigerlake", "TGL", "core|metrics"),
    ("icelakex", "ICX", "core uncore uncore_experimental|metrics"),
    ("alderlake", "ADL", "goldencove_core|metrics_goldencove_core"),
    ("alderlaken", "ADL", "gracemont_core|"),
    ("sapphirerapids", "SPR", "core uncore uncore_experimental|metrics"),
    ("emeraldrapids", "EMR", "core uncore uncore_experimental|metrics"),
    ("graniterapids", "GNR", "core uncore uncore_experimental|metrics"),
    ("sierraforest", "SRF", "core uncore uncore_experimental|metrics"),
];

/// The model's `Events` or `Metrics`.
fn published(model: &str, section: &str) -> Option<Vec<Value>> {
    let (_, folder, files) = MODELS.into_iter().find(|row| row.0 == model).unwrap();
    let (events, metrics) = files.split_once('|').unwrap();
    let stem = model.replace("alderlaken", "alderlake");
    let mut entries = Vec::new();
    for part in if section == "Events" { events } else { metrics }.split_whitespace() {
        let path = format!("vendor/intel/{folder}/{}/{stem}_{part}.json", section.to_lowercase());
        let mut file: Value = serde_json::from_str(&reference(&path)?).unwrap();
        entries.append(file[section].as_array_mut().unwrap());
    }
    Some(entries)
}

#[test]
fn each_cpu_of_intels_map_file_gets_the_table_of_its_folder_or_none() {
    let Some(map) = reference("vendor/intel/mapfile.csv") else { return };
    let catalog = Catalog::builtin();
    for row in map.lines().skip(1).map(|line| line.split(',').collect::<Vec<_>>()) {
        let folder = row[2].split('/').nth(1).unwrap();
        let (stem, steppings) = row[0].split_once("-[").unwrap_or((row[0], "1"));
        for stepping in steppings.trim_end_matches(']').chars() {
            let found = catalog.identify(&format!("{stem}-{stepping}"));
            let found = MODELS.iter().find(|model| Some(model.0) == found).map(|model| model.1);
            let expected = MODELS.iter().any(|model| model.1 == folder).then_some(folder);
            assert_eq!(found, expected, "{stem}-{stepping}");
        }
    }
}

#[test]
fn the_two_kinds_of_core_have_the_same_metrics() {
    let catalog = Catalog::builtin();
    let names = |pmu| {
        let metrics = &catalog.core_table(Some("alderlake"), pmu).metrics;
        metrics.iter().map(|metric| &*metric.name).collect::<std::collections::BTreeSet<_>>()
    };
    assert_eq!(names("cpu_core"), names("cpu_atom"));
}
