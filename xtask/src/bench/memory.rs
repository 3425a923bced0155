//! The memory that a process uses, with that of its BPF maps.

use std::collections::HashMap;
use std::fs;

use anyhow::{Context, Result};

/// In MiB. A BPF map that the process has mapped counts in `maps`, and not in the other two.
pub struct Memory {
    pub resident: f64,
    pub peak: f64,
    pub maps: f64,
}

impl Memory {
    pub fn of(pid: u32) -> Result<Self> {
        let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
        let mib =
            |name| field(&status, name).map(|kib| kib as f64 / 1024.0).context("it has ended");
        let maps = map_bytes(pid)? as f64 / f64::from(1 << 20);
        let smaps = fs::read_to_string(format!("/proc/{pid}/smaps"))?;
        let mapped = smaps.split("anon_inode:bpf-map").skip(1);
        let mapped = mapped.filter_map(|rest| field(rest, "Rss:")).sum::<u64>() as f64 / 1024.0;
        Ok(Self { resident: mib("VmRSS:")? - mapped, peak: mib("VmHWM:")? - mapped, maps })
    }
}

/// The kernel memory of the BPF maps that a process holds open.
fn map_bytes(pid: u32) -> Result<u64> {
    // By id, since several descriptors can stand for one map.
    let mut maps = HashMap::new();
    for entry in fs::read_dir(format!("/proc/{pid}/fdinfo"))? {
        // A file that it was reading may be closed by now.
        let Ok(info) = fs::read_to_string(entry?.path()) else { continue };
        maps.extend(field(&info, "map_id:").zip(field(&info, "memlock:")));
    }
    Ok(maps.values().sum())
}

/// The number after `name`, in one of the kernel's files of names and values.
pub fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
}
