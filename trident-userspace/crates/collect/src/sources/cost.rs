//! The collector's own CPU time and memory.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use anyhow::{Context, Result};
use procfs::FromRead;
use procfs::process::StatM;
use rustix::time::{ClockId, clock_gettime};
use trident_core::model::Cost;

pub struct Meter {
    statm: File,
    cpu: Duration,
    map_bytes: u64,
}

impl Meter {
    /// Call once the maps exist. They are preallocated, so their size stays.
    pub fn start() -> Result<Self> {
        let locked = |line: &str| line.strip_prefix("memlock:")?.trim().parse::<u64>().ok();
        let map_bytes = fs::read_dir("/proc/self/fdinfo")
            .context("cannot list /proc/self/fdinfo")?
            .filter_map(|entry| fs::read_to_string(entry.ok()?.path()).ok())
            .filter(|info| info.contains("map_type:"))
            .filter_map(|info| info.lines().find_map(locked))
            .sum();
        Ok(Self { statm: File::open("/proc/self/statm")?, cpu: cpu_time()?, map_bytes })
    }

    /// The cost since the last call. `children` is the total CPU time of our child processes.
    pub fn read(&mut self, children: Duration) -> Result<Cost> {
        let mut text = [0; 128];
        let length = self.statm.read_at(&mut text, 0)?;
        let resident_bytes = StatM::from_read(&text[..length])?.resident * procfs::page_size();
        let before = std::mem::replace(&mut self.cpu, cpu_time()? + children);
        Ok(Cost { cpu: self.cpu.saturating_sub(before), resident_bytes, map_bytes: self.map_bytes })
    }
}

fn cpu_time() -> Result<Duration> {
    Ok(clock_gettime(ClockId::ProcessCPUTime).try_into()?)
}
