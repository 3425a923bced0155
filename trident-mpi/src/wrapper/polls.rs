//! Chooses the polls to time, and estimates the cost of the untimed ones, which would otherwise
//! count as the application's.

use core::cell::Cell;

use super::random::Random;
use super::{SingleWriter, arch};
use crate::functions::POLLS;
use crate::shared_totals::{Slot, Word};

/// Each poll has an `MPI_` and a `PMPI_` name.
pub const EXPORTS: usize = 2 * POLLS;
/// This many polls a millisecond are all timed, which takes about 0.1 % of the time…
const RATE: u64 = 20;
/// …and this many more in a burst.
const BURST: u64 = 4096;
/// Beyond that, up to this many in a row pass untimed. The number is random, as loops are periodic.
const MAX_UNTIMED: u64 = 511;
/// The most that one long poll can take from the stretches that follow: a fraction of a second.
const MAX_OWED: u64 = 1 << 29;

pub struct Polls {
    /// This many more polls may pass untimed. For each, `trident_mpi_poll` decrements this and
    /// increments the poll's entry of `counts`.
    pub countdown: Cell<u64>,
    pub counts: [Cell<Option<&'static Word>>; EXPORTS],
    seen: Cell<u64>,
    /// The untimed polls since the last timed one, and the ticks and instructions of the stretches
    /// in which they fell.
    untimed: Cell<u64>,
    available: [Cell<u64>; 2],
    owed: [Cell<u64>; 2],
    /// The time at which the timed polls so far will be within `RATE` again.
    debt_until: Cell<u64>,
}

impl Polls {
    /// Call this at the end of a stretch between timed calls, with its ticks and instructions.
    #[inline]
    pub fn end_stretch(&self, slot: &Slot, stretch: [u64; 2]) {
        let passed = self.seen.replace(self.countdown.get()).saturating_sub(self.countdown.get());
        if passed != 0 {
            slot.untimed_polls.increase(passed);
            self.untimed.update(|sum| sum + passed);
            self.available
                .iter()
                .zip(stretch)
                .for_each(|(available, more)| available.update(|sum| sum + more));
        }
    }

    /// Returns the ticks and instructions of the untimed polls that a timed one stands for.
    pub fn weigh(&self, sample: [u64; 2]) -> [u64; 2] {
        let untimed = self.untimed.take();
        [0, 1].map(|at| {
            let owed = self.owed[at].get().saturating_add(sample[at].saturating_mul(untimed));
            let taken = owed.min(self.available[at].take());
            self.owed[at].set((owed - taken).min(MAX_OWED));
            taken
        })
    }

    /// Call this after a timed poll.
    pub fn choose_next(&self, random: &Random, now: u64) {
        let spacing = arch::ticks_per_millisecond() / RATE;
        let debt_until = self.debt_until.get().max(now);
        let is_affordable = debt_until - now < BURST * spacing;
        self.debt_until.set(debt_until + if is_affordable { spacing } else { 0 });
        let untimed = if is_affordable { 0 } else { random.next() & MAX_UNTIMED };
        self.seen.set(untimed);
        self.countdown.set(untimed);
    }
}
