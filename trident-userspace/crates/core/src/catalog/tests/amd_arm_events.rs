//! AMD's and Arm's encodings, against the vendors' own files.

use std::collections::BTreeMap;

use serde_json::Value;

use super::reference;
use crate::catalog::{Catalog, Event};

type Terms = BTreeMap<String, u64>;

/// Every entry of AMD's files for a model, by the name of its event or metric.
pub(super) fn amd(model: &str) -> Option<BTreeMap<String, Value>> {
    reference("vendor/amd/mapfile.csv")?;
    let pattern = format!("{}/vendor/amd/{model}/*.json", std::env::var("TRIDENT_REFERENCE").ok()?);
    let entries = glob::glob(&pattern).unwrap().flat_map(|path| {
        let text = std::fs::read_to_string(path.unwrap()).unwrap();
        serde_json::from_str::<Vec<Value>>(&text).unwrap()
    });
    let named = |entry: Value| {
        Some((entry["EventName"].as_str().or(entry["MetricName"].as_str())?.to_owned(), entry))
    };
    Some(entries.filter_map(named).collect())
}

pub(super) fn arm(file: &str) -> Option<Value> {
    Some(serde_json::from_str(&reference(&format!("vendor/arm/{file}.json"))?).unwrap())
}

fn theirs(entry: &Value) -> Terms {
    let keys =
        [("EventCode", "event"), ("code", "event"), ("UMask", "umask"), ("RdWrMask", "rdwrmask")];
    let term = |(key, term): (&str, &str)| {
        let digits = entry[key].as_str()?.trim_start_matches("0x");
        Some((term.to_owned(), u64::from_str_radix(digits, 16).unwrap()))
    };
    keys.into_iter().filter_map(term).collect()
}

fn ours(event: &Event) -> Terms {
    event.terms.iter().map(|term| (term.name.clone(), term.value.unwrap())).collect()
}

fn listed<'a>(event: &Event, find: impl Fn(&str) -> Option<&'a Value>) -> Option<&'a Value> {
    event.aliases.iter().chain([&event.name]).find_map(|name| find(name))
}

/// The encoding of an event that AMD does not list, put together from the events that it lists.
fn composed(event: &Event, vendor: &BTreeMap<String, Value>) -> Terms {
    let with = |mut terms: Terms, term: &str, value| {
        terms.insert(term.to_owned(), value);
        terms
    };
    let union = |parts: Vec<Terms>| {
        assert!(parts.len() > 1 && parts.iter().all(|part| part["event"] == parts[0]["event"]));
        with(parts[0].clone(), "umask", parts.iter().fold(0, |mask, part| mask | part["umask"]))
    };
    let name = &event.name;
    if let Some(prefix) = name.strip_suffix("any") {
        let parts = vendor.iter().filter(|(listed, _)| listed.starts_with(prefix));
        let terms = union(parts.map(|(_, entry)| theirs(entry)).collect());
        if prefix.contains("token_stalls") { with(terms, "cmask", 1) } else { terms }
    } else if let Some((base, cmask)) = event.aliases.last().and_then(|a| a.split_once(",cmask=")) {
        with(theirs(&vendor[base]), "cmask", cmask.parse().unwrap())
    } else if let Some(rest) =
        name.strip_prefix("local_or_remote_").filter(|_| name.contains("iom"))
    {
        union(["local", "remote"].map(|side| theirs(&vendor[&format!("{side}_{rest}")])).into())
    } else {
        // The reference has no fabric events of Zen 5. They extend Zen 4's from four PCIe
        // stacks to eight.
        let rest = name.strip_prefix("local_or_remote_socket_upstream_").expect(name);
        let (direction, stack) = rest.split_once("_data_beats_io_").expect(name);
        let zen4 = amd("amdzen4").unwrap();
        let part =
            |side, n| theirs(&zen4[&format!("{side}_socket_upstream_{direction}_beats_iom{n}")]);
        let [first, second] = [0, 1].map(|n| part("local", n)["event"]);
        let code = first + (second - first) * stack.parse::<u64>().unwrap();
        with(union(vec![part("local", 0), part("remote", 0)]), "event", code)
    }
}

#[test]
fn every_zen_has_amds_encodings() {
    let catalog = Catalog::builtin();
    for model in ["amdzen2", "amdzen3", "amdzen4", "amdzen5"] {
        let Some(vendor) = amd(model) else { return };
        for event in &catalog.table(Some(model)).events {
            let Some(entry) = listed(event, |name| vendor.get(name)) else {
                assert_eq!(ours(event), composed(event, &vendor), "{model}: {}", event.name);
                continue;
            };
            assert_eq!(ours(event), theirs(entry), "{model}: {}", event.name);
            let unit = entry["Unit"].as_str().map(|unit| unit.replace("PMC", "").to_lowercase());
            assert_eq!(event.pmu, unit.map(|unit| format!("amd_{unit}")), "{}", event.name);
        }
    }
}

#[test]
fn every_neoverse_has_arms_encodings_and_part_number() {
    let catalog = Catalog::builtin();
    for model in ["n1", "n2", "n3", "v1", "v2", "v3"].map(|core| format!("neoverse-{core}")) {
        let model = model.as_str();
        let Some(vendor) = arm(model) else { return };
        for event in &catalog.table(Some(model)).events {
            let entry = listed(event, |name| vendor["events"].get(name)).expect(&event.name);
            assert_eq!(ours(event), theirs(entry), "{model}: {}", event.name);
        }
        let part = vendor["product_configuration"]["part_num"].as_str().unwrap();
        assert_eq!(catalog.identify(&format!("0x00000000411f{}2", &part[2..])), Some(model));
    }
}

#[test]
fn each_zen_is_told_from_its_neighbours() {
    let catalog = Catalog::builtin();
    for (product, cpu_id, model) in [
        ("Naples", "23-1-2", None),
        ("Picasso", "23-18-1", None),
        ("Rome", "23-31-0", Some("amdzen2")),
        ("Milan", "25-1-1", Some("amdzen3")),
        ("Vermeer", "25-21-0", Some("amdzen3")),
        ("Trento", "25-30-1", Some("amdzen3")),
        ("Rembrandt", "25-44-1", Some("amdzen3")),
        ("Genoa", "25-11-1", Some("amdzen4")),
        ("MI300A", "25-90-1", Some("amdzen4")),
        ("Bergamo", "25-A0-2", Some("amdzen4")),
        ("Cezanne", "25-50-0", Some("amdzen3")),
        ("Raphael", "25-61-2", Some("amdzen4")),
        ("Turin", "26-2-1", Some("amdzen5")),
        ("Turin Dense", "26-11-0", Some("amdzen5")),
        ("Granite Ridge", "26-44-0", Some("amdzen5")),
        ("Venice", "26-50-0", Some("amdzen6")),
        // The edges of the kernel's ranges (bsp_init_amd).
        ("", "23-50-0", None),
        ("", "26-D7-0", Some("amdzen5")),
        ("", "26-D8-0", Some("amdzen6")),
        ("", "26-30-0", None),
    ] {
        let found = catalog.identify(&format!("AuthenticAMD-{cpu_id}"));
        assert_eq!(found, model, "{product} {cpu_id}");
    }
}
