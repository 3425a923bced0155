//! Adds to a thread's totals on the board, and to the trace.

use core::sync::atomic::{
    AtomicU32,
    Ordering::{Acquire, Relaxed, Release},
};

use super::Owned;
use crate::board::{
    Board, Entry, Key, MAX_ENTRIES, NO_PEER, RING_CALLS, Slot, UNKNOWN, UNKNOWN_NUMBER, Word, total,
};

const BUCKET_BITS: u32 = 13;
/// The last entries are kept for calls.
const MAX_FOR_MESSAGES: u64 = MAX_ENTRIES as u64 / 8 * 7;

/// Each has the number of the first entry in its chain, counted from 1.
static BUCKETS: [AtomicU32; 1 << BUCKET_BITS] = [const { AtomicU32::new(0) }; 1 << BUCKET_BITS];
/// Takes what there is no room for.
static NOWHERE: [Word; 3] = [const { Word::new(0) }; 3];

#[derive(Clone, Copy)]
pub struct Message {
    pub bytes: u64,
    pub peer: u32,
}

impl Message {
    pub const NONE: Self = Self { bytes: UNKNOWN, peer: NO_PEER };
}

/// Its entries are the thread's own, so that adding to one takes no locked instruction.
#[derive(Clone, Copy)]
pub struct Tally {
    pub board: &'static Board,
    pub slot: &'static Slot,
    pub number: u16,
    pub is_traced: bool,
}

impl Tally {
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
        self.board.entries.get(number.wrapping_sub(1) as usize)
    }

    #[cold]
    fn add(&self, key: Key, bucket: &AtomicU32) -> &'static [Word; 3] {
        let most = if key.what == total::CALLS { MAX_ENTRIES as u64 } else { MAX_FOR_MESSAGES };
        let used = &self.board.header.entries;
        let Ok(place) = used.fetch_update(Relaxed, Relaxed, |own| (own < most).then_some(own + 1))
        else {
            self.lose();
            return &NOWHERE;
        };
        let entry = &self.board.entries[place as usize];
        entry.key.set(key.pack(self.number));
        let _ = bucket.fetch_update(Release, Acquire, |first| {
            entry.next.set(first.into());
            Some(place as u32 + 1)
        });
        &entry.totals
    }

    pub fn lose(&self) {
        self.board.header.lost_entries.fetch_add(1, Relaxed);
    }

    #[inline]
    pub fn message(&self, operation: u16, Message { bytes, peer }: Message) {
        let (bits, bytes) = match bytes {
            UNKNOWN => (UNKNOWN_NUMBER, 0),
            known => (u64::BITS - known.leading_zeros(), known),
        };
        let count = |what, number| {
            let totals = self.totals(Key { what, operation, number });
            totals[0].grow(1);
            totals[1].grow(bytes);
        };
        count(total::SIZE, bits);
        if peer != NO_PEER {
            count(total::PEER, peer);
        }
    }

    /// One of the messages of `MPI_Startall`.
    pub fn trace_started(&self, operation: u16, message: Message) {
        self.trace(total::PEER, operation, message, [0, 0]);
    }

    /// Of the call that the thread is in: how long it took, and the instructions before it.
    #[inline]
    pub fn trace(&self, what: u8, operation: u16, message: Message, [ticks, before]: [u64; 2]) {
        if !self.is_traced {
            return;
        }
        let number = self.board.header.traced.fetch_add(1, Relaxed);
        let call = &self.board.ring[number as usize % RING_CALLS];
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
