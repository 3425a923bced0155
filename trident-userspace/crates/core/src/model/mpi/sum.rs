//! Adds up records of MPI calls. Their order does not matter.

use std::collections::BTreeMap;

use super::{Fate, MpiCalls, Operation, Process, Rank, Traffic};

/// Adds the totals and the obstacles. The trace is left out, as it has no bound.
pub fn add(sum: &mut MpiCalls, more: &MpiCalls) {
    for (process, rank) in &more.ranks {
        add_rank(sum.ranks.entry(process.clone()).or_default(), rank);
    }
    sum.obstacles.extend(more.obstacles.iter().cloned());
}

pub fn add_rank(sum: &mut Rank, more: &Rank) {
    sum.world = sum.world.or(more.world);
    if sum.library.is_empty() {
        sum.library = more.library.clone();
    }
    sum.since = sum.since.into_iter().chain(more.since).min();
    sum.fate = sum.fate.max(more.fate);
    sum.is_probed |= more.is_probed;
    sum.polls_sampled |= more.polls_sampled;
    grow(&mut sum.application_ns, more.application_ns);
    grow(&mut sum.mpi_ns, more.mpi_ns);
    grow(&mut sum.probe_ns, more.probe_ns);
    grow(&mut sum.lost_entries, more.lost_entries);
    grow(&mut sum.untraced_calls, more.untraced_calls);
    grow_known(&mut sum.application_instructions, more.application_instructions);
    for reading in &more.readings {
        reading.add_to(&mut sum.readings);
    }
    for (name, operation) in &more.operations {
        add_operation(sum.operations.entry(name.clone()).or_default(), operation);
    }
    sum.memberships.extend(&more.memberships);
}

pub fn add_operation(sum: &mut Operation, more: &Operation) {
    // `Kind::Other` is the default and sorts last, so any known kind replaces it.
    sum.kind = sum.kind.min(more.kind);
    grow(&mut sum.calls, more.calls);
    grow(&mut sum.ns, more.ns);
    grow_known(&mut sum.instructions, more.instructions);
    add_traffic(&mut sum.sizes, &more.sizes);
    add_traffic(&mut sum.peers, &more.peers);
}

fn add_traffic<K: Copy + Ord>(sum: &mut BTreeMap<K, Traffic>, more: &BTreeMap<K, Traffic>) {
    for (key, traffic) in more {
        *sum.entry(*key).or_default() += *traffic;
    }
}

fn grow(sum: &mut u64, more: u64) {
    *sum = sum.saturating_add(more);
}

fn grow_known(sum: &mut Option<u64>, more: Option<u64>) {
    if let Some(more) = more {
        grow(sum.get_or_insert(0), more);
    }
}

/// Bounds the memory of a job that runs `mpirun` over and over for months.
///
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
