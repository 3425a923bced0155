//! Encodings, from the vendors' files.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::server::{Pmu, Server};

/// The kernel's terms, and the vendors' keys for them.
const KEYS: [(&str, &str); 7] = [
    ("event", "EventCode"),
    ("event", "code"),
    ("umask", "UMask"),
    ("cmask", "CounterMask"),
    ("ch_mask", "PortMask"),
    ("fc_mask", "FCMask"),
    ("rdwrmask", "RdWrMask"),
];

pub struct Definitions(BTreeMap<String, Value>);

impl Definitions {
    pub fn read(reference: &Path, server: &Server) -> Self {
        let mut events = BTreeMap::new();
        let (folder, start) = server.definitions;
        let files = fs::read_dir(reference.join("vendor").join(folder)).unwrap().flatten();
        for file in files.filter(|file| file.file_name().to_string_lossy().starts_with(start)) {
            let text = fs::read_to_string(file.path()).unwrap();
            let json: Value = serde_json::from_str(&text).unwrap();
            events.extend(json["events"].as_object().cloned().unwrap_or_default());
            for event in json.get("Events").unwrap_or(&json).as_array().into_iter().flatten() {
                events.extend(event["EventName"].as_str().map(|name| (name.into(), event.clone())));
            }
        }
        Self(events)
    }

    pub fn config(&self, pmu: &Pmu, name: &str) -> u64 {
        let definition = self.0.get(name).unwrap_or_else(|| panic!("the vendor has no {name}"));
        let mut config = 0;
        for (term, key) in KEYS {
            let mut value = definition[key].as_str().map_or(0, number);
            let format = pmu.format.iter().filter(|(name, _)| *name == term);
            for range in format.flat_map(|(_, bits)| bits.split(',')) {
                let (low, high) = range.split_once('-').unwrap();
                let width = number(high) - number(low) + 1;
                config |= (value % (1 << width)) << number(low);
                value >>= width;
            }
            assert_eq!(value, 0, "{key} of {name} does not fit");
        }
        config
    }
}

/// Decimal, or hexadecimal after `0x`.
pub fn number(text: &str) -> u64 {
    let parsed = text.strip_prefix("0x").map_or(text.parse(), |hex| u64::from_str_radix(hex, 16));
    parsed.expect(text)
}
