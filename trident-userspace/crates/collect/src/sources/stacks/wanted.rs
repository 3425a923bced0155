//! Asks the kernel program for the pages that a thread's unwinding lacked: those between the ends
//! of a very deep stack, and those of another stack.

use std::collections::{HashMap, VecDeque};

use aya::maps::{self, MapData};
use sys::Plain;
use trident_ebpf::stacks::{PAGE, WANTED_PAGES, WANTING_THREADS, Wanted};

/// Where frames are small.
const PAGES_AT_ONCE: u64 = 32;

pub struct Wishes {
    map: maps::HashMap<MapData, u32, Plain<Wanted>>,
    /// By thread, the oldest first.
    pages: HashMap<u32, VecDeque<u64>>,
    /// One has been added.
    pub are_new: bool,
}

impl Wishes {
    pub fn new(map: maps::HashMap<MapData, u32, Plain<Wanted>>) -> Self {
        Self { map, pages: HashMap::new(), are_new: false }
    }

    pub fn add(&mut self, tid: u32, address: u64, is_dense: bool) {
        if self.pages.len() >= WANTING_THREADS as usize
            && !self.pages.contains_key(&tid)
            && let Some(&other) = self.pages.keys().next()
        {
            self.remove(other);
        }
        let (pages, first) = (self.pages.entry(tid).or_default(), address & !(PAGE - 1));
        if pages.contains(&first) {
            return;
        }
        pages.extend(
            (0..if is_dense { PAGES_AT_ONCE } else { 1 })
                .map(|page| first.wrapping_add(page * PAGE)),
        );
        pages.drain(..pages.len().saturating_sub(WANTED_PAGES));
        self.are_new = true;
        let own = std::array::from_fn(|index| pages.get(index).copied().unwrap_or(0));
        // A failure costs only what was lacking already.
        let _ = self.map.insert(tid, Plain(Wanted { count: pages.len() as u64, pages: own }), 0);
    }

    pub fn remove(&mut self, tid: u32) {
        if self.pages.remove(&tid).is_some() {
            let _ = self.map.remove(&tid);
        }
    }
}
