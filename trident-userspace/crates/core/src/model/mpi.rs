//! What the ranks of a job did inside their MPI library, and between their calls to it.

mod sum;

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::AddAssign,
    sync::Arc,
};

use jiff::Timestamp;
pub use trident_mpi::functions::Kind;

pub use self::sum::{add, add_operation, add_rank};
use super::{JobId, Note, Reading};

/// What came since the job's last such record. It needs no earlier one: any number of them add up.
/// A job that is watched for MPI has at least one, even if that is empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MpiCalls {
    pub job: JobId,
    pub ranks: BTreeMap<Process, Rank>,
    /// With `--mpi-trace`. Each call's process is among `ranks`.
    pub trace: Vec<Call>,
    /// Why some processes could not be measured.
    pub obstacles: BTreeSet<Note>,
}

/// A process that has called MPI. A job that runs `mpirun` twice has two of each rank.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Process {
    /// In `MPI_COMM_WORLD`.
    pub rank: u32,
    pub host: Arc<str>,
    pub pid: u32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rank {
    /// The size of its `MPI_COMM_WORLD`, if that is known.
    pub world: Option<u32>,
    /// `Open MPI`, `MPICH` for any of that family, or `MPI ABI` for the standard one.
    pub library: Arc<str>,
    /// It was measured by entry probes alone. Its calls are exact, some sizes and peers are
    /// unknown, its times are estimated from samples, and it has no instructions.
    pub is_probed: bool,
    /// Set if its `MPI_Init` was missed: when counting began.
    pub since: Option<Timestamp>,
    pub fate: Fate,
    /// How long the thread that called first spent between calls and inside them, from the return
    /// of `MPI_Init` to the call of `MPI_Finalize`.
    pub application_ns: u64,
    pub mpi_ns: u64,
    /// In user mode, of all threads but the library's own. `None` without a counter.
    pub application_instructions: Option<u64>,
    /// What the job's counters counted between calls: estimates. A reading's span is the time that
    /// was seen of the application, and it counted for the part of it with its group on.
    pub readings: Vec<Reading>,
    /// By the function's name, such as `MPI_Send`.
    pub operations: BTreeMap<Arc<str>, Operation>,
    /// The communicators that it joined, if [`Peer::Member`]s may name them.
    pub memberships: BTreeMap<Communicator, Membership>,
    /// It polled so often that the time and instructions of its polls were found by sampling. The
    /// wrapper still counted them all; for probes, see [`Rank::has_uncounted_polls`].
    pub polls_sampled: bool,
    /// What counting its calls took, at the cost measured when the collector started.
    pub probe_ns: u64,
    /// Entries for which a table had no room: its sizes, peers or seats are not whole.
    pub lost_entries: u64,
    /// Calls that are counted, but missing from the trace.
    pub untraced_calls: u64,
}

/// Later ones replace earlier ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    #[default]
    Running,
    /// It ended without calling `MPI_Finalize`.
    Crashed,
    Finalized,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Operation {
    pub kind: Kind,
    pub calls: u64,
    /// Inside it, over all threads.
    pub ns: u64,
    pub instructions: Option<u64>,
    /// A call moves one message, or none, or with `MPI_Startall` several.
    pub sizes: BTreeMap<Size, Traffic>,
    /// The destination, source, target or root of those messages, if the operation has one.
    pub peers: BTreeMap<Peer, Traffic>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Size {
    /// The bytes take so many bits: 0 is empty, 1 is one byte, 11 is 1,024 to 2,047.
    Bits(u8),
    /// Its messages add nothing to any bytes.
    Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub messages: u64,
    pub bytes: u64,
}

/// The same in every member, on every host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Communicator(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Peer {
    World(u32),
    /// A rank within a communicator. Only the [`Membership`]s of the job's ranks, which may be on other
    /// hosts, tell which world rank that is.
    Member(Communicator, u32),
    Unknown,
}

/// Where a rank sits in a communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Membership {
    At(u32),
    /// As `MPI_Comm_split` orders: by `key`, and then by rank in `parent`. `None` is the world.
    Sorted {
        key: i32,
        parent: Option<Communicator>,
    },
}

/// One call of the trace. `MPI_Startall` gives one more for each message.
#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub process: Process,
    pub tid: u32,
    pub operation: Arc<str>,
    pub start: Timestamp,
    /// `None` if only its entry was seen.
    pub ns: Option<u64>,
    /// `None` if the operation has none.
    pub peer: Option<Peer>,
    /// `None` if it moved nothing, or an unknown amount.
    pub bytes: Option<u64>,
    /// Of its thread, since that last returned from MPI.
    pub application_instructions: Option<u64>,
}

impl Rank {
    /// The operation, of [`Kind::Poll`] and with no calls, that holds what sampling found.
    pub const SAMPLED_POLLS: &str = "[sampled polls]";

    /// Whether its times, and its instructions if it has any, are partly from samples.
    pub fn is_estimated(&self) -> bool {
        self.is_probed || self.polls_sampled
    }

    /// Whether the time of this operation of its own is partly from samples.
    pub fn estimates(&self, operation: &Operation) -> bool {
        self.is_probed || self.polls_sampled && operation.kind == Kind::Poll
    }

    /// Whether the probes were taken off its polls, which were not counted from then on.
    pub fn has_uncounted_polls(&self) -> bool {
        self.polls_sampled && (self.is_probed || self.operations.contains_key(Self::SAMPLED_POLLS))
    }
}

impl Operation {
    /// Its messages that add nothing to any bytes.
    pub fn unknown_sizes(&self) -> u64 {
        self.sizes.get(&Size::Unknown).map_or(0, |own| own.messages)
    }
}

impl AddAssign for Traffic {
    fn add_assign(&mut self, other: Self) {
        self.messages = self.messages.saturating_add(other.messages);
        self.bytes = self.bytes.saturating_add(other.bytes);
    }
}
