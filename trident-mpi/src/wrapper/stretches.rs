//! Marks a sample of the stretches between calls. Root's collector reads the job's counters around
//! the marked ones.

use core::cell::Cell;

use super::arch;
use super::random::Random;

/// The marks are about this far apart, because each is a trap.
const MILLISECONDS: u64 = 4;

/// See [`STRETCH_MARK`](crate::STRETCH_MARK).
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn trident_mpi_stretch(weight: u64) {
    // SAFETY: the instruction does nothing, but keeps the compiler from removing the call.
    unsafe { core::arch::asm!("nop /* {} */", in(reg) weight, options(nomem, nostack)) };
}

pub struct Stretches {
    /// A thread's first stretch counts as marked.
    is_closed: Cell<bool>,
    last_at: Cell<u64>,
    /// A moving average of the ticks from the start of one stretch to the next.
    spacing: Cell<u64>,
}

impl Stretches {
    pub fn end(&self) {
        if !self.is_closed.replace(true) {
            trident_mpi_stretch(0);
        }
    }

    pub fn begin(&self, random: &Random, now: u64) {
        let wanted = MILLISECONDS * arch::ticks_per_millisecond();
        let passed = now.saturating_sub(self.last_at.replace(now)).min(8 * wanted);
        self.spacing.update(|mean| mean - mean / 8 + passed / 8);
        let halvings = self.spacing.get().leading_zeros().saturating_sub(wanted.leading_zeros());
        let one_in = 1 << halvings;
        if random.next() & (one_in - 1) == 0 {
            self.is_closed.set(false);
            trident_mpi_stretch(one_in);
        }
    }
}
