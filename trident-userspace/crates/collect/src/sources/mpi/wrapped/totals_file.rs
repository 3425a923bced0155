//! Reads the memfd in which a rank's wrapper keeps its totals.
//!
//! The file belongs to the job, and may hold anything and change at any time. So it is copied and
//! never mapped, and no number in it is trusted as a length.

use std::collections::BTreeMap;
use std::fs::File;
use std::mem::offset_of;
use std::os::unix::fs::FileExt;

use bytemuck::Pod;
use trident_mpi::shared_totals::{
    Call, Entry, Header, Key, MAX_ENTRIES, MAX_THREADS, RING_CALLS, SharedTotals, Slot,
};

/// The number of calls that are read from the ring at a time.
const BATCH: usize = 1024;

pub struct TotalsFile {
    file: File,
    /// The number of the next call to take from the ring, and of one that was found half written.
    next_call: u64,
    awaited: Option<u64>,
}

/// A rank's totals so far.
pub struct Snapshot {
    pub header: Header,
    pub slots: Vec<Slot>,
    /// Summed over the rank's threads.
    pub totals: BTreeMap<Key, [u64; 3]>,
    /// The entries that the budget did not allow to be read.
    pub unread: u64,
}

impl TotalsFile {
    /// `None` unless the file is in memory, where no file server can keep a reader waiting.
    pub fn new(file: File) -> Option<Self> {
        rustix::fs::fcntl_get_seals(&file).ok()?;
        Some(Self { file, next_call: 0, awaited: None })
    }

    /// Anything past the end of the file reads as zeros.
    fn read<T: Pod>(&self, offset: usize, count: usize) -> Vec<T> {
        let mut all = bytemuck::zeroed_vec(count);
        let _ = self.file.read_exact_at(bytemuck::cast_slice_mut(&mut all), offset as u64);
        all
    }

    /// The file is empty if the wrapper could not map it or set its size.
    pub fn is_empty(&self) -> bool {
        self.file.metadata().is_ok_and(|status| status.len() == 0)
    }

    pub fn header(&self) -> Header {
        self.read(offset_of!(SharedTotals, header), 1)[0]
    }

    /// Reads at most `budget` entries and slots, and subtracts their number from it.
    pub fn snapshot(&self, budget: &mut usize) -> Snapshot {
        let header = self.header();
        let mut take = |claimed: u64, limit: usize| {
            let count = usize::try_from(claimed).unwrap_or(limit).min(limit).min(*budget);
            *budget -= count;
            count
        };
        let (slots, entries) = (take(header.slots, MAX_THREADS), take(header.entries, MAX_ENTRIES));
        let mut totals: BTreeMap<_, [u64; 3]> = BTreeMap::new();
        // The entries are read before the slots, so that a call that ends meanwhile is not in both.
        for entry in self.read::<Entry>(offset_of!(SharedTotals, entries), entries) {
            let sums = totals.entry(Key::unpack(entry.key)).or_default();
            *sums = std::array::from_fn(|at| sums[at].saturating_add(entry.totals[at]));
        }
        let slots = self.read(offset_of!(SharedTotals, slots), slots);
        Snapshot { header, slots, totals, unread: header.entries - entries as u64 }
    }

    /// Adds new calls to `calls`, up to about `limit`. The rank may overwrite those that are left.
    pub fn drain(&mut self, calls: &mut Vec<Call>, limit: usize) {
        let (end, ring) = (calls.len() + limit, RING_CALLS as u64);
        let written = self.header().traced;
        self.next_call = self.next_call.max(written.saturating_sub(ring));
        while self.next_call < written && calls.len() < end {
            let first = self.next_call;
            let place = usize::try_from(first % ring).unwrap_or(0);
            let count = usize::try_from(written - first).unwrap_or(BATCH);
            let offset = offset_of!(SharedTotals, ring) + place * size_of::<Call>();
            let read = |count| self.read::<Call>(offset, count);
            // A read copies bytes in no defined order, so the calls are read again after their
            // stamps have been seen.
            let stamped = read(count.min(BATCH).min(RING_CALLS - place));
            let whole =
                (first..written).zip(stamped).take_while(|(number, call)| call.stamp == number + 1);
            let whole = read(whole.count());
            let oldest = self.header().traced.saturating_sub(ring);
            self.next_call += whole.len() as u64;
            if whole.is_empty() {
                // A call that is still incomplete at the next drain is skipped: its thread has been
                // killed or stopped.
                if self.awaited.replace(first) != Some(first) {
                    return;
                }
                self.next_call += 1;
            }
            let kept = (first..written).zip(whole).filter(|(number, _)| *number >= oldest);
            calls.extend(kept.map(|(_, call)| call));
            self.next_call = self.next_call.max(oldest);
        }
    }
}
