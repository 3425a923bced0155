//! A cgroup's memory without the page cache, its limit, and its OOM kills.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::folders::Folders;
use crate::host::cgroup;
use crate::sources::kernel_file::{Baseline, KernelFile, field};

/// Cgroup v1 shows the lack of a limit as a number near 2^63.
const UNLIMITED: u64 = 1 << 62;

pub struct Memory {
    stat: KernelFile,
    /// On v2, `memory.max` of the cgroup and of its ancestors.
    limits: Vec<KernelFile>,
    kills: Kills,
    /// In bytes. The last values stay after the cgroup has been removed.
    pub held: Option<u64>,
    pub limit: Option<u64>,
    /// The cgroup's total charge and its high-water mark, which v2 has from Linux 5.19 on.
    marks: Option<[KernelFile; 2]>,
    charge: Charge,
    is_removed: bool,
}

/// What is charged to a cgroup, in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Charge {
    pub held: u64,
    /// The page cache and the kernel's memory.
    pub other: u64,
    /// The high-water mark of `held` and `other` together, since the cgroup was made.
    pub high_water: Option<u64>,
    /// That mark has come close to a limit.
    pub is_near_limit: bool,
    /// The job may have run after this was read.
    pub is_stale: bool,
}

/// V1 counts a kill only in the victim's own cgroup (`memcg_memory_event`). So there the cgroups
/// below are searched too, but only when the node has had a kill.
enum Kills {
    V2(KernelFile, Baseline<1>),
    V1 { top: PathBuf, vmstat: KernelFile, on_node: Baseline<1>, seen: HashMap<PathBuf, u64> },
}

impl Memory {
    pub fn open(folders: &Folders) -> Option<Self> {
        let top = folders.with("memory.stat")?.to_owned();
        let limits =
            folders.lineage("memory.max").filter_map(|at| KernelFile::open(at.join("memory.max")));
        let stat = KernelFile::open(top.join("memory.stat"))?;
        let kills = if let Some(events) = folders.open("memory.events") {
            Kills::V2(events, Baseline::default())
        } else {
            let (vmstat, mut seen) = (KernelFile::open("/proc/vmstat".into())?, HashMap::new());
            new_kills(&top, &mut seen);
            Kills::V1 { top: top.clone(), vmstat, on_node: Baseline::default(), seen }
        };
        let both =
            |now, most| Some([KernelFile::open(top.join(now))?, KernelFile::open(top.join(most))?]);
        let marks = both("memory.current", "memory.peak")
            .or_else(|| both("memory.usage_in_bytes", "memory.max_usage_in_bytes"));
        Some(Self {
            stat,
            limits: limits.collect(),
            kills,
            held: None,
            limit: None,
            marks,
            charge: Charge::default(),
            is_removed: false,
        })
    }

    /// The charge as last read. A job that `is_over` holds nothing, and may have peaked since.
    pub fn charge(&self, is_over: bool) -> Option<Charge> {
        self.held?;
        let gone = Charge { held: 0, is_stale: true, ..self.charge };
        Some(if is_over || self.is_removed { gone } else { self.charge })
    }

    /// Updates the levels, and returns the kills since the last call.
    pub fn read(&mut self) -> Option<u64> {
        let text = self.stat.text();
        self.is_removed = text.is_none();
        if let Some(text) = text {
            // The kernel lists shared memory with the page cache, but cannot drop it.
            let sum =
                |private, shared| Some(field(&text, private)? + field(&text, shared).unwrap_or(0));
            self.held = sum("anon", "shmem").or_else(|| sum("total_rss", "total_shmem"));
            let limits = self.limits.iter().filter_map(KernelFile::number);
            let limits = limits.chain(field(&text, "hierarchical_memory_limit"));
            self.limit = limits.min().filter(|limit| *limit < UNLIMITED);
            let held = self.held.unwrap_or(0);
            let marks = self.marks.as_ref().map(|files| files.each_ref().map(KernelFile::number));
            let [all, high_water] = marks.unwrap_or_default();
            self.charge = Charge {
                held,
                other: all.unwrap_or(0).saturating_sub(held),
                high_water,
                is_near_limit: self.limit.is_some_and(|most| high_water >= Some(most - most / 8)),
                is_stale: false,
            };
        }
        let total = |file: &KernelFile| Some([field(&file.text()?, "oom_kill")?]);
        match &mut self.kills {
            Kills::V2(events, kills) => Some(kills.advance_or_stay(total(events))?[0]),
            Kills::V1 { top, vmstat, on_node, seen } => {
                let any = on_node.advance(total(vmstat))? != [0];
                Some(if any { new_kills(top, seen) } else { 0 })
            }
        }
    }
}

fn new_kills(top: &Path, seen: &mut HashMap<PathBuf, u64>) -> u64 {
    let before = std::mem::take(seen);
    seen.extend(cgroup::folders(top).filter_map(|folder| {
        let text = fs::read_to_string(folder.join("memory.oom_control")).ok()?;
        Some((folder, field(&text, "oom_kill")?))
    }));
    seen.iter().map(|(at, kills)| kills.saturating_sub(*before.get(at).unwrap_or(&0))).sum()
}
