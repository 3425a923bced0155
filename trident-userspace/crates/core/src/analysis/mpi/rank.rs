//! One rank's figures.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crate::model::Host;
use crate::model::mpi::{Kind, Operation, Process, Rank, Size, Traffic};

pub struct RankReport<'a> {
    pub process: &'a Process,
    pub totals: &'a Rank,
    /// What the rank sent point to point.
    pub sent: Volume,
    /// What the other ranks sent to this one, if all of that is known.
    pub received: Option<Traffic>,
    pub(super) host: &'a Host,
}

/// The sums of all operations of one kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Volume {
    pub calls: u64,
    pub messages: u64,
    /// The bytes of the messages whose size is known.
    pub bytes: u64,
    pub unknown_sizes: u64,
}

/// The size of a world, and a rank in it. Successive runs of `mpirun` can have the same position.
pub(super) type Position = (Option<u32>, u32);

impl<'a> RankReport<'a> {
    pub(super) fn new(process: &'a Process, totals: &'a Rank, host: &'a Host) -> Self {
        let sent = Volume::of(Kind::Send, totals.operations.values());
        Self { process, totals, sent, received: None, host }
    }

    pub(super) fn position(&self) -> Position {
        (self.totals.world, self.process.rank)
    }

    pub fn application_seconds(&self) -> f64 {
        self.totals.application_ns as f64 / 1e9
    }

    pub fn mpi_seconds(&self) -> f64 {
        self.totals.mpi_ns as f64 / 1e9
    }

    pub fn seconds(&self) -> f64 {
        self.application_seconds() + self.mpi_seconds()
    }

    /// The instructions inside MPI. Like the times, they leave out `MPI_Init` and `MPI_Finalize`.
    pub fn mpi_instructions(&self) -> Option<u64> {
        self.totals.application_instructions?;
        let calls = self.totals.operations.values().filter(|call| call.kind != Kind::Lifetime);
        Some(calls.filter_map(|call| call.instructions).fold(0, u64::saturating_add))
    }

    pub fn instructions_per_byte(&self) -> Option<f64> {
        per(self.totals.application_instructions, self.sent.bytes)
    }

    pub fn instructions_per_message(&self) -> Option<f64> {
        per(self.totals.application_instructions, self.sent.messages)
    }

    /// The share of the rank's time that went on counting its calls.
    pub fn perturbation(&self) -> Option<f64> {
        ratio(self.totals.probe_ns as f64 / 1e9, self.seconds())
    }

    pub fn sends(&self) -> impl Iterator<Item = &'a Operation> + use<'a> {
        self.totals.operations.values().filter(|call| call.kind == Kind::Send)
    }
}

impl Volume {
    pub fn of<'a>(kind: Kind, operations: impl Iterator<Item = &'a Operation>) -> Self {
        let (mut calls, mut unknown_sizes, mut traffic) = (0_u64, 0_u64, Traffic::default());
        for operation in operations.filter(|call| call.kind == kind) {
            calls = calls.saturating_add(operation.calls);
            unknown_sizes = unknown_sizes.saturating_add(operation.unknown_sizes());
            traffic += moved(operation);
        }
        Self { calls, bytes: traffic.bytes, messages: traffic.messages, unknown_sizes }
    }

    /// `None` in place of a zero that may be due to unknown sizes.
    pub fn known_bytes(self) -> Option<u64> {
        (self.bytes > 0 || self.unknown_sizes == 0).then_some(self.bytes)
    }
}

/// All the operation's messages, and the bytes of those whose size is known.
pub fn moved(operation: &Operation) -> Traffic {
    let mut sum = Traffic::default();
    operation.sizes.values().for_each(|traffic| sum += *traffic);
    sum
}

pub fn byte_range(size: Size) -> Option<RangeInclusive<u64>> {
    let Size::Bits(bits) = size else { return None };
    let most = u64::MAX.unbounded_shr(u64::BITS.saturating_sub(bits.into()));
    Some(most.div_ceil(2)..=most)
}

/// The ranks at each position.
pub(super) fn positions<'r, 'a>(
    ranks: &'r [RankReport<'a>],
) -> BTreeMap<Position, Vec<&'r RankReport<'a>>> {
    let mut positions: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for rank in ranks {
        positions.entry(rank.position()).or_default().push(rank);
    }
    positions
}

pub(super) fn per(instructions: Option<u64>, amount: u64) -> Option<f64> {
    ratio(instructions? as f64, amount as f64)
}

pub(super) fn ratio(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| part / whole)
}
