//! A job's figures over all its ranks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::rank::{Position, per, positions, ratio};
use super::{CommunicatorRanks, Efficiency, RankReport, Volume};
use crate::analysis::{Amount, units};
use crate::catalog::Catalog;
use crate::model::mpi::{Fate, Kind, Operation, Rank, Traffic, add_operation};
use crate::model::{Host, MpiCalls, Note, NoteCode};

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
    unaddressed: u64,
    pub(super) catalog: &'a Catalog,
    communicators: CommunicatorRanks,
}

impl<'a> MpiReport<'a> {
    /// `host` finds a host by its name.
    pub(crate) fn new(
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
        report.notes = notes(&report, &calls.obstacles);
        report
    }

    /// Finds what each rank received from what the others sent. A receive call is no help, since it
    /// names only a buffer's size and often no source.
    fn count_received(&mut self) {
        for rank in &self.ranks {
            for (peer, traffic) in self.peers(rank.sends()) {
                if let Some(to) = peer {
                    *self.received.entry((rank.totals.world, to)).or_default() += traffic;
                } else {
                    self.unaddressed = self.unaddressed.saturating_add(traffic.messages);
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

    fn missing_ranks(&self) -> u64 {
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

const MAX_NAMED: usize = 4;

// In each text, `{}` stands for the ranks or the count that the note is about.
const CRASHED: &str = "{} ended without calling MPI_Finalize, as after a crash, an abort or a \
    kill. The calls until then are counted.";
const MISSING: &str = "The figures leave out {} of the job. If it ran on several nodes, give \
    `report` the recordings of them all.";
const LATE: &str = "{} had started before counting began, so calls before";
const SEVERAL_RUNS: &str =
    "{} started MPI more than once. The figures add up the runs, rank by rank.";
const PROBED: &str = "{} had probes attached, so times are estimates from samples, and \
    instructions are not counted. To measure them, launch the job under `trident-bpf --mpi --`, \
    or have the site preload the wrapper.";
const UNTIMED_POLLS: &str = "{} polled too often to time each MPI_Test or MPI_Iprobe. Every poll \
    is counted and a sample is timed, so times and instructions are estimates. --mpi-exact times \
    every poll.";
const UNCOUNTED_POLLS: &str = "{} polled too often to probe each MPI_Test or MPI_Iprobe. Polls \
    are not all counted, and what they took is an estimate; no other call is missed for that. \
    --mpi-exact probes every poll.";
const LOST: &str = "{} overflowed the tables of counts, so some sizes and peers are missing.";
const UNTRACED: &str = "The trace lacks {}, which the totals include.";
const UNKNOWN_PEERS: &str = "The destination of {} is not known. It is outside MPI_COMM_WORLD, or \
    in a communicator whose members could not be found.";
const UNKNOWN_SIZES: &str = "The bytes leave out {} of unknown size.";
const NO_INSTRUCTIONS: &str = "{} ran without a hardware counter for instructions, so the work \
    for each byte and the network needed are not known. For those, run it where `trident-bpf \
    doctor` finds a PMU; any machine with this instruction set will do.";

/// What limits the job's figures, in plain words.
fn notes(mpi: &MpiReport, obstacles: &BTreeSet<Note>) -> Vec<Note> {
    let mut notes = Vec::new();
    for note in obstacles {
        note.add_to(&mut notes);
    }
    if mpi.ranks.is_empty() && notes.is_empty() {
        let text = "No process of this job was seen to call MPI. An MPI that is linked statically \
                    is not seen.";
        return vec![Note::new(NoteCode::NoMpi, text)];
    }
    // Without a subject there is no note.
    let mut add = |code, subject: Option<String>, text: &str| {
        notes.extend(subject.map(|subject| Note::new(code, text.replace("{}", &subject))));
    };
    add(NoteCode::MpiCrashed, who(mpi, |rank| rank.fate == Fate::Crashed), CRASHED);
    add(NoteCode::MpiMissingRanks, count(mpi.missing_ranks(), "rank"), MISSING);
    if let Some(since) = mpi.ranks.iter().filter_map(|rank| rank.totals.since).max() {
        let text = format!("{LATE} {} are missing.", since.strftime("%F %T UTC"));
        add(NoteCode::MpiLate, who(mpi, |rank| rank.since.is_some()), &text);
    }
    add(NoteCode::MpiSeveralRuns, ran_several_times(mpi).then(|| "The job".into()), SEVERAL_RUNS);
    add(NoteCode::MpiProbed, who(mpi, |rank| rank.is_probed), PROBED);
    let untimed = who(mpi, |rank| rank.polls_sampled && !rank.has_uncounted_polls());
    add(NoteCode::MpiPollsSampled, untimed, UNTIMED_POLLS);
    add(NoteCode::MpiPollsSampled, who(mpi, Rank::has_uncounted_polls), UNCOUNTED_POLLS);
    add(NoteCode::MpiLost, who(mpi, |rank| rank.lost_entries > 0), LOST);
    let untraced = mpi.ranks.iter().map(|rank| rank.totals.untraced_calls);
    add(NoteCode::MpiLost, count(untraced.fold(0, u64::saturating_add), "call"), UNTRACED);
    add(NoteCode::MpiUnknownPeers, count(mpi.unaddressed, "message"), UNKNOWN_PEERS);
    add(NoteCode::MpiUnknownSizes, count(mpi.unknown_sizes(), "message"), UNKNOWN_SIZES);
    let uncounted = who(mpi, |rank| !rank.is_probed && rank.application_instructions.is_none());
    add(NoteCode::MpiNoInstructions, uncounted, NO_INSTRUCTIONS);
    notes
}

fn ran_several_times(mpi: &MpiReport) -> bool {
    let positions = positions(&mpi.ranks);
    let sizes: BTreeSet<_> = positions.keys().filter_map(|(size, _)| *size).collect();
    sizes.len() > 1 || positions.len() < mpi.ranks.len()
}

/// Names the ranks for which `applies` is true, as the subject of a sentence.
fn who(mpi: &MpiReport, applies: impl Fn(&Rank) -> bool) -> Option<String> {
    let chosen = mpi.ranks.iter().filter(|rank| applies(rank.totals));
    let mut names: Vec<_> = chosen.map(|rank| rank.process.rank.to_string()).collect();
    if names.len() > 1 && names.len() == mpi.ranks.len() {
        return Some("All ranks".to_owned());
    }
    names.dedup();
    if names.len() > MAX_NAMED {
        let others = format!("{} others", names.len() - (MAX_NAMED - 1));
        names.splice(MAX_NAMED - 1.., [others]);
    }
    Some(match names.split_last()? {
        (only, []) => format!("Rank {only}"),
        (last, others) => format!("Ranks {} and {last}", others.join(", ")),
    })
}

/// `None` if `number` is zero.
fn count(number: u64, noun: &str) -> Option<String> {
    (number > 0).then(|| units::counted(Amount::Whole(number.into()), noun))
}
