//! Bounds the memory of a job that runs `mpirun` over and over for months.

use crate::model::{
    MpiCalls,
    mpi::{Fate, Process, Rank, add_rank},
};

/// With more than `limit` processes, adds each ended process to an earlier one that has the same
/// rank, host and memberships. Returns whether any process was added to another.
pub fn condense(sum: &mut MpiCalls, limit: usize) -> bool {
    let before = sum.ranks.len();
    if before <= limit {
        return false;
    }
    for (process, rank) in std::mem::take(&mut sum.ranks) {
        // Processes come sorted, so the range holds only those of the same rank and host.
        let earlier = sum.ranks.range_mut(Process { pid: 0, ..process.clone() }..);
        let mut earlier = earlier.map(|(_, other)| other).filter(|_| rank.fate != Fate::Running);
        let is_like = |other: &&mut Rank| {
            (other.fate, other.world, other.is_probed, &other.library, &other.memberships)
                == (rank.fate, rank.world, rank.is_probed, &rank.library, &rank.memberships)
        };
        match earlier.find(is_like) {
            Some(other) => add_rank(other, &rank),
            None => drop(sum.ranks.insert(process, rank)),
        }
    }
    sum.ranks.len() < before
}
