//! The Intel tables against Intel's own files.

mod encodings;
mod expression;
mod formulas;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::reference;
use crate::catalog::{Catalog, Table};

/// Each table, with Intel's folder for it and the files there: events, then `|` and any metrics.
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

/// The tables and folders of the CPUs for which the reference data has only rows in the map file.
const WITHOUT_FILES: [(&str, &str); 5] = [
    ("rocketlake", "RKL"),
    ("meteorlake", "MTL"),
    ("lunarlake", "LNL"),
    ("arrowlake", "ARL"),
    ("clearwaterforest", "CWF"),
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
    let folders = MODELS.into_iter().map(|(model, folder, _)| (model, folder));
    let folders: BTreeMap<_, _> = folders.chain(WITHOUT_FILES).collect();
    assert!(map.lines().count() > MODELS.len());
    for row in map.lines().skip(1).map(|line| line.split(',').collect::<Vec<_>>()) {
        let folder = row[2].split('/').nth(1).unwrap();
        let (stem, steppings) = row[0].split_once("-[").unwrap_or((row[0], "1"));
        for stepping in steppings.trim_end_matches(']').chars() {
            let found = catalog.identify(&format!("{stem}-{stepping}"));
            let found = found.map(|model| folders[model]);
            let expected = folders.values().any(|known| *known == folder).then_some(folder);
            assert_eq!(found, expected, "{stem}-{stepping}");
        }
    }
}

#[test]
fn each_kind_of_core_in_intels_map_file_has_a_table_with_the_same_metrics() {
    let Some(map) = reference("vendor/intel/mapfile.csv") else { return };
    let catalog = Catalog::builtin();
    let mut compared = 0;
    for row in map.lines().map(|line| line.split(',').collect::<Vec<_>>()) {
        let (Some(model), "hybridcore") = (catalog.identify(row[0]), row[3]) else { continue };
        let pmu = match row[6] {
            "Atom" => "cpu_atom",
            "LowPower_Atom" => "cpu_lowpower",
            _ => continue,
        };
        let [large, small] = ["cpu_core", pmu].map(|pmu| catalog.core_table(Some(model), pmu));
        let names = |table: &Table| -> BTreeSet<_> {
            table.metrics.iter().map(|metric| metric.name.clone()).collect()
        };
        assert_eq!(names(large), names(small), "{model} {pmu}");
        // From Intel's sheet of the E-cores' metrics.
        let widths = [("gracemont", 5.0), ("crestmont", 6.0), ("skymont", 8.0)];
        let (_, width) = widths.into_iter().find(|(core, _)| row[2].contains(core)).unwrap();
        assert_eq!(small.constants.get("width"), Some(&width), "{model} {pmu}");
        compared += 1;
    }
    assert!(compared >= 12, "{compared}");
}
