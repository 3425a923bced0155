//! What the queue keeps of MPI calls: totals always, and a trace while there is room for it.

use trident_core::model::MpiCalls;
use trident_core::model::mpi::{
    self, Communicator, Fate, Membership, Operation, Peer, Process, Rank, Traffic,
};

/// The traced calls that may wait, in about 128 MiB. They have a limit of their own, because one
/// second of a node's trace would otherwise leave no room for the intervals.
pub const MAX_CALLS: usize = 1 << 20;

pub fn drop_trace(calls: &mut MpiCalls) {
    for own in std::mem::take(&mut calls.trace).chunk_by(|a, b| a.process == b.process) {
        let rank = calls.ranks.entry(own[0].process.clone()).or_default();
        rank.untraced_calls = rank.untraced_calls.saturating_add(own.len() as u64);
    }
}

/// Adds to `lasting` the facts that are reported only once: who the running ranks are, which
/// communicators they belong to, and what could not be measured.
pub fn remember(lasting: &mut MpiCalls, calls: &MpiCalls) {
    let who = |rank: &Rank| Rank {
        world: rank.world,
        library: rank.library.clone(),
        is_probed: rank.is_probed,
        since: rank.since,
        fate: rank.fate,
        memberships: rank.memberships.clone(),
        polls_sampled: rank.polls_sampled,
        lost_entries: rank.lost_entries,
        ..Rank::default()
    };
    let ranks = calls.ranks.iter().map(|(process, rank)| (process.clone(), who(rank))).collect();
    let obstacles = calls.obstacles.clone();
    mpi::add(lasting, &MpiCalls { ranks, obstacles, ..MpiCalls::default() });
}

/// What a new file must be told of a job that goes on, so that it is whole in itself.
pub fn reminder(lasting: &MpiCalls) -> MpiCalls {
    let mut reminder = lasting.clone();
    reminder.ranks.retain(|_, rank| rank.fate == Fate::Running);
    for rank in reminder.ranks.values_mut() {
        // The earlier file has the number. This one only needs to know that memberships may be missing.
        rank.lost_entries = rank.lost_entries.min(1);
    }
    reminder
}

/// Roughly the memory that the totals take.
pub fn weight(calls: &MpiCalls) -> usize {
    let operation = |own: &Operation| {
        size_of::<(&str, Operation)>()
            + (own.sizes.len() + own.peers.len()) * size_of::<(Peer, Traffic)>()
    };
    let rank = |own: &Rank| {
        size_of::<(Process, Rank)>()
            + own.operations.values().map(operation).sum::<usize>()
            + own.readings.iter().map(super::reading_weight).sum::<usize>()
            + own.memberships.len() * size_of::<(Communicator, Membership)>()
    };
    calls.ranks.values().map(rank).sum()
}
