//! The network that a program needs on processors of a given speed.
//!
//! If communication cost nothing, a run would last as long as its busiest rank computes. To keep
//! up, the network must carry each rank's traffic within that time.

use std::collections::BTreeMap;

use serde::Serialize;

use super::rank::{positions, ratio};
use super::{MpiReport, Volume};
use crate::analysis::units;
use crate::model::mpi::{Kind, Traffic};

/// The kinds of operation that move data. Receives are left out: their senders count that data.
const MOVING: [Kind; 3] = [Kind::Send, Kind::Collective, Kind::OneSided];

/// The rates are those of one rank, in one direction.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Network {
    pub instructions_per_second: f64,
    pub bytes_per_second: f64,
    pub messages_per_second: f64,
}

impl MpiReport<'_> {
    /// The number of messages whose bytes are missing from the ranks' traffic.
    pub(super) fn unknown_sizes(&self) -> u64 {
        let volumes = MOVING.into_iter().filter_map(|kind| self.volume(kind));
        volumes.map(|volume| volume.unknown_sizes).fold(0, u64::saturating_add)
    }

    /// `None` without a processor speed, every rank's instructions, or the messages' sizes.
    pub fn network(&self) -> Option<Network> {
        let speed = self.processor_speed?;
        let mut moved = MOVING.into_iter().filter_map(|kind| self.volume(kind));
        if self.unknown_sizes() > 0 && moved.all(|volume| volume.bytes == 0) {
            return None;
        }
        // The most instructions, bytes and messages of any rank in each world.
        let mut worlds: BTreeMap<_, [f64; 3]> = BTreeMap::new();
        for (position, ranks) in positions(&self.ranks) {
            let operations = || ranks.iter().flat_map(|rank| rank.totals.operations.values());
            let [sent, collective, one_sided] = MOVING.map(|kind| Volume::of(kind, operations()));
            let received = self.received.get(&position).copied().unwrap_or_default();
            let mut load = Traffic {
                messages: sent.messages.max(received.messages),
                bytes: sent.bytes.max(received.bytes),
            };
            // A barrier has no message, and a persistent collective has many for one call.
            load += Traffic {
                messages: collective.calls.max(collective.messages),
                bytes: collective.bytes,
            };
            load += Traffic { messages: one_sided.messages, bytes: one_sided.bytes };
            let counts =
                ranks.iter().map(|rank| Some(rank.totals.application_instructions? as f64));
            let needs = [counts.sum::<Option<_>>()?, load.bytes as f64, load.messages as f64];
            let most = worlds.entry(position.0).or_default();
            most.iter_mut().zip(needs).for_each(|(most, need)| *most = most.max(need));
        }
        let rate = |at: usize| {
            worlds.values().filter_map(|most| ratio(most[at] * speed, most[0])).reduce(f64::max)
        };
        Some(Network {
            instructions_per_second: speed,
            bytes_per_second: rate(1)?,
            messages_per_second: rate(2)?,
        })
    }
}

impl Network {
    pub fn sentence(self) -> String {
        format!(
            "To keep up with ranks that each run {} instructions a second, the network must carry \
             at least {} and {} messages a second for each rank.",
            units::ratio(self.instructions_per_second),
            units::bandwidth(self.bytes_per_second),
            units::ratio(self.messages_per_second),
        )
    }
}
