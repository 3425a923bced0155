//! Turns what a rank has counted since it was last reported into a part of a record.

use std::{collections::BTreeMap, sync::Arc};

use trident_core::model::mpi::{Call, Fate, Kind, Operation, Peer, Process, Rank, Size, Traffic};
use trident_mpi::{
    board::{self, Header, Key, NO_PEER, UNKNOWN, stage, total},
    interface::INTERFACES,
};

use super::{board::Snapshot, clock::Clock, threads::Counts};
use crate::sources::mpi::OPERATIONS;

/// No world is larger.
const MAX_RANKS: u32 = 1 << 26;

/// Zero, the sampled polls, is only the probes'.
fn function(operation: u16) -> Option<&'static (Arc<str>, Kind)> {
    OPERATIONS.get(usize::from(operation)).filter(|_| operation != 0)
}

pub fn library(header: &Header) -> Option<&'static str> {
    Some(INTERFACES.get(usize::try_from(header.interface).ok()?)?.name)
}

/// Its rank and the size of its world, once `MPI_Init` has returned.
pub fn position(header: &Header) -> Option<(u32, u32)> {
    let (rank, size) = (header.rank.try_into().ok()?, header.world_size.try_into().ok()?);
    (rank < size && size <= MAX_RANKS).then_some((rank, size))
}

/// The highest that a total has been. One that is read while a call ends can be low for a moment.
#[derive(Clone, Copy, Default)]
struct Reported(u64);

impl Reported {
    fn gain(&mut self, now: u64) -> u64 {
        let gain = now.saturating_sub(self.0);
        self.0 += gain;
        gain
    }
}

#[derive(Default)]
pub struct Account {
    totals: BTreeMap<Key, [Reported; 3]>,
    application_ns: Reported,
    mpi_ns: Reported,
    application_instructions: Reported,
    probe_ns: Reported,
    lost_entries: Reported,
    untraced_calls: Reported,
    /// The calls that have gone into the trace.
    traced: u64,
}

/// All that was read of a rank at the end of an interval, in this order.
pub struct Look<'a> {
    pub clock: &'a Clock,
    pub counts: Option<Counts>,
    pub snapshot: Snapshot,
    /// When its process ended.
    pub ended_at: Option<u64>,
}

impl Account {
    /// The entries that it holds.
    pub fn len(&self) -> usize {
        self.totals.len()
    }

    /// Its calls, and the time and instructions in and between them, up to this moment.
    pub fn gain(&mut self, Look { clock, counts, snapshot, ended_at }: Look, world: u32) -> Rank {
        let Snapshot { header, slots, mut totals, unread } = snapshot;
        let now = ended_at.unwrap_or(clock.now);
        let (mut excluded, mut times) = (0_u64, [0_u64; 2]);
        for (number, slot) in slots.iter().enumerate() {
            let is_inside = slot.operation != 0;
            let count = counts.as_ref().and_then(|own| own.each.get(&slot.tid.try_into().ok()?));
            let count = count.filter(|_| is_inside).copied().unwrap_or(0);
            let instructions = count.saturating_sub(slot.entered_instructions);
            excluded = excluded.saturating_add(slot.excluded).saturating_add(instructions);
            if let Ok(operation @ 1..) = slot.operation.try_into() {
                let own =
                    totals.entry(Key { what: total::CALLS, operation, number: 0 }).or_default();
                own[1] = own[1].saturating_add(now.saturating_sub(slot.since));
                own[2] = own[2].saturating_add(instructions);
            }
            if number == 0 && header.stage != stage::STARTING {
                let end = if header.stage == stage::FINALIZED { header.finalized_at } else { now };
                times = [slot.application_ticks, slot.mpi_ticks];
                let present = &mut times[usize::from(is_inside)];
                *present = present.saturating_add(end.saturating_sub(slot.since));
            }
        }
        let calls = slots.iter().map(|own| own.timed_calls).fold(0, u64::saturating_add);
        let own = counts.map(|own| own.total.saturating_sub(excluded));
        Rank {
            world: Some(world),
            library: library(&header).unwrap_or_default().into(),
            fate: match header.stage {
                stage::FINALIZED => Fate::Finalized,
                _ if ended_at.is_some() => Fate::Crashed,
                _ => Fate::Running,
            },
            application_ns: self.application_ns.gain(clock.ns(times[0])),
            mpi_ns: self.mpi_ns.gain(clock.ns(times[1])),
            application_instructions: own.map(|own| self.application_instructions.gain(own)),
            operations: self.operations(totals, clock, world, own.is_some()),
            polls_sampled: slots.iter().any(|own| own.untimed_polls != 0),
            probe_ns: self.probe_ns.gain(clock.ns(calls.saturating_mul(header.call_ticks))),
            lost_entries: self.lost_entries.gain(header.lost_entries.saturating_add(unread)),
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
            let gains = std::array::from_fn(|at| reported[at].gain(now[at]));
            if gains == [0; 3] {
                continue;
            }
            let [first, second, third] = gains;
            let instructions = is_counted.then_some(0);
            let new = || Operation { kind: *kind, instructions, ..Operation::default() };
            let own = all.entry(name.clone()).or_insert_with(new);
            let traffic = Traffic { messages: first, bytes: second };
            match key.what {
                total::CALLS => {
                    (own.calls, own.ns) = (first, second);
                    own.instructions = is_counted.then_some(third);
                }
                total::SIZE => {
                    let bits = u8::try_from(key.number).ok().filter(|bits| *bits <= 64);
                    *own.sizes.entry(bits.map_or(Size::Unknown, Size::Bits)).or_default() +=
                        traffic;
                }
                _ => *own.peers.entry(peer(key.number, world)).or_default() += traffic,
            }
        }
        all
    }

    /// Call after [`Self::gain`], with the calls that were drained after its snapshot. Of those that
    /// were counted, so many had yet to end.
    pub fn trace(
        &mut self,
        (process, rank): (&Process, &mut Rank),
        calls: Vec<board::Call>,
        unended: u64,
        clock: &Clock,
    ) -> Vec<Call> {
        let (world, is_counted) =
            (rank.world.unwrap_or(0), rank.application_instructions.is_some());
        let convert = |call: board::Call| {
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
        let counted = counted.map(|(_, own)| own[0].0).fold(0, u64::saturating_add);
        rank.untraced_calls =
            self.untraced_calls.gain(counted.saturating_sub(self.traced + unended));
        calls
    }
}

fn peer(number: u32, world: u32) -> Peer {
    if number < world { Peer::World(number) } else { Peer::Unknown }
}
