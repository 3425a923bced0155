//! Adds to a thread's entries in the shared totals, and to the trace.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::SingleWriter;
use crate::shared_totals::{
    Entry, Key, MAX_ENTRIES, NO_PEER, RING_CALLS, SharedTotals, Slot, UNKNOWN, UNKNOWN_NUMBER,
    Word, total,
};

const BUCKET_BITS: u32 = 13;
/// The last entries are reserved for the totals of calls.
const MAX_FOR_MESSAGES: u64 = MAX_ENTRIES as u64 / 8 * 7;

/// Each bucket holds the number of the first entry in its chain, counted from 1.
static BUCKETS: [AtomicU32; 1 << BUCKET_BITS] = [const { AtomicU32::new(0) }; 1 << BUCKET_BITS];
/// Receives the counts for which no entry is left.
static DISCARDED: [Word; 3] = [const { Word::new(0) }; 3];

#[derive(Clone, Copy)]
pub struct Message {
    pub bytes: u64,
    pub peer: u32,
}

impl Message {
    pub const NONE: Self = Self { bytes: UNKNOWN, peer: NO_PEER };
}

/// Each thread has entries of its own, so that adding to one takes no locked instruction.
#[derive(Clone, Copy)]
pub struct Recorder {
    pub shared: &'static SharedTotals,
    pub slot: &'static Slot,
    pub number: u16,
    pub is_traced: bool,
}

impl Recorder {
    #[inline]
    pub fn totals(&self, key: Key) -> &'static [Word; 3] {
        let word = key.pack(self.number);
        let bucket =
            &BUCKETS[(word.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - BUCKET_BITS)) as usize];
        let mut number = bucket.load(Acquire).into();
        while let Some(entry) = self.entry(number) {
            if entry.key.load(Relaxed) == word {
                return &entry.totals;
            }
            number = entry.next.load(Relaxed);
        }
        self.add(key, bucket)
    }

    fn entry(&self, number: u64) -> Option<&'static Entry> {
        self.shared.entries.get(number.wrapping_sub(1) as usize)
    }

    #[cold]
    fn add(&self, key: Key, bucket: &AtomicU32) -> &'static [Word; 3] {
        let limit = if key.what == total::CALLS { MAX_ENTRIES as u64 } else { MAX_FOR_MESSAGES };
        let used = &self.shared.header.entries;
        let Ok(place) =
            used.fetch_update(Relaxed, Relaxed, |count| (count < limit).then_some(count + 1))
        else {
            self.lose();
            return &DISCARDED;
        };
        let entry = &self.shared.entries[place as usize];
        entry.key.set(key.pack(self.number));
        let _ = bucket.fetch_update(Release, Acquire, |first| {
            entry.next.set(first.into());
            Some(place as u32 + 1)
        });
        &entry.totals
    }

    pub fn lose(&self) {
        self.shared.header.lost_entries.fetch_add(1, Relaxed);
    }

    #[inline]
    pub fn message(&self, operation: u16, Message { bytes, peer }: Message) {
        let (bits, bytes) = match bytes {
            UNKNOWN => (UNKNOWN_NUMBER, 0),
            known => (u64::BITS - known.leading_zeros(), known),
        };
        let count = |what, number| {
            let totals = self.totals(Key { what, operation, number });
            totals[0].increase(1);
            totals[1].increase(bytes);
        };
        count(total::SIZE, bits);
        if peer != NO_PEER {
            count(total::PEER, peer);
        }
    }

    /// Traces one of the messages of `MPI_Startall`.
    pub fn trace_started(&self, operation: u16, message: Message) {
        self.trace(total::PEER, operation, message, [0, 0]);
    }

    /// Traces the thread's current call, with its ticks and the application's instructions before.
    #[inline]
    pub fn trace(&self, what: u8, operation: u16, message: Message, [ticks, before]: [u64; 2]) {
        if !self.is_traced {
            return;
        }
        let number = self.shared.header.traced.fetch_add(1, Relaxed);
        let call = &self.shared.ring[number as usize % RING_CALLS];
        call.stamp.set(0);
        call.key.set(Key { what, operation, number: message.peer }.pack(0));
        call.tid.set(self.slot.tid.get());
        call.start.set(self.slot.since.get());
        call.ticks.set(ticks);
        call.application_instructions.set(before);
        call.bytes.set(message.bytes);
        call.stamp.set(number + 1);
    }
}
