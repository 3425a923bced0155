//! Takes what the probes have counted out of the kernel's table.

use std::{
    collections::{BTreeMap, HashMap},
    io,
    ops::Range,
    sync::Arc,
};

use aya::maps::{self, IterableMap, MapData};
use trident_ebpf::{
    MAX_COUNTERS,
    mpi::{Key, among, total},
};

use super::functions::{FUNCTIONS, Set};
use crate::{
    collect::scaled,
    model::{
        Group, Reading,
        mpi::{Communicator, Operation, Peer, Rank, Seat, Size, Traffic},
    },
    sys::{self, Plain},
};

/// For each row of counters: the groups that could have counted, and the places of those that did.
pub type Rows = Vec<Vec<(Arc<Group>, Option<Range<usize>>)>>;

pub struct Totals {
    map: maps::HashMap<MapData, Plain<Key>, [u64; 3]>,
    seen: HashMap<Key, [u64; 3]>,
}

/// What one rank has counted since it was last reported.
#[derive(Default)]
pub struct Counted {
    rank: Rank,
    /// By row.
    windows: BTreeMap<u16, Windows>,
}

#[derive(Default)]
struct Windows {
    /// The time that they stand for, and their own.
    ns: [u64; 2],
    counts: [u64; MAX_COUNTERS],
}

impl Totals {
    pub fn new(map: maps::HashMap<MapData, Plain<Key>, [u64; 3]>) -> Self {
        Self { map, seen: HashMap::new() }
    }

    /// Hands on what each entry has gained, and deletes those that `is_closed` says no probe can
    /// write to any more.
    pub fn take(
        &mut self,
        is_closed: impl Fn(&Key) -> bool,
        mut gained: impl FnMut(&Key, [u64; 3]),
    ) -> io::Result<()> {
        for (key, now) in sys::entries::<Key, [u64; 3]>(self.map.map())? {
            let before = if is_closed(&key) {
                let _ = self.map.remove(&Plain(key));
                self.seen.remove(&key)
            } else {
                self.seen.insert(key, now)
            };
            match before {
                Some(before) if before == now => {}
                Some(before) if key.what != total::SORTED_SEAT => {
                    gained(&key, std::array::from_fn(|at| now[at].wrapping_sub(before[at])));
                }
                _ => gained(&key, now),
            }
        }
        Ok(())
    }
}

pub fn peer(members: u64, number: u32) -> Option<Peer> {
    Some(match members {
        among::NO_PEER => return None,
        among::WORLD => Peer::World(number),
        among::UNKNOWN => Peer::Unknown,
        members => Peer::Member(Communicator(members), number),
    })
}

impl Counted {
    pub fn add(&mut self, key: &Key, [first, second, third]: [u64; 3]) {
        let members = Communicator(key.among);
        match key.what {
            total::SEAT => drop(self.rank.seats.insert(members, Seat::At(key.number))),
            // Its parent is yet to be written.
            total::SORTED_SEAT if second == 0 => {}
            total::SORTED_SEAT => {
                let parent = (second != among::WORLD).then_some(Communicator(second));
                self.rank
                    .seats
                    .insert(members, Seat::Sorted { key: key.number.cast_signed(), parent });
            }
            total::WINDOWS => {
                let own = &mut self.windows.entry(key.operation).or_default().ns;
                *own = [own[0] + first, own[1] + second];
            }
            total::COUNT => {
                let own = self.windows.entry(key.operation).or_default();
                own.counts[key.number as usize % MAX_COUNTERS] += first;
            }
            what => {
                let Some(operation) = self.operation(key.operation) else { return };
                let traffic = Traffic { messages: first, bytes: second };
                if what == total::CALLS {
                    operation.calls += first;
                    operation.ns += second;
                    *operation.instructions.get_or_insert(0) += third;
                } else if what == total::SIZE {
                    let size = key.number.try_into().map_or(Size::Unknown, Size::Bits);
                    *operation.sizes.entry(size).or_default() += traffic;
                } else if let Some(peer) = peer(key.among, key.number) {
                    *operation.peers.entry(peer).or_default() += traffic;
                }
            }
        }
    }

    fn operation(&mut self, number: u16) -> Option<&mut Operation> {
        let function = FUNCTIONS.get(usize::from(number))?;
        let new =
            || Operation { kind: function.kind, instructions: Some(0), ..Operation::default() };
        let is_reported = Set::of(function.probe) != Set::Questions;
        is_reported.then(|| self.rank.operations.entry(function.name.clone()).or_insert_with(new))
    }

    /// Its operations, seats and readings.
    pub fn finish(mut self, rows: &Rows, is_counted: bool) -> Rank {
        if !is_counted {
            self.rank.operations.values_mut().for_each(|own| own.instructions = None);
        }
        let mut groups: Vec<&Arc<Group>> = Vec::new();
        for (group, _) in rows.iter().flatten() {
            if !groups.contains(&group) {
                groups.push(group);
            }
        }
        self.rank.readings =
            groups.into_iter().filter_map(|group| self.reading(rows, group)).collect();
        self.rank
    }

    fn reading(&self, rows: &Rows, group: &Arc<Group>) -> Option<Reading> {
        let (mut span_ns, mut on, mut counts) = (0, [0; 2], vec![0; group.series.len()]);
        for (row, windows) in &self.windows {
            let row = rows.get(usize::from(*row))?;
            let Some((_, places)) = row.iter().find(|(own, _)| own == group) else { continue };
            span_ns += windows.ns[0];
            if let Some(places) = places.clone() {
                on = [on[0] + windows.ns[0], on[1] + windows.ns[1]];
                counts.iter_mut().zip(&windows.counts[places]).for_each(|(sum, own)| *sum += own);
            }
        }
        let share = on[1] as f64 / on[0].max(1) as f64;
        let values = counts.into_iter().map(|count| scaled(count, share).cast_signed()).collect();
        (span_ns != 0).then(|| Reading { group: group.clone(), span_ns, counted_ns: on[1], values })
    }
}
