//! The slots' memory, which is shared with the kernel programs.

use std::mem::offset_of;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};
use aya::maps::{MapData, Stack};
use bytemuck::Zeroable;
use sys::Shared;
use trident_ebpf::{Owner, Slot, state};

use super::counts::{HEAD_WORDS, ROW_WORDS, TALLY_WORDS};
use super::layout::{Capacity, Layout};
use super::programs::Programs;

const SLOT_WORDS: usize = size_of::<Slot>() / 8;
/// Only this many threads' slots are mapped at first, as mapped pages count as our memory.
const FIRST_MAPPED: usize = 256;

pub struct Memory {
    /// `SLOTS`, `ROWS` and `TALLIES`, each with the number of words that one slot has in it.
    maps: [(MapData, usize); 3],
    shared: Vec<Shared<AtomicU64>>,
    mapped: usize,
    free: Stack<MapData, u32>,
    capacity: Capacity,
    /// The kernel takes the lowest free slot, so the first `used` are all that have ever been used.
    used: usize,
}

impl Memory {
    pub fn new(programs: &mut Programs, layout: &Layout, capacity: Capacity) -> Result<Self> {
        let mut memory = Self {
            maps: [
                (programs.take_data("SLOTS")?, SLOT_WORDS),
                (programs.take_data("ROWS")?, layout.rows_per_slot as usize * ROW_WORDS),
                (programs.take_data("TALLIES")?, layout.tallies_per_slot as usize * TALLY_WORDS),
            ],
            shared: Vec::new(),
            mapped: 0,
            free: programs.take("FREE_SLOTS")?,
            capacity,
            used: capacity.first_thread() as usize,
        };
        memory.map(memory.used + FIRST_MAPPED)?;
        Ok(memory)
    }

    fn map(&mut self, slots: usize) -> Result<()> {
        self.mapped = slots.min(self.capacity.slots() as usize);
        let map = |(map, words): &(MapData, _)| Shared::map(map.fd().as_fd(), words * self.mapped);
        self.shared = (self.maps.iter().map(map).collect::<Result<_, _>>())
            .context("cannot map the task counts")?;
        Ok(())
    }

    /// The threads' slots that have come into use so far.
    pub fn threads(&mut self) -> Result<std::ops::Range<usize>> {
        let first = self.capacity.first_thread() as usize;
        while self.used < self.capacity.slots() as usize {
            if self.used == self.mapped {
                self.map(first + 2 * (self.mapped - first))?;
            }
            if self.holder(self.used).1 == state::FREE {
                break;
            }
            self.used += 1;
        }
        Ok(first..self.used)
    }

    fn words(&self, map: usize, slot: usize) -> &[AtomicU64] {
        let words = self.maps[map].1;
        &self.shared[map][slot * words..][..words]
    }

    /// The word at this offset of a [`Slot`].
    pub fn word(&self, slot: usize, offset: usize) -> u64 {
        self.words(0, slot)[offset / 8].load(Ordering::Acquire)
    }

    /// A slot's owner and state.
    pub fn holder(&self, slot: usize) -> (Owner, u32) {
        bytemuck::cast::<u64, [u32; 2]>(self.word(slot, offset_of!(Slot, owner))).into()
    }

    pub fn head(&self, slot: usize) -> Slot {
        let mut head = [Slot::zeroed()];
        let words = bytemuck::cast_slice_mut::<_, u64>(&mut head);
        for (copy, shared) in words.iter_mut().zip(self.words(0, slot)) {
            *copy = shared.load(Ordering::Relaxed);
        }
        head[0]
    }

    /// A slot's counts, in the order of [`Counts`](super::counts::Counts).
    pub fn counts(&self, slot: usize) -> impl Iterator<Item = u64> {
        let head = &self.words(0, slot)[offset_of!(Slot, sched) / 8..][..HEAD_WORDS];
        let all = head.iter().chain(self.words(1, slot)).chain(self.words(2, slot));
        all.map(|word| word.load(Ordering::Relaxed))
    }

    /// Clears a slot, and hands it back to the kernel.
    pub fn free(&mut self, slot: usize) -> Result<()> {
        let words = (0..3).flat_map(|map| self.words(map, slot));
        words.for_each(|word| word.store(0, Ordering::Relaxed));
        self.free.push(u32::try_from(slot)?, 0).context("cannot free a task's slot")
    }
}
