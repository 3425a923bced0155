//! Keeps a job small that runs `mpirun` over and over for months.

use crate::model::{
    MpiCalls,
    mpi::{Fate, Process, Rank, add_rank},
};

/// Past `limit` processes, adds each ended one to an earlier one that played the same part.
/// Says whether there were any.
pub fn condense(sum: &mut MpiCalls, limit: usize) -> bool {
    let before = sum.ranks.len();
    if before <= limit {
        return false;
    }
    for (process, rank) in std::mem::take(&mut sum.ranks) {
        // They come in order, so the range holds only those of its rank and host.
        let earlier = sum.ranks.range_mut(Process { pid: 0, ..process.clone() }..);
        let mut earlier = earlier.map(|(_, own)| own).filter(|_| rank.fate != Fate::Running);
        let is_like = |own: &&mut Rank| {
            (own.fate, own.world, own.is_probed, &own.library, &own.memberships)
                == (rank.fate, rank.world, rank.is_probed, &rank.library, &rank.memberships)
        };
        match earlier.find(is_like) {
            Some(own) => add_rank(own, &rank),
            None => drop(sum.ranks.insert(process, rank)),
        }
    }
    sum.ranks.len() < before
}
