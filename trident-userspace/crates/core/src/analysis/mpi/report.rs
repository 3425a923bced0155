//! A job's figures over all its ranks.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    CommunicatorRanks, Efficiency, RankReport, Volume,
    rank::{Position, per, positions, ratio},
};
use crate::{
    analysis::Amount,
    catalog::Catalog,
    model::{
        Host, MpiCalls, Note,
        mpi::{Kind, Operation, Traffic, add_operation},
    },
};

pub struct MpiReport<'a> {
    /// One for each process, in the order of their world ranks. Empty if none was measured.
    pub ranks: Vec<RankReport<'a>>,
    /// Summed over all ranks.
    pub operations: BTreeMap<Arc<str>, Operation>,
    /// The operations whose time is partly from samples.
    estimated: BTreeSet<&'a str>,
    pub efficiency: Option<Efficiency>,
    pub notes: Vec<Note>,
    /// Each rank's instructions a second, on the machine that the user asks about.
    pub processor_speed: Option<f64>,
    /// What the measured ranks sent to each position.
    pub(super) received: BTreeMap<Position, Traffic>,
    /// Sent messages whose destination is not known.
    pub(super) unaddressed: u64,
    pub(super) catalog: &'a Catalog,
    communicators: CommunicatorRanks,
}

impl<'a> MpiReport<'a> {
    /// [`super::report`] adds the notes.
    pub(super) fn new(
        calls: &'a MpiCalls,
        catalog: &'a Catalog,
        host: impl Fn(&str) -> &'a Host,
    ) -> Self {
        let ranks: Vec<_> = (calls.ranks.iter())
            .map(|(process, totals)| RankReport::new(process, totals, host(&process.host)))
            .collect();
        let (mut operations, mut estimated) = (BTreeMap::new(), BTreeSet::new());
        for rank in calls.ranks.values() {
            for (name, operation) in &rank.operations {
                add_operation(operations.entry(name.clone()).or_default(), operation);
                estimated.extend(rank.estimates(operation).then_some(&**name));
            }
        }
        let mut report = Self {
            efficiency: Efficiency::of(&ranks),
            ranks,
            operations,
            estimated,
            notes: Vec::new(),
            processor_speed: None,
            received: BTreeMap::new(),
            unaddressed: 0,
            catalog,
            communicators: CommunicatorRanks::new(&calls.ranks),
        };
        report.count_received();

        report
    }

    /// Finds what each rank received from what the others sent. A receive call is no help, since it
    /// names only a buffer's size and often no source.
    fn count_received(&mut self) {
        for rank in &self.ranks {
            for (peer, traffic) in self.peers(rank.sends()) {
                match peer {
                    Some(to) => {
                        *self.received.entry((rank.totals.world, to)).or_default() += traffic;
                    }
                    None => self.unaddressed = self.unaddressed.saturating_add(traffic.messages),
                }
            }
        }
        let is_whole = self.unaddressed == 0 && self.missing_ranks() == 0;
        let positions = positions(&self.ranks).into_iter();
        let sole: BTreeSet<_> =
            positions.filter(|(_, ranks)| ranks.len() == 1).map(|entry| entry.0).collect();
        for rank in self.ranks.iter_mut().filter(|rank| is_whole && sole.contains(&rank.position()))
        {
            rank.received = Some(self.received.get(&rank.position()).copied().unwrap_or_default());
        }
    }

