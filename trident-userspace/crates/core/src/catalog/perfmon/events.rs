//! Intel's core events, in perf's terms.

use std::fmt::Write;
use std::path::Path;

use anyhow::Result;
use indexmap::IndexMap;
use serde::Deserialize;
use toml::Spanned;

use super::map::read_json;
use crate::catalog::file::EventEntry;

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Event {
    #[serde(rename = "EventName")]
    name: String,
    #[serde(rename = "EventCode")]
    code: String,
    u_mask: String,
    u_mask_ext: String,
    counter: String,
    #[serde(rename = "CounterHTOff")]
    counter_without_smt: String,
    counter_mask: String,
    invert: String,
    edge_detect: String,
    equal: String,
    any_thread: String,
    #[serde(rename = "MSRIndex")]
    msr_index: String,
    #[serde(rename = "MSRValue")]
    msr_value: String,
}

/// The events of one file, by their names in upper case.
pub struct Events(pub IndexMap<String, Event>);

impl Events {
    pub fn read(path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Document {
            #[serde(rename = "Events")]
            events: Vec<Event>,
        }
        let events = read_json::<Document>(path)?.events.into_iter();
        Ok(Self(events.map(|event| (event.name.to_ascii_uppercase(), event)).collect()))
    }

    /// The number of general counters, with SMT on and with it off.
    pub fn counters(&self) -> [u8; 2] {
        let count = |list: fn(&Event) -> &String| {
            let all = self.0.values().flat_map(|event| general(list(event)));
            all.max().map_or(0, |last| last + 1)
        };
        let shared = count(|event| &event.counter);
        [shared, shared.max(count(|event| &event.counter_without_smt))]
    }
}

/// The first of a list of decimal or hexadecimal numbers; 0 for a field that is left out.
fn number(text: &str) -> u64 {
    let text = text.split(',').next().unwrap_or_default().trim().to_ascii_lowercase();
    text.strip_prefix("0x").map_or(text.parse(), |hex| u64::from_str_radix(hex, 16)).unwrap_or(0)
}

fn general(list: &str) -> Vec<u8> {
    list.split(',').filter_map(|n| n.trim().parse().ok()).filter(|n| *n < 32).collect()
}

impl Event {
    /// Whether the event counts for both threads of a core, and so cannot be charged to one task.
    pub fn is_any_thread(&self) -> bool {
        number(&self.any_thread) != 0
    }

    pub fn threshold(&self) -> u64 {
        number(&self.counter_mask)
    }

    /// Applies a modifier such as `c1`. `None` if the modifier is not a field of the encoding.
    pub fn modified(mut self, modifier: &str) -> Option<Self> {
        let (key, value) = modifier.split_at(modifier.find(|c: char| c.is_ascii_digit())?);
        let field = match key {
            "c" => &mut self.counter_mask,
            "i" => &mut self.invert,
            "e" => &mut self.edge_detect,
            "eq" => &mut self.equal,
            "u" => &mut self.u_mask,
            "ocr_msr_val=" => &mut self.msr_value,
            _ => return None,
        };
        value.clone_into(field);
        Some(self)
    }

    /// The event as a table's entry, for a CPU that has `all` general counters with SMT on.
    pub fn entry(&self, all: u8) -> EventEntry {
        let umask = number(&self.u_mask) | number(&self.u_mask_ext) << 8;
        let mut counters = general(&self.counter);
        // The kernel knows the first two fixed counters by their architectural events.
        let (code, umask, fixed) = match (number(&self.code), umask) {
            (0, 1) if counters.is_empty() => (0xc0, 0, Some(0)),
            (0, 2) if counters.is_empty() => (0x3c, 0, Some(1)),
            (0, umask) if counters.is_empty() => {
                (0, umask, u8::try_from(umask.saturating_sub(1)).ok().filter(|n| *n < 32))
            }
            (code, umask) => (code, umask, None),
        };
        let (register, sharers) = match number(&self.msr_index) {
            0x1a6 | 0x1a7 => ("offcore_rsp", 2),
            0x3f6 => ("ldlat", 1),
            0x3f7 => ("frontend", 1),
            0 => ("config1", usize::MAX),
            _ => ("config1", 1),
        };
        // The event needs one of a few extra MSRs, which limits how many such events count together.
        counters.truncate(sharers);
        let mut encoding = format!("event={code:#x}");
        for (field, value) in [
            ("umask", umask),
            ("cmask", self.threshold()),
            ("inv", number(&self.invert)),
            ("edge", number(&self.edge_detect)),
            ("eq", number(&self.equal)),
            ("any", number(&self.any_thread)),
            (register, number(&self.msr_value)),
        ] {
            if value != 0 {
                write!(encoding, ",{field}={value:#x}").expect("a string takes any text");
            }
        }
        let anywhere = counters.len() == usize::from(all) || matches!(fixed, Some(0 | 1));
        EventEntry {
            encoding: Spanned::new(0..0, encoding),
            pmu: None,
            counters: (!anywhere).then_some(counters),
            fixed,
            aliases: Vec::new(),
            origin: "Intel's events".to_owned(),
        }
    }
}
