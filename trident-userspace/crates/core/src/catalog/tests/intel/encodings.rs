//! Encodings and counter constraints.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{MODELS, published};
use crate::catalog::{Catalog, Event, Table};

/// Intel's keys, and the kernel's terms for them.
const FIELDS: [(&str, &str); 10] = [
    ("EventCode", "event"),
    ("UMask", "umask"),
    ("UMaskExt", "umask_ext"),
    ("CounterMask", "cmask"),
    ("Invert", "inv"),
    ("EdgeDetect", "edge"),
    ("AnyThread", "any"),
    ("MSRValue", "config1"),
    ("PortMask", "ch_mask"),
    ("FCMask", "fc_mask"),
];

/// Intel's formulas select PCIe requests by these filters, as `opc` and `tid`.
const FILTERED: [(&str, &[(&str, u64)]); 3] = [
    ("IO_PCIRDCUR", &[("filter_opc", 0x19e)]),
    ("IO_ITOM", &[("filter_opc", 0x1c8), ("filter_tid", 0x3e), ("tid_en", 1)]),
    ("IO_RFO", &[("filter_opc", 0x180), ("filter_tid", 0x3e), ("tid_en", 1)]),
];

/// Events that are compared with their parts, even where Intel names them: its files for Skylake-SP
/// and Cascade Lake give `8_FLOPS` the unit mask of `4_FLOPS`.
const SUMS: [&str; 4] = [".SCALAR", ".4_FLOPS", ".8_FLOPS", ".ALL_PARTS"];

type Terms<'a> = BTreeMap<&'a str, u64>;

fn encoding(definition: &Value) -> Terms<'static> {
    let number = |text: &str| match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).unwrap(),
        None => text.parse().unwrap(),
    };
    let fields = FIELDS.iter().filter_map(|(key, term)| Some((*term, definition[key].as_str()?)));
    let mut terms: Terms = fields.map(|(term, text)| (term, number(text))).collect();
    terms.retain(|_, value| *value != 0);
    // Newer files repeat a PCIe stack's two masks in `UMaskExt`, from the register's bits 36 and 48.
    if let (Some(ports), Some(classes)) = (terms.get("ch_mask"), terms.get("fc_mask")) {
        let repeated = ports << 4 | classes << 16;
        terms.retain(|term, value| (*term, *value) != ("umask_ext", repeated));
    }
    terms
}

/// For a sum, or an event that Intel does not name: the events of Intel's that it combines, and the
/// terms that it adds.
fn composition(name: &str, intel: &BTreeMap<&str, &Value>) -> (Vec<String>, Terms<'static>) {
    let (stem, end) = name.rsplit_once('.').unwrap_or_else(|| panic!("Intel has no {name}"));
    let all = |ends: &str| ends.split(' ').map(|end| format!("{stem}.{end}")).collect();
    if let Some((event, threshold)) = name.split_once("_CMASK") {
        return (vec![event.to_owned()], [("cmask", threshold.parse().unwrap())].into());
    }
    match (stem, end) {
        // Architectural, so every model has it, though not every file lists it.
        ("LONGEST_LAT_CACHE", "REFERENCE") => (all("MISS"), [("umask", 0x4f)].into()),
        ("FP_ARITH_INST_RETIRED", "8_FLOPS" | "256B_SINGLE_512B_DOUBLE") => {
            (all("256B_PACKED_SINGLE 512B_PACKED_DOUBLE"), Terms::new())
        }
        ("FP_ARITH_INST_RETIRED", "4_FLOPS") => {
            (all("128B_PACKED_SINGLE 256B_PACKED_DOUBLE"), Terms::new())
        }
        ("FP_ARITH_INST_RETIRED", "SCALAR") => (all("SCALAR_SINGLE SCALAR_DOUBLE"), Terms::new()),
        ("UNC_M_ACT_COUNT", "ALL") => (all("RD WR BYP"), Terms::new()),
        ("UNC_M_PRE_COUNT", "PAGE_MISS") => (all("RD WR UFILL"), Terms::new()),
        (_, "ALL_PARTS") => {
            let parts = intel.keys().filter(|name| name.starts_with(&format!("{stem}.PART")));
            (parts.map(|&part| part.to_owned()).collect(), Terms::new())
        }
        ("UNC_C_TOR_INSERTS", _) => {
            let (_, filters) = FILTERED.iter().find(|(name, _)| *name == end).unwrap();
            (all("OPCODE"), filters.iter().copied().collect())
        }
        _ => panic!("Intel has no {name}"),
    }
}

