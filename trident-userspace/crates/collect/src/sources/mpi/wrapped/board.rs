//! Reads the memory in which a rank counts.
//!
//! It is the job's, and may hold anything and change at any time. So it is copied and never mapped,
//! and no number in it is trusted as a length.

use std::{collections::BTreeMap, fs::File, mem::offset_of, os::unix::fs::FileExt};

use bytemuck::Pod;
use trident_mpi::board::{
    self, Call, Entry, Header, Key, MAX_ENTRIES, MAX_THREADS, RING_CALLS, Slot,
};

/// The calls of the ring that are looked at in one go.
const BATCH: usize = 1024;

pub struct Board {
    file: File,
    /// The number of the next call to take from the ring, and of one that was found half written.
    next_call: u64,
    awaited: Option<u64>,
}

/// A rank's totals so far.
pub struct Snapshot {
    pub header: Header,
    pub slots: Vec<Slot>,
    /// Summed over its threads.
    pub totals: BTreeMap<Key, [u64; 3]>,
    /// The entries that there was no room to read.
    pub unread: u64,
}

impl Board {
    /// `None` unless the file is in memory, where no server can keep a reader waiting.
    pub fn new(file: File) -> Option<Self> {
        rustix::fs::fcntl_get_seals(&file).ok()?;
        Some(Self { file, next_call: 0, awaited: None })
    }

    /// What lies past the file's end is zeros.
    fn read<T: Pod>(&self, offset: usize, count: usize) -> Vec<T> {
        let mut all = bytemuck::zeroed_vec(count);
        let _ = self.file.read_exact_at(bytemuck::cast_slice_mut(&mut all), offset as u64);
        all
    }

    /// The wrapper could not make it.
    pub fn is_empty(&self) -> bool {
        self.file.metadata().is_ok_and(|own| own.len() == 0)
    }

    pub fn header(&self) -> Header {
        self.read(offset_of!(board::Board, header), 1)[0]
    }

    /// It reads no more entries and slots than there is `room` for, and takes them off that.
    pub fn snapshot(&self, room: &mut usize) -> Snapshot {
        let header = self.header();
        let mut take = |claimed: u64, most: usize| {
            let count = usize::try_from(claimed).unwrap_or(most).min(most).min(*room);
            *room -= count;
            count
        };
        let (slots, entries) = (take(header.slots, MAX_THREADS), take(header.entries, MAX_ENTRIES));
        let mut totals: BTreeMap<_, [u64; 3]> = BTreeMap::new();
        // Before the slots, so that a call that ends meanwhile is not in both.
        for entry in self.read::<Entry>(offset_of!(board::Board, entries), entries) {
            let sums = totals.entry(Key::unpack(entry.key)).or_default();
            *sums = std::array::from_fn(|at| sums[at].saturating_add(entry.totals[at]));
        }
        let slots = self.read(offset_of!(board::Board, slots), slots);
        Snapshot { header, slots, totals, unread: header.entries - entries as u64 }
    }

    /// Adds to `calls` about so many at most of those that have come. The rest may be overwritten.
    pub fn drain(&mut self, calls: &mut Vec<Call>, most: usize) {
        let (end, ring) = (calls.len() + most, RING_CALLS as u64);
        let written = self.header().traced;
        self.next_call = self.next_call.max(written.saturating_sub(ring));
        while self.next_call < written && calls.len() < end {
            let first = self.next_call;
            let place = usize::try_from(first % ring).unwrap_or(0);
            let count = usize::try_from(written - first).unwrap_or(BATCH);
            let offset = offset_of!(board::Board, ring) + place * size_of::<Call>();
            let read = |count| self.read::<Call>(offset, count);
            // A copy is in no order, so a call is taken only from the one after that with its stamp.
            let stamped = read(count.min(BATCH).min(RING_CALLS - place));
            let whole =
                (first..written).zip(stamped).take_while(|(own, call)| call.stamp == own + 1);
            let whole = read(whole.count());
            let oldest = self.header().traced.saturating_sub(ring);
            self.next_call += whole.len() as u64;
            if whole.is_empty() {
                // If it is still not there the next time, its thread has been killed or stopped.
                if self.awaited.replace(first) != Some(first) {
                    return;
                }
                self.next_call += 1;
            }
            let kept = (first..written).zip(whole).filter(|(own, _)| *own >= oldest);
            calls.extend(kept.map(|(_, call)| call));
            self.next_call = self.next_call.max(oldest);
        }
    }
}