    /// The traffic of these operations by world rank. `None` is any peer that is not known.
    pub fn peers<'o>(
        &self,
        operations: impl IntoIterator<Item = &'o Operation>,
    ) -> BTreeMap<Option<u32>, Traffic> {
        let mut peers: BTreeMap<_, Traffic> = BTreeMap::new();
        for (peer, traffic) in operations.into_iter().flat_map(|operation| &operation.peers) {
            *peers.entry(self.communicators.world_rank(*peer)).or_default() += *traffic;
        }
        peers
    }

    pub(super) fn missing_ranks(&self) -> u64 {
        let mut missing = BTreeMap::new();
        for (size, _) in positions(&self.ranks).into_keys() {
            let size = u64::from(size.unwrap_or(0));
            let left = missing.entry(size).or_insert(size);
            *left = left.saturating_sub(1);
        }
        missing.into_values().sum()
    }

    /// The processes that had each world rank: several if the job started MPI more than once.
    pub fn by_rank(&self) -> impl Iterator<Item = &[RankReport<'a>]> {
        self.ranks.chunk_by(|a, b| a.process.rank == b.process.rank)
    }

    pub fn library(&self) -> Option<String> {
        let mut names: BTreeSet<_> = self.ranks.iter().map(|rank| &*rank.totals.library).collect();
        names.remove("");
        (!names.is_empty()).then(|| Vec::from_iter(names).join(" and "))
    }

    /// The size of the largest world, if the job ran several programs.
    pub fn world_size(&self) -> Option<u32> {
        self.ranks.iter().filter_map(|rank| rank.totals.world).max()
    }

    /// `None` if no rank was measured.
    pub fn volume(&self, kind: Kind) -> Option<Volume> {
        (!self.ranks.is_empty()).then(|| Volume::of(kind, self.operations.values()))
    }

    /// `None` unless the instructions of every rank were counted.
    pub fn application_instructions(&self) -> Option<u64> {
        let counts = self.ranks.iter().map(|rank| rank.totals.application_instructions);
        counts.reduce(|sum, more| Some(sum?.saturating_add(more?)))?
    }

    pub fn instructions_per_byte(&self) -> Option<f64> {
        per(self.application_instructions(), self.volume(Kind::Send)?.bytes)
    }

    pub fn instructions_per_message(&self) -> Option<f64> {
        per(self.application_instructions(), self.volume(Kind::Send)?.messages)
    }

    /// The ranks' times, summed.
    pub fn seconds(&self) -> f64 {
        self.ranks.iter().map(RankReport::seconds).sum()
    }

    /// The share of the ranks' time that they spent inside MPI.
    pub fn mpi_share(&self) -> Option<f64> {
        ratio(self.ranks.iter().map(RankReport::mpi_seconds).sum(), self.seconds())
    }

    /// The share of the ranks' time that went on counting their calls.
    pub fn perturbation(&self) -> Option<f64> {
        ratio(self.ranks.iter().map(|rank| rank.totals.probe_ns as f64 / 1e9).sum(), self.seconds())
    }

    /// Whether times and instructions are partly from sampling.
    pub fn is_estimated(&self) -> bool {
        self.ranks.iter().any(|rank| rank.totals.is_estimated())
    }

    /// Whether the time of the operation of this name is partly from samples.
    pub fn estimates(&self, operation: &str) -> bool {
        self.estimated.contains(operation)
    }

    /// Whether a peer's traffic may lack bytes.
    pub fn has_sends_of_unknown_size(&self) -> bool {
        self.volume(Kind::Send).is_some_and(|sent| sent.unknown_sizes > 0)
    }

    /// `None` also in place of a zero that may be due to unknown sizes.
    pub fn bytes_received(&self, rank: &RankReport) -> Option<u64> {
        let Traffic { messages, bytes } = rank.received?;
        (bytes > 0 || messages == 0 || !self.has_sends_of_unknown_size()).then_some(bytes)
    }

    /// The operations other than `MPI_Init`, `MPI_Finalize` and the like, the longest first.
    pub fn longest_operations(&self) -> Vec<(&str, &Operation)> {
        let all = self.operations.iter().map(|(name, operation)| (&**name, operation));
        let mut within: Vec<_> =
            all.filter(|(_, operation)| operation.kind != Kind::Lifetime).collect();
        within.sort_by_key(|(_, operation)| std::cmp::Reverse(operation.ns));
        within
    }

    /// The job's plain numbers, as JSON and CSV name them.
    pub fn figures(&self) -> [(&'static str, Option<Amount>); 10] {
        let whole = |count: Option<u64>| count.map(|count| Amount::Whole(count.into()));
        let scaled = |number: Option<f64>| number.map(Amount::Scaled);
        let (sent, efficiency) = (self.volume(Kind::Send), self.efficiency);
        [
            ("world_size", whole(self.world_size().map(u64::from))),
            ("messages_sent", whole(sent.map(|sent| sent.messages))),
            ("bytes_sent", whole(sent.and_then(Volume::known_bytes))),
            ("application_instructions", whole(self.application_instructions())),
            ("instructions_per_byte", scaled(self.instructions_per_byte())),
            ("instructions_per_message", scaled(self.instructions_per_message())),
            ("load_balance", scaled(efficiency.map(|shares| shares.load_balance))),
            ("communication_efficiency", scaled(efficiency.map(|shares| shares.communication))),
            ("parallel_efficiency", scaled(efficiency.map(Efficiency::parallel))),
            ("perturbation", scaled(self.perturbation())),
        ]
    }
}
