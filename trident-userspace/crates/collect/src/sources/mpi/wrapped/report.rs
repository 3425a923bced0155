//! Turns what a rank has counted since its last report into its part of a record.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use trident_core::model::mpi::{Call, Fate, Kind, Operation, Peer, Process, Rank, Size, Traffic};
use trident_mpi::interface::INTERFACES;
use trident_mpi::shared_totals::{self, Header, Key, NO_PEER, UNKNOWN, stage, ticks, total};

use super::threads::Counts;
use super::totals_file::Snapshot;
use crate::sources::mpi::OPERATIONS;
use crate::sources::scaled;

/// No world is larger.
const MAX_RANKS: u32 = 1 << 26;

/// Operation zero, the sampled polls, is used only by the probes.
fn function(operation: u16) -> Option<&'static (Arc<str>, Kind)> {
    OPERATIONS.get(usize::from(operation)).filter(|_| operation != 0)
}

pub fn library(header: &Header) -> Option<&'static str> {
    Some(INTERFACES.get(usize::try_from(header.interface).ok()?)?.name)
}

/// The process's rank and the size of its world, once `MPI_Init` has returned.
pub fn position(header: &Header) -> Option<(u32, u32)> {
    let (rank, size) = (header.rank.try_into().ok()?, header.world_size.try_into().ok()?);
    (rank < size && size <= MAX_RANKS).then_some((rank, size))
}

/// The highest value that a total has had. A total can read low while a call is ending.
#[derive(Clone, Copy, Default)]
struct HighWater(u64);

impl HighWater {
    fn increase(&mut self, now: u64) -> u64 {
        let increase = now.saturating_sub(self.0);
        self.0 += increase;
        increase
    }
}

#[derive(Default)]
pub struct Reported {
    totals: BTreeMap<Key, [HighWater; 3]>,
    application_ns: HighWater,
    mpi_ns: HighWater,
    application_instructions: HighWater,
    probe_ns: HighWater,
    lost_entries: HighWater,
    untraced_calls: HighWater,
    /// The calls that have gone into the trace.
    traced: u64,
}

impl Reported {
    /// The number of entries that are remembered.
    pub fn len(&self) -> usize {
        self.totals.len()
    }

    /// The rank's calls since the last report, with the time and instructions in and between them.
    /// The clock, the counts and the snapshot must have been read in that order. `ended_at` is when
    /// the rank's process ended, in ticks.
    pub fn increase(
        &mut self,
        clock: &Clock,
        counts: Option<Counts>,
        snapshot: Snapshot,
        ended_at: Option<u64>,
        world: u32,
    ) -> Rank {
        let Snapshot { header, slots, mut totals, unread } = snapshot;
        let now = ended_at.unwrap_or(clock.now);
        let (mut excluded, mut times) = (0_u64, [0_u64; 2]);
        for (number, slot) in slots.iter().enumerate() {
            let is_inside = slot.operation != 0;
            let count =
                counts.as_ref().and_then(|counts| counts.each.get(&slot.tid.try_into().ok()?));
            let count = count.filter(|_| is_inside).copied().unwrap_or(0);
            let instructions = count.saturating_sub(slot.entered_instructions);
            excluded = excluded.saturating_add(slot.excluded).saturating_add(instructions);
            if let Ok(operation @ 1..) = slot.operation.try_into() {
                let sums =
                    totals.entry(Key { what: total::CALLS, operation, number: 0 }).or_default();
                sums[1] = sums[1].saturating_add(now.saturating_sub(slot.since));
                sums[2] = sums[2].saturating_add(instructions);
            }
            if number == 0 && header.stage != stage::STARTING {
                let end = if header.stage == stage::FINALIZED { header.finalized_at } else { now };
                times = [slot.application_ticks, slot.mpi_ticks];
                let present = &mut times[usize::from(is_inside)];
                *present = present.saturating_add(end.saturating_sub(slot.since));
            }
        }
        let calls = slots.iter().map(|slot| slot.timed_calls).fold(0, u64::saturating_add);
        let application = counts.map(|counts| counts.total.saturating_sub(excluded));
        Rank {
            world: Some(world),
            library: library(&header).unwrap_or_default().into(),
            fate: match header.stage {
                stage::FINALIZED => Fate::Finalized,
                _ if ended_at.is_some() => Fate::Crashed,
                _ => Fate::Running,
            },
            application_ns: self.application_ns.increase(clock.ns(times[0])),
            mpi_ns: self.mpi_ns.increase(clock.ns(times[1])),
            application_instructions: application
                .map(|now| self.application_instructions.increase(now)),
            operations: self.operations(totals, clock, world, application.is_some()),
            polls_sampled: slots.iter().any(|slot| slot.untimed_polls != 0),
            probe_ns: self.probe_ns.increase(clock.ns(calls.saturating_mul(header.call_ticks))),
            lost_entries: self.lost_entries.increase(header.lost_entries.saturating_add(unread)),
            ..Rank::default()
        }
    }

