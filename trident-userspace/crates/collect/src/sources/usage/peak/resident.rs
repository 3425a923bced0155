//! A process's resident memory, from the files of procfs that walk no page table.

use std::fs;

use procfs::FromRead;
use procfs::process::{Stat, StatFlags};

use crate::sources::process::thread_ids;

/// In bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Resident {
    pub anonymous: u64,
    pub shmem: u64,
    pub files: u64,
    /// The kernel's high-water mark of the three together, since the last exec.
    pub high_water: u64,
}

impl Resident {
    /// Also returns the thread that was read, since a main thread that has exited shows no memory.
    pub fn of_process(pid: u32) -> Option<(Self, u32)> {
        let of_thread = |tid: u32| {
            let text = fs::read(format!("/proc/{pid}/task/{tid}/status")).ok()?;
            let text = String::from_utf8_lossy(&text);
            let resident = Self {
                anonymous: bytes(&text, "RssAnon:")?,
                shmem: bytes(&text, "RssShmem:")?,
                files: bytes(&text, "RssFile:")?,
                high_water: bytes(&text, "VmHWM:")?,
            };
            Some((resident, tid))
        };
        of_thread(pid).or_else(|| thread_ids(pid).find_map(of_thread))
    }

    /// The bytes without the page cache.
    pub fn held(self) -> u64 {
        self.anonymous + self.shmem
    }
}

/// What is known of a process at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub struct ProcessMemory {
    pub resident: Resident,
    /// One of the process's live threads.
    pub tid: u32,
    pub parent: u32,
    /// In clock ticks since boot.
    pub start: u64,
    /// The faults in the process's whole life.
    pub faults: u64,
    /// The process has not called exec, so it may share anonymous pages with its parent.
    pub is_forked: bool,
}

impl ProcessMemory {
    pub fn at(pid: u32) -> Option<Self> {
        let (resident, tid) = Resident::of_process(pid)?;
        // Read `stat` second, so that its faults cover all those pages.
        let stat = Stat::from_file(format!("/proc/{pid}/stat")).ok()?;
        Some(Self {
            resident,
            tid,
            parent: stat.ppid.cast_unsigned(),
            start: stat.starttime,
            faults: stat.minflt + stat.majflt,
            is_forked: is_forked(&stat),
        })
    }
}

pub fn is_forked(stat: &Stat) -> bool {
    stat.flags & StatFlags::PF_FORKNOEXEC.bits() != 0
}

/// Parses the line `KEY N kB`.
pub fn bytes(text: &str, key: &str) -> Option<u64> {
    let rest = text.lines().find_map(|line| line.strip_prefix(key))?;
    Some(rest.trim().strip_suffix(" kB")?.parse::<u64>().ok()? * 1024)
}