fn check_place(table: &Table, event: &Event, definition: &Value) {
    let unit = definition["Unit"].as_str().map(|unit| unit.to_lowercase().replace("cbo", "cbox"));
    assert_eq!(event.pmu, unit.map(|unit| format!("uncore_{unit}")), "{}", event.name);
    for (key, smt) in [("Counter", true), ("CounterHTOff", false)] {
        let Some(list) = definition[key].as_str() else { continue };
        if let Some(fixed) = list.strip_prefix("Fixed counter ") {
            assert_eq!(event.fixed, fixed.parse().ok(), "{}", event.name);
            continue;
        }
        let theirs: u32 = list.split(',').map(|n| 1 << n.parse::<u32>().unwrap()).sum();
        // Events that share a box's one filter are restricted to one counter, so they take turns.
        let theirs = if event.name.starts_with("UNC_C_TOR") { theirs & 1 } else { theirs };
        let all = event.pmu.as_ref().map_or(table.counters(smt), |pmu| table.uncore[pmu].counters);
        assert_eq!(event.counters & ((1 << all) - 1), theirs, "{key} of {}", event.name);
    }
}

fn check(table: &Table, event: &Event, intel: &BTreeMap<&str, &Value>) {
    let terms = event.terms.iter().map(|term| (term.name.as_str(), term.value.unwrap()));
    let ours: Terms = terms.filter(|(_, value)| *value != 0).collect();
    // The code of an uncore's fixed counter is the kernel's (`UNCORE_FIXED_EVENT`), not Intel's.
    if event.pmu.is_some() && event.fixed.is_some() {
        assert!(["UNC_M_CLOCKTICKS_F", "UNC_M_HCLOCKTICKS"].contains(&&*event.name));
        assert!(intel.get(&*event.name).is_none_or(|event| event["Counter"] == "FIXED"));
        return assert_eq!((ours, event.counters), ([("event", 0xff)].into(), 0));
    }
    let spellings = event.aliases.iter().chain([&event.name]);
    let named: Vec<_> = spellings.filter_map(|name| intel.get(name.as_str())).collect();
    if named.is_empty() || SUMS.iter().any(|end| event.name.ends_with(end)) {
        let (parts, mut theirs) = composition(&event.name, intel);
        for part in parts.iter().map(|part| intel[part.as_str()]) {
            check_place(table, event, part);
            for (term, value) in encoding(part) {
                *theirs.entry(term).or_default() |= value;
            }
        }
        return assert_eq!(ours, theirs, "{}", event.name);
    }
    let mut compared = false;
    for definition in named {
        check_place(table, event, definition);
        // An event with a fixed counter uses the code of the same event on a general counter.
        if event.counters == 0 || !definition["Counter"].as_str().unwrap().starts_with("Fixed") {
            assert_eq!(ours, encoding(definition), "{}", event.name);
            compared = true;
        }
    }
    assert!(compared, "{}", event.name);
}

#[test]
fn every_event_has_intels_encoding_and_counters() {
    let catalog = Catalog::builtin();
    for (model, ..) in MODELS {
        let Some(events) = published(model, "Events") else { return };
        let intel = events.iter().map(|e| (e["EventName"].as_str().unwrap(), e)).collect();
        let table = catalog.table(Some(model));
        println!("{model}");
        assert!(table.events.len() > 20);
        table.events.iter().for_each(|event| check(table, event, &intel));
    }
}
