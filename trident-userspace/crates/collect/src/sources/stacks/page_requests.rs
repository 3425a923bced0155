//! Asks the kernel program to copy the pages that a thread's unwinding lacked in later samples.
//! These are the middle of a very deep stack, or the pages of another stack.

use std::collections::{HashMap, VecDeque};

use aya::maps::{self, MapData};
use sys::Plain;
use trident_ebpf::stacks::{PAGE, WANTED_PAGES, WANTING_THREADS, Wanted};

/// How many pages are requested at once where frames are small.
const DENSE_PAGES: u64 = 32;

pub struct PageRequests {
    map: maps::HashMap<MapData, u32, Plain<Wanted>>,
    /// The requested pages of each thread, oldest first.
    pages: HashMap<u32, VecDeque<u64>>,
    /// Whether a request has been added since this was last cleared.
    pub has_new: bool,
}

impl PageRequests {
    pub fn new(map: maps::HashMap<MapData, u32, Plain<Wanted>>) -> Self {
        Self { map, pages: HashMap::new(), has_new: false }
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
            (0..if is_dense { DENSE_PAGES } else { 1 }).map(|page| first.wrapping_add(page * PAGE)),
        );
        pages.drain(..pages.len().saturating_sub(WANTED_PAGES));
        self.has_new = true;
        let addresses = std::array::from_fn(|index| pages.get(index).copied().unwrap_or(0));
        // If this fails, the thread's paths merely stay truncated.
        let _ =
            self.map.insert(tid, Plain(Wanted { count: pages.len() as u64, pages: addresses }), 0);
    }

    pub fn remove(&mut self, tid: u32) {
        if self.pages.remove(&tid).is_some() {
            let _ = self.map.remove(&tid);
        }
    }
}
