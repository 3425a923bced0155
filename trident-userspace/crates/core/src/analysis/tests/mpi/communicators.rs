use jiff::Timestamp;

use crate::analysis::mpi::CommunicatorRanks;
use crate::analysis::mpi::example::{rank, ring};
use crate::model::MpiCalls;
use crate::model::mpi::{Communicator, Membership, Peer, Process};

/// The child's id sorts before its parent's, so the code must look for the parent.
const CHILD: Communicator = Communicator(1);
const PARENT: Communicator = Communicator(2);

/// The world's four ranks, in the order 3, 1, 2, 0. Ranks 0, 2 and 3 split off with equal keys.
fn split() -> MpiCalls {
    let mut calls = ring("a", 0..4);
    for (at, key) in [9, 5, 5, -1].into_iter().enumerate() {
        let memberships = &mut rank(&mut calls, at).memberships;
        memberships.insert(PARENT, Membership::Sorted { key, parent: None });
        if at != 1 {
            memberships.insert(CHILD, Membership::Sorted { key: 0, parent: Some(PARENT) });
        }
    }
    calls
}

fn members(calls: &MpiCalls, communicator: Communicator) -> Vec<u32> {
    let communicators = CommunicatorRanks::new(&calls.ranks);
    (0..5).filter_map(|rank| communicators.world_rank(Peer::Member(communicator, rank))).collect()
}

#[test]
fn a_split_orders_by_key_and_then_by_rank_in_the_parent() {
    assert_eq!(members(&split(), PARENT), [3, 1, 2, 0]);
    assert_eq!(members(&split(), CHILD), [3, 2, 0]);
}

#[test]
fn a_split_is_not_guessed_at_if_a_member_could_be_missing() {
    let flaws: [fn(&mut MpiCalls); 4] = [
        |calls| drop(calls.ranks.pop_last()),
        |calls| rank(calls, 1).since = Some(Timestamp::UNIX_EPOCH),
        |calls| rank(calls, 1).lost_entries = 1,
        |calls| rank(calls, 1).world = None,
    ];
    for flaw in flaws {
        let mut calls = split();
        flaw(&mut calls);
        assert_eq!([members(&calls, PARENT), members(&calls, CHILD)], [[0; 0]; 2]);
    }
}

#[test]
fn a_stated_membership_needs_no_other_rank() {
    let mut calls = ring("a", 2..3);
    rank(&mut calls, 0).memberships.insert(CHILD, Membership::At(1));
    let communicators = CommunicatorRanks::new(&calls.ranks);
    let peers = [Peer::Member(CHILD, 0), Peer::Member(CHILD, 1), Peer::World(3), Peer::Unknown];
    assert_eq!(peers.map(|peer| communicators.world_rank(peer)), [None, Some(2), Some(3), None]);
}

#[test]
fn two_runs_of_mpirun_must_agree_on_the_members() {
    let twice = |change: fn(&mut MpiCalls)| {
        let (mut calls, mut second) = (split(), split());
        change(&mut second);
        let renamed =
            |(process, rank): (Process, _)| (Process { pid: process.pid + 10, ..process }, rank);
        calls.ranks.extend(second.ranks.into_iter().map(renamed));
        members(&calls, CHILD)
    };
    assert_eq!(twice(|_| {}), [3, 2, 0]);
    assert_eq!(twice(|calls| rank(calls, 0).memberships.retain(|id, _| *id == PARENT)), [0; 0]);
    let other_key = |calls: &mut MpiCalls| {
        rank(calls, 0).memberships.insert(PARENT, Membership::Sorted { key: 0, parent: None });
    };
    assert_eq!(twice(other_key), [0; 0]);
}

#[test]
fn impossible_memberships_give_no_world_rank() {
    for membership in [Membership::At(0), Membership::Sorted { key: 0, parent: Some(CHILD) }] {
        let mut calls = ring("a", 0..4);
        for rank in calls.ranks.values_mut() {
            rank.memberships.insert(CHILD, membership);
        }
        assert_eq!(members(&calls, CHILD), [0; 0]);
    }
}
