//! Which world rank a member of a communicator is.
//!
//! A rank knows only its own membership. The order that `MPI_Comm_split` gives depends on the keys
//! of all members, so it is trusted only if no member can be missing. A wrong peer is worse than
//! none.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::model::mpi::{Communicator, Membership, Peer, Process, Rank};

pub struct CommunicatorRanks {
    /// Maps a communicator and a rank in it to the world rank.
    members: HashMap<(Communicator, u32), u32>,
}

/// What one process reported of its membership of a communicator.
struct Member {
    world_rank: u32,
    membership: Membership,
    /// Every rank of the process's world was recorded completely.
    is_whole: bool,
}

/// Maps world ranks to ranks in one communicator.
type Order = BTreeMap<u32, u32>;

impl CommunicatorRanks {
    pub fn new(ranks: &BTreeMap<Process, Rank>) -> Self {
        let whole = whole_worlds(ranks);
        let mut open: BTreeMap<Communicator, Vec<Member>> = BTreeMap::new();
        for (process, rank) in ranks {
            let is_whole = rank.world.is_some_and(|size| whole.contains(&size));
            for (&communicator, &membership) in &rank.memberships {
                let member = Member { world_rank: process.rank, membership, is_whole };
                open.entry(communicator).or_default().push(member);
            }
        }
        let mut orders = HashMap::new();
        while let Some(first) = open.pop_first() {
            let mut lineage = vec![first];
            while let Some(parent) = lineage.last().and_then(|(_, reported)| parent(reported))
                && let Some(parent) = open.remove_entry(&parent)
            {
                lineage.push(parent);
            }
            for (communicator, reported) in lineage.into_iter().rev() {
                let order = order(&reported, &orders);
                orders.extend(order.map(|order| (communicator, order)));
            }
        }
        let members = orders.into_iter().flat_map(|(communicator, order)| {
            order.into_iter().map(move |(world_rank, rank)| ((communicator, rank), world_rank))
        });
        Self { members: members.collect() }
    }

    pub fn world_rank(&self, peer: Peer) -> Option<u32> {
        match peer {
            Peer::World(rank) => Some(rank),
            Peer::Member(communicator, rank) => self.members.get(&(communicator, rank)).copied(),
            Peer::Unknown => None,
        }
    }
}

/// The sizes of the worlds in which every rank was recorded from its start, and lost no entries.
fn whole_worlds(ranks: &BTreeMap<Process, Rank>) -> BTreeSet<u32> {
    let mut worlds: BTreeMap<u32, (BTreeSet<u32>, bool)> = BTreeMap::new();
    for (process, rank) in ranks {
        let Some(size) = rank.world.filter(|size| process.rank < *size) else { continue };
        let (present, has_holes) = worlds.entry(size).or_default();
        present.insert(process.rank);
        *has_holes |= rank.since.is_some() || rank.lost_entries > 0;
    }
    worlds.retain(|size, (present, has_holes)| present.len() == *size as usize && !*has_holes);
    worlds.into_keys().collect()
}

fn parent(reported: &[Member]) -> Option<Communicator> {
    match reported.first()?.membership {
        Membership::Sorted { parent, .. } => parent,
        Membership::At(_) => None,
    }
}

/// `None` if the reports conflict, as those of two runs of `mpirun` in one job can.
fn order(reported: &[Member], known: &HashMap<Communicator, Order>) -> Option<Order> {
    let members: Vec<_> = reported.chunk_by(|a, b| a.world_rank == b.world_rank).collect();
    if members.iter().any(|same| same.iter().any(|one| one.membership != same[0].membership)) {
        return None;
    }
    let stated = |same: &&[Member]| match same[0].membership {
        Membership::At(rank) => Some((same[0].world_rank, rank)),
        Membership::Sorted { .. } => None,
    };
    if let Some(order) = members.iter().map(stated).collect::<Option<Order>>() {
        let memberships: BTreeSet<_> = order.values().collect();
        return (memberships.len() == order.len()).then_some(order);
    }
    // If several runs had the same members, each world rank is reported equally often.
    if members.iter().any(|same| same.len() != members[0].len()) {
        return None;
    }
    let place = |same: &&[Member]| match same[0] {
        Member {
            world_rank,
            membership: Membership::Sorted { key, parent: from },
            is_whole: true,
        } if from == parent(reported) => {
            let in_parent = match from {
                Some(parent) => *known.get(&parent)?.get(&world_rank)?,
                None => world_rank,
            };
            Some((key, in_parent, world_rank))
        }
        _ => None,
    };
    let mut places = members.iter().map(place).collect::<Option<Vec<_>>>()?;
    places.sort_unstable();
    Some(places.into_iter().map(|(.., world_rank)| world_rank).zip(0..).collect())
}
