//! A copy of what a slot has counted, or the difference between two.

use bytemuck::{cast_slice, cast_slice_mut};
use trident_ebpf::{Row, Sched, Tally};

pub const ROW_WORDS: usize = size_of::<Row>() / 8;
pub const TALLY_WORDS: usize = size_of::<Tally>() / 8;
/// A slot's `sched` and `splits`.
pub const HEAD_WORDS: usize = size_of::<Sched>() / 8 + 1;

/// The counts are kept as plain words, since all of them are added and subtracted alike.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Counts {
    pub words: Box<[u64]>,
    first_tally: usize,
}

impl Counts {
    pub fn zero(rows: u32, tallies: u32) -> Self {
        let first_tally = HEAD_WORDS + rows as usize * ROW_WORDS;
        Self { words: vec![0; first_tally + tallies as usize * TALLY_WORDS].into(), first_tally }
    }

    pub fn is_zero(&self) -> bool {
        self.words.iter().all(|word| *word == 0)
    }

    pub fn add(&mut self, other: &Self) {
        self.words.iter_mut().zip(&other.words).for_each(|(sum, other)| *sum += other);
    }

    pub fn sched(&self) -> &Sched {
        &cast_slice(&self.words[..HEAD_WORDS - 1])[0]
    }

    pub fn sched_mut(&mut self) -> &mut Sched {
        &mut cast_slice_mut(&mut self.words[..HEAD_WORDS - 1])[0]
    }

    pub fn rows(&self) -> &[Row] {
        cast_slice(&self.words[HEAD_WORDS..self.first_tally])
    }

    pub fn rows_mut(&mut self) -> &mut [Row] {
        cast_slice_mut(&mut self.words[HEAD_WORDS..self.first_tally])
    }

    pub fn tallies(&self) -> &[Tally] {
        cast_slice(&self.words[self.first_tally..])
    }

    pub fn tallies_mut(&mut self) -> &mut [Tally] {
        cast_slice_mut(&mut self.words[self.first_tally..])
    }

    pub fn cpu_ns(&self) -> u64 {
        self.rows().iter().map(|row| row.read_ns + row.unread_ns).sum()
    }

    /// Whether any count is a share of a total, and was not read for this thread alone.
    pub fn is_estimated(&self) -> bool {
        self.words[HEAD_WORDS - 1] != 0 || self.rows().iter().any(|row| row.unread_slices != 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_that_were_split_or_unread_are_estimates() {
        let [exact, mut split, mut unread] = [(); 3].map(|()| Counts::zero(1, 1));
        (split.words[HEAD_WORDS - 1], unread.rows_mut()[0].unread_slices) = (1, 1);
        assert_eq!([exact, split, unread].map(|counts| counts.is_estimated()), [false, true, true]);
    }
}
