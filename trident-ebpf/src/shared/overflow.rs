//! What is kept for the threads that found no slot.

use bytemuck::{Pod, Zeroable};

/// The baselines of a thread that has no slot. They are the low bits of the kernel's totals.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Slotless {
    pub owner: u16,
    /// Zero unless the thread is blocked.
    pub wait: u8,
    pub migrations: u8,
    pub delay: u32,
}

/// An owner's use of the slots, and what its overflow slot cannot hold.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Overflow {
    /// The slots that the owner holds. They are counted only if several jobs share the slots.
    pub slots: u64,
    /// The owner's threads that have no slot.
    pub threads: u64,
    /// For each kind of [`wait`](crate::wait), and for I/O wait: the sum of an [`Overflow::edge`]
    /// for each wait's start, minus one for each wait's end. Each is one word, to be read whole.
    pub waits: [u64; 8],
}

impl Overflow {
    pub const IO_WAIT: usize = 7;
    /// The low `COUNT_BITS` of a word count the threads that are waiting. The rest is time, in
    /// units of 2^`TICK_BITS` nanoseconds.
    const COUNT_BITS: u32 = 22;
    const TICK_BITS: u32 = 16;

    /// Adds one waiting thread, and subtracts this time of the monotonic clock.
    pub const fn edge(time_ns: u64) -> u64 {
        1_u64.wrapping_sub(time_ns >> Self::TICK_BITS << Self::COUNT_BITS)
    }

    /// A word of `waits` as it would be if every wait ended at this time. It wraps.
    pub const fn ended(word: u64, time_ns: u64) -> u64 {
        word.wrapping_sub((word % (1 << Self::COUNT_BITS)).wrapping_mul(Self::edge(time_ns)))
    }

    /// The nanoseconds of waiting between two results of [`Self::ended`], unless the second is
    /// lower.
    pub const fn waited_ns(before: u64, after: u64) -> Option<u64> {
        let more = after.wrapping_sub(before);
        if more.cast_signed() < 0 {
            None
        } else {
            Some(more >> Self::COUNT_BITS << Self::TICK_BITS)
        }
    }
}
