//! Reads what the probes have counted from the kernel's map.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::ops::Range;
use std::sync::Arc;

use aya::maps::{self, IterableMap, MapData};
use sys::Plain;
use trident_core::model::mpi::{Operation, Peer, Rank, Size, Traffic};
use trident_core::model::{Group, Reading};
use trident_ebpf::MAX_COUNTERS;
use trident_ebpf::mpi::{APPLICATION, Clocks, Key, total};

use crate::plan::distinct;
use crate::sources::mpi::OPERATIONS;
use crate::sources::scaled;

/// For each counter set: the groups that could have counted, and the indices of the counters of
/// those that did.
pub type Rows = Vec<Vec<(Arc<Group>, Option<Range<usize>>)>>;

pub struct Totals {
    map: maps::HashMap<MapData, Plain<Key>, [u64; 2]>,
    seen: HashMap<Key, [u64; 2]>,
}

/// What one rank has counted since it was last reported.
#[derive(Default)]
pub struct Counted {
    rank: Rank,
    /// By the row of their counter set.
    windows: BTreeMap<u16, Windows>,
}

#[derive(Default)]
struct Windows {
    /// The time that the windows stand for, and their actual time.
    ns: [u64; 2],
    counts: [u64; MAX_COUNTERS],
}

impl Totals {
    pub fn new(map: maps::HashMap<MapData, Plain<Key>, [u64; 2]>) -> Self {
        Self { map, seen: HashMap::new() }
    }

    /// Passes each entry's increase to `gained`. Deletes the entries that `is_closed` says no probe
    /// can write to any more.
    pub fn take(
        &mut self,
        is_closed: impl Fn(&Key) -> bool,
        mut gained: impl FnMut(&Key, [u64; 2]),
    ) -> io::Result<()> {
        for (key, now) in sys::entries::<Key, [u64; 2]>(self.map.map())? {
            let before = if is_closed(&key) {
                let _ = self.map.remove(&Plain(key));
                self.seen.remove(&key)
            } else {
                self.seen.insert(key, now)
            };
            if before != Some(now) {
                let before = before.unwrap_or_default();
                gained(&key, std::array::from_fn(|at| now[at].wrapping_sub(before[at])));
            }
        }
        Ok(())
    }
}

pub fn peer(number: u64) -> Peer {
    u32::try_from(number).ok().filter(|rank| *rank != u32::MAX).map_or(Peer::Unknown, Peer::World)
}

impl Counted {
    pub fn add(&mut self, key: &Key, [first, second]: [u64; 2]) {
        match key.what {
            total::WINDOWS => {
                let ns = &mut self.windows.entry(key.operation).or_default().ns;
                *ns = [ns[0] + first, ns[1] + second];
            }
            total::COUNT => {
                let windows = self.windows.entry(key.operation).or_default();
                windows.counts[key.number as usize % MAX_COUNTERS] += first;
            }
            what => {
                let Some(operation) = self.operation(key.operation) else { return };
                let traffic = Traffic { messages: first, bytes: second };
                if what == total::CALLS {
                    operation.calls += first;
                    operation.ns += second;
                } else if what == total::SIZE {
                    let size = key.number.try_into().map_or(Size::Unknown, Size::Bits);
                    *operation.sizes.entry(size).or_default() += traffic;
                } else {
                    *operation.peers.entry(peer(key.number.into())).or_default() += traffic;
                }
            }
        }
    }

    /// Call this when a thread ends or is no longer measured. The time since its last sample, and
    /// the CPU time that no tick has charged, go to the place where that sample found it.
    pub fn add_unsampled(&mut self, clocks: &Clocks, now_ns: u64) {
        if clocks.sampled_ns == 0 {
            return;
        }
        let ns = now_ns.saturating_sub(clocks.sampled_ns)
            + clocks.sampled_cpu_ns.saturating_sub(clocks.ticked_cpu_ns);
        let timed = if clocks.was_timed == 0 { 0 } else { ns };
        if clocks.place == APPLICATION {
            self.rank.application_ns += timed;
        } else if let Some(operation) =
            clocks.place.try_into().ok().and_then(|number| self.operation(number))
        {
            operation.ns += ns;
            self.rank.mpi_ns += timed;
        }
    }

    fn operation(&mut self, number: u16) -> Option<&mut Operation> {
        let (name, kind) = OPERATIONS.get(usize::from(number))?;
        let new = || Operation { kind: *kind, ..Operation::default() };
        Some(self.rank.operations.entry(name.clone()).or_insert_with(new))
    }

    /// The rank's operations and readings, and the time that the kernel's totals lack.
    pub fn finish(mut self, rows: &Rows) -> Rank {
        let groups = distinct(rows.iter().flatten().map(|(group, _)| group));
        self.rank.readings = groups.iter().filter_map(|group| self.reading(rows, group)).collect();
        self.rank
    }

    fn reading(&self, rows: &Rows, group: &Arc<Group>) -> Option<Reading> {
        let (mut span_ns, mut on, mut counts) = (0, [0; 2], vec![0; group.series.len()]);
        for (row, windows) in &self.windows {
            let row = rows.get(usize::from(*row))?;
            let Some((_, places)) = row.iter().find(|(other, _)| other == group) else { continue };
            span_ns += windows.ns[0];
            if let Some(places) = places.clone() {
                on = [on[0] + windows.ns[0], on[1] + windows.ns[1]];
                for (sum, count) in counts.iter_mut().zip(&windows.counts[places]) {
                    *sum += count;
                }
            }
        }
        let share = on[1] as f64 / on[0].max(1) as f64;
        let values = counts.into_iter().map(|count| scaled(count, share).cast_signed()).collect();
        (span_ns != 0).then(|| Reading { group: group.clone(), span_ns, counted_ns: on[1], values })
    }
}
