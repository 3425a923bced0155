//! A linear congruential generator. Each thread has its own.

use core::cell::Cell;

pub struct Random(pub Cell<u64>);

impl Random {
    pub fn next(&self) -> u64 {
        self.0.update(|state| state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1));
        self.0.get() >> 32
    }
}
