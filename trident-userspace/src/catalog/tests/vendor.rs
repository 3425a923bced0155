//! The tables' encodings and counter constraints, against the vendors' own files.

use std::collections::BTreeMap;

use serde_json::Value;

use super::reference;
use crate::catalog::{Catalog, Event, Table};

/// A vendor's keys, and the kernel's terms for them.
const FIELDS: [(&str, &str); 11] = [
    ("EventCode", "event"),
    ("code", "event"),
    ("UMask", "umask"),
    ("UMaskExt", "umask_ext"),
    ("CounterMask", "cmask"),
    ("Invert", "inv"),
    ("EdgeDetect", "edge"),
    ("AnyThread", "any"),
    ("PortMask", "ch_mask"),
    ("FCMask", "fc_mask"),
    ("RdWrMask", "rdwrmask"),
];

/// By name.
fn definitions(files: impl IntoIterator<Item = String>) -> Option<BTreeMap<String, Value>> {
    let mut events = BTreeMap::new();
    for file in files {
        let json: Value =
            serde_json::from_str(&reference(&format!("vendor/{file}.json"))?).unwrap();
        events.extend(json["events"].as_object().cloned().unwrap_or_default());
        for event in json.get("Events").unwrap_or(&json).as_array().into_iter().flatten() {
            events.extend(event["EventName"].as_str().map(|name| (name.to_owned(), event.clone())));
        }
    }
    Some(events)
}

fn encoding(definition: &Value) -> BTreeMap<&str, u64> {
    let number = |text: &str| match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).unwrap(),
        None => text.parse().unwrap(),
    };
    let fields = FIELDS.iter().filter_map(|(key, term)| Some((*term, definition[key].as_str()?)));
    fields.map(|(term, text)| (term, number(text))).filter(|(_, value)| *value != 0).collect()
}

fn check(model: &str, files: impl IntoIterator<Item = String>) {
    let Some(vendor) = definitions(files) else { return };
    let catalog = Catalog::builtin();
    let table = catalog.table(Some(model));
    for event in &table.events {
        let terms = event.terms.iter().map(|term| (term.name.as_str(), term.value.unwrap()));
        let ours: BTreeMap<_, _> = terms.filter(|(_, value)| *value != 0).collect();
        let mut compared = 0;
        let names = event.aliases.iter().chain([&event.name]);
        for definition in names.filter_map(|name| vendor.get(name)) {
            let counter = definition["Counter"].as_str().unwrap_or_default();
            if let Some(fixed) = counter.strip_prefix("Fixed counter ") {
                assert_eq!(event.fixed, fixed.parse().ok(), "{}", event.name);
                // It goes by the code of its twin on the general counters, which is an alias too.
                if event.counters != 0 {
                    continue;
                }
            } else if !counter.is_empty() {
                check_counters(table, event, definition);
            }
            assert_eq!(ours, encoding(definition), "{}", event.name);
            check_unit(event, definition);
            compared += 1;
        }
        assert!(compared > 0, "the vendor has no {}", event.name);
    }
}

fn check_counters(table: &Table, event: &Event, definition: &Value) {
    for (key, smt) in [("Counter", true), ("CounterHTOff", false)] {
        let Some(list) = definition[key].as_str() else { continue };
        let theirs: u32 = list.split(',').map(|n| 1 << n.parse::<u32>().unwrap()).sum();
        let all = event.pmu.as_ref().map_or(table.counters(smt), |pmu| table.uncore[pmu].counters);
        assert_eq!(event.counters & ((1 << all) - 1), theirs, "{key} of {}", event.name);
    }
}

fn check_unit(event: &Event, definition: &Value) {
    let pmu = definition["Unit"].as_str().map(|unit| match unit {
        "UMCPMC" => "amd_umc".to_owned(),
        "DFPMC" => "amd_df".to_owned(),
        intel => format!("uncore_{}", intel.to_lowercase()),
    });
    assert_eq!(event.pmu, pmu, "{}", event.name);
}

#[test]
fn amdzen4_has_amds_encodings() {
    let files = ["core", "branch", "other", "memory", "memory-controller", "data-fabric"];
    check("amdzen4", files.map(|file| format!("amd/amdzen4/{file}")));
}

#[test]
fn neoverse_n2_has_arms_encodings() {
    check("neoverse-n2", ["arm/neoverse-n2".to_owned()]);
}