    fn operations(
        &mut self,
        totals: BTreeMap<Key, [u64; 3]>,
        clock: &Clock,
        world: u32,
        is_counted: bool,
    ) -> BTreeMap<Arc<str>, Operation> {
        let mut all: BTreeMap<_, Operation> = BTreeMap::new();
        for (key, mut now) in totals {
            let Some((name, kind)) = function(key.operation) else { continue };
            if key.what == total::CALLS {
                now[1] = clock.ns(now[1]);
            }
            let reported = self.totals.entry(key).or_default();
            let increases = std::array::from_fn(|at| reported[at].increase(now[at]));
            if increases == [0; 3] {
                continue;
            }
            let [first, second, third] = increases;
            let instructions = is_counted.then_some(0);
            let new = || Operation { kind: *kind, instructions, ..Operation::default() };
            let operation = all.entry(name.clone()).or_insert_with(new);
            let traffic = Traffic { messages: first, bytes: second };
            match key.what {
                total::CALLS => {
                    (operation.calls, operation.ns) = (first, second);
                    operation.instructions = is_counted.then_some(third);
                }
                total::SIZE => {
                    let bits = u8::try_from(key.number).ok().filter(|bits| *bits <= 64);
                    *operation.sizes.entry(bits.map_or(Size::Unknown, Size::Bits)).or_default() +=
                        traffic;
                }
                _ => *operation.peers.entry(peer(key.number, world)).or_default() += traffic,
            }
        }
        all
    }

    /// Call this after [`Self::increase`], with the calls that were drained after its snapshot.
    /// `unended` is the number of counted calls that had yet to return.
    pub fn trace(
        &mut self,
        (process, rank): (&Process, &mut Rank),
        calls: Vec<shared_totals::Call>,
        unended: u64,
        clock: &Clock,
    ) -> Vec<Call> {
        let (world, is_counted) =
            (rank.world.unwrap_or(0), rank.application_instructions.is_some());
        let convert = |call: shared_totals::Call| {
            let key = Key::unpack(call.key);
            let operation = function(key.operation)?.0.clone();
            self.traced += u64::from(key.what == total::CALLS);
            Some(Call {
                process: process.clone(),
                tid: call.tid.try_into().ok()?,
                operation,
                start: clock.time_of(call.start),
                ns: Some(clock.ns(call.ticks)),
                peer: (key.number != NO_PEER).then(|| peer(key.number, world)),
                bytes: (call.bytes != UNKNOWN).then_some(call.bytes),
                application_instructions: is_counted.then_some(call.application_instructions),
            })
        };
        let calls = calls.into_iter().filter_map(convert).collect();
        let counted = self.totals.iter().filter(|(key, _)| key.what == total::CALLS);
        let counted = counted.map(|(_, totals)| totals[0].0).fold(0, u64::saturating_add);
        rank.untraced_calls =
            self.untraced_calls.increase(counted.saturating_sub(self.traced + unended));
        calls
    }
}

fn peer(number: u32, world: u32) -> Peer {
    if number < world { Peer::World(number) } else { Peer::Unknown }
}

#[derive(Clone, Copy)]
pub struct Moment {
    pub ticks: u64,
    time: Duration,
}

impl Moment {
    /// Takes a few tries, and keeps the one that was interrupted the least.
    pub fn now() -> Self {
        let try_once = || {
            let (before, time, after) = (ticks(), sys::monotonic(), ticks());
            (after.wrapping_sub(before), Self { ticks: before.midpoint(after), time })
        };
        (0..4).map(|_| try_once()).fold(try_once(), |a, b| if a.0 <= b.0 { a } else { b }).1
    }
}

/// Turns the ticks of the CPU's clock, by which the wrapper times calls, into nanoseconds.
pub struct Clock {
    pub now: u64,
    time_of_day: Timestamp,
    ns_per_tick: f64,
}

impl Clock {
    /// Measures the clock's rate over the time since `start`.
    pub fn since(start: Moment) -> Self {
        let (now, time_of_day) = (Moment::now(), Timestamp::now());
        let ticks = now.ticks.saturating_sub(start.ticks).max(1);
        let ns_per_tick = now.time.saturating_sub(start.time).as_nanos() as f64 / ticks as f64;
        Self { now: now.ticks, time_of_day, ns_per_tick }
    }

    pub fn ns(&self, ticks: u64) -> u64 {
        scaled(ticks, self.ns_per_tick)
    }

    pub fn time_of(&self, ticks: u64) -> Timestamp {
        let ago = Duration::from_nanos(self.ns(self.now.saturating_sub(ticks)));
        self.time_of_day.saturating_sub(ago).unwrap_or(self.time_of_day)
    }
}
