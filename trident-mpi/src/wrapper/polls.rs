//! Chooses the polls to time, and takes those that pass untimed out of the application's share.

use core::cell::Cell;

use super::{Owned, arch, random::Random};
use crate::{
    board::{Slot, Word},
    functions::POLLS,
};

/// Each has two names.
pub const EXPORTS: usize = 2 * POLLS;
/// So many a millisecond are all timed, which takes about 0.1 % of it…
const RATE: u64 = 20;
/// …and so many more at once.
const BURST: u64 = 4096;
/// Beyond that, up to so many pass untimed. The number is random, as loops have periods.
const MAX_UNTIMED: u64 = 511;
/// What a long poll can take from the stretches that follow: a fraction of a second.
const MAX_OWED: u64 = 1 << 29;

pub struct Polls {
    /// So many may pass untimed. The assembly counts them down, and in `counts` up.
    pub countdown: Cell<u64>,
    pub counts: [Cell<Option<&'static Word>>; EXPORTS],
    seen: Cell<u64>,
    /// Since the last that was timed: those that were not, and the ticks and instructions of the
    /// stretches in which they fell.
    untimed: Cell<u64>,
    room: [Cell<u64>; 2],
    owed: [Cell<u64>; 2],
    /// When the timed polls so far are paid for.
    paid_at: Cell<u64>,
}

impl Polls {
    /// At the end of a stretch of so many ticks and instructions.
    #[inline]
    pub fn end_stretch(&self, slot: &Slot, stretch: [u64; 2]) {
        let passed = self.seen.replace(self.countdown.get()).saturating_sub(self.countdown.get());
        if passed != 0 {
            slot.untimed_polls.grow(passed);
            self.untimed.update(|own| own + passed);
            self.room.iter().zip(stretch).for_each(|(room, more)| room.update(|own| own + more));
        }
    }

    /// Returns the ticks and instructions of the untimed polls that a timed one stands for.
    pub fn weigh(&self, sample: [u64; 2]) -> [u64; 2] {
        let untimed = self.untimed.take();
        [0, 1].map(|at| {
            let owed = self.owed[at].get().saturating_add(sample[at].saturating_mul(untimed));
            let taken = owed.min(self.room[at].take());
            self.owed[at].set((owed - taken).min(MAX_OWED));
            taken
        })
    }

    /// After a timed poll.
    pub fn choose_next(&self, random: &Random, now: u64) {
        let spacing = arch::ticks_per_millisecond() / RATE;
        let paid_at = self.paid_at.get().max(now);
        let is_affordable = paid_at - now < BURST * spacing;
        self.paid_at.set(paid_at + if is_affordable { spacing } else { 0 });
        let untimed = if is_affordable { 0 } else { random.next() & MAX_UNTIMED };
        self.seen.set(untimed);
        self.countdown.set(untimed);
    }
}
