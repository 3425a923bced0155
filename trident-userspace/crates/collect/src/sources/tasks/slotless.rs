//! What the kernel programs keep for the threads that found no slot: their number and their waits.

use std::mem::offset_of;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};
use aya::maps::MapData;
use procfs::Current;
use sys::Shared;
use trident_ebpf::{Overflow, Owner, Sched, Slotless as Record};

use super::layout::Capacity;
use super::programs::{MAX_PIDS, Programs};
use crate::sources::process::now_ns;

const WORDS: usize = size_of::<Overflow>() / 8;
/// A node starts far fewer threads in the time that it takes to make the table.
const HEADROOM: u32 = 4096;

pub struct Slotless {
    capacity: Capacity,
    /// `SLOTLESS` and `JOB_OVERFLOWS`.
    maps: [MapData; 2],
    /// Set once the kernel has been given its table of threads, which takes 32 MiB.
    overflows: Option<Shared<AtomicU64>>,
    /// By owner, as last reported: the totals of the waits, and the threads.
    reported: Vec<([u64; 8], u32)>,
}

impl Slotless {
    /// Call this before the programs are attached.
    pub fn new(programs: &mut Programs, capacity: Capacity) -> Result<Self> {
        let maps = [programs.take_data("SLOTLESS")?, programs.take_data("JOB_OVERFLOWS")?];
        let mut slotless = Self { capacity, maps, overflows: None, reported: Vec::new() };
        // Any of the node's threads may be watched, and take a slot at once.
        slotless.prepare(procfs::LoadAverage::current().map_or(0, |load| load.max))?;
        Ok(slotless)
    }

    /// Gives the kernel its table if, with this many `threads`, a job may soon be refused slots.
    pub fn prepare(&mut self, threads: u32) -> Result<()> {
        if self.overflows.is_none() && threads + HEADROOM > self.capacity.threads / 4 * 3 {
            let [table, overflows] = self.maps.each_ref().map(|map| map.fd().as_fd());
            sys::fill_table(table, "SLOTLESS", (MAX_PIDS, size_of::<Record>().try_into()?))
                .context("cannot make room for the threads that find no slot")?;
            let owners = self.capacity.owners as usize + 1;
            self.overflows = Some(Shared::map(overflows, owners * WORDS)?);
            self.reported = vec![([0; 8], 0); owners];
        }
        Ok(())
    }

    /// Each owner that has threads without a slot, and how many.
    pub fn owners(&self) -> impl Iterator<Item = (Owner, u32)> {
        let owners = (0..).zip(&self.reported).map(|(owner, _)| (owner, self.threads(owner)));
        owners.filter(|(_, threads)| *threads != 0)
    }

    fn threads(&self, owner: Owner) -> u32 {
        self.word(owner, offset_of!(Overflow, threads) / 8).try_into().unwrap_or(0)
    }

    /// Adds how long the owner's threads without a slot have waited since the last call, including
    /// waits in progress. Returns roughly how many such threads there were.
    pub fn add_waits(&mut self, owner: Owner, sched: &mut Sched) -> u32 {
        let Some((mut reported, before)) = self.reported.get(owner as usize).copied() else {
            return 0;
        };
        let kinds = sched.blocked_ns.iter_mut().enumerate();
        for (index, total) in kinds.chain([(Overflow::IO_WAIT, &mut sched.io_wait_ns)]) {
            let word = self.word(owner, offset_of!(Overflow, waits) / 8 + index);
            let ended = Overflow::ended(word, now_ns());
            // The total goes down when a wait turns out to have ended in the run queue.
            if let Some(waited_ns) = Overflow::waited_ns(reported[index], ended) {
                *total += waited_ns;
                reported[index] = ended;
            }
        }
        let threads = self.threads(owner);
        self.reported[owner as usize] = (reported, threads);
        threads.max(before)
    }

    fn word(&self, owner: Owner, index: usize) -> u64 {
        let word = self.overflows.as_ref().and_then(|all| all.get(owner as usize * WORDS + index));
        word.map_or(0, |word| word.load(Ordering::Relaxed))
    }
}
