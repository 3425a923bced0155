//! Shows with what arguments the kernel calls one of its own functions.

use std::fs::{self, File};
use std::io::Write;

const TRACING: &str = "/sys/kernel/tracing";

/// A kprobe, which is removed on drop.
pub struct Kprobe;

impl Kprobe {
    /// Records `value` at each call that passes `filter`. The syntax is that of
    /// `Documentation/trace/kprobetrace.rst`, and the filter can name `value` and `other`.
    pub fn on(function: &str, [value, other]: [&str; 2], filter: &str) -> Self {
        crate::require_guest();
        define(&format!("p:watched {function} other={other}:u64 value={value}:x64"));
        set("trace", "");
        set("events/kprobes/watched/filter", filter);
        set("events/kprobes/watched/enable", "1");
        Self
    }

    #[expect(clippy::unused_self, reason = "there are none without a probe")]
    pub fn values(&self) -> Vec<u64> {
        let trace = fs::read_to_string(format!("{TRACING}/trace")).unwrap();
        let values = trace.lines().filter_map(|line| line.split_once(" value=0x"));
        values.map(|(_, value)| u64::from_str_radix(value, 16).unwrap()).collect()
    }
}

impl Drop for Kprobe {
    fn drop(&mut self) {
        set("events/kprobes/watched/enable", "0");
        define("-:watched");
    }
}

fn set(file: &str, value: &str) {
    fs::write(format!("{TRACING}/{file}"), value).expect(file);
}

fn define(line: &str) {
    let mut probes = File::options().append(true).open(format!("{TRACING}/kprobe_events")).unwrap();
    probes.write_all(format!("{line}\n").as_bytes()).expect(line);
}
