//! What the ranks of a job did inside their MPI library, and between their calls to it.

mod sum;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::AddAssign;
use std::sync::Arc;

use jiff::Timestamp;
pub use trident_mpi::functions::Kind;

pub use self::sum::{add, add_operation, add_rank, condense};
use super::{JobId, Note, Reading};

/// The calls since the job's previous such record. Each record stands alone, and any number of them
/// can be summed. A job that is watched for MPI has at least one record, which may be empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MpiCalls {
    pub job: JobId,
    pub ranks: BTreeMap<Process, Rank>,
    /// Filled only with `--mpi-trace`. Each call's process is among `ranks`.
    pub trace: Vec<Call>,
    /// Why some processes could not be measured.
    pub obstacles: BTreeSet<Note>,
}

/// A process that has called MPI. A job that runs `mpirun` twice has two of each rank.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Process {
    /// The rank in `MPI_COMM_WORLD`.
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
    /// The rank was measured by entry probes alone. Its numbers of calls are exact, some sizes and
    /// peers are unknown, its times are estimated from samples, and it has no instruction counts.
    pub is_probed: bool,
    /// When counting began, if that was after the rank's `MPI_Init`.
    pub since: Option<Timestamp>,
    pub fate: Fate,
    /// The time that the first thread to call MPI spent between calls and inside them, from the
    /// return of `MPI_Init` to the call of `MPI_Finalize`.
    pub application_ns: u64,
    pub mpi_ns: u64,
    /// Counted in user mode, for all threads but the MPI library's own. `None` without a counter.
    pub application_instructions: Option<u64>,
    /// Estimates of what the job's counters counted between calls. A reading's span is the
    /// application time that was observed, and its counted time is the part in which its group was
    /// running.
    pub readings: Vec<Reading>,
    /// Keyed by the function's name, such as `MPI_Send`.
    pub operations: BTreeMap<Arc<str>, Operation>,
    /// The communicators that the rank joined and that a [`Peer::Member`] may name.
    pub memberships: BTreeMap<Communicator, Membership>,
    /// The rank polled so often that the time and instructions of its polls were sampled. The
    /// wrapper still counted every poll; for probes, see [`Rank::has_uncounted_polls`].
    pub polls_sampled: bool,
    /// The overhead of counting the rank's calls, at the cost measured when the collector started.
    pub probe_ns: u64,
    /// Entries for which a table had no room, so some sizes, peers or memberships are missing.
    pub lost_entries: u64,
    /// Calls that are counted, but missing from the trace.
    pub untraced_calls: u64,
}

/// How a process ended. When records are summed, a later variant replaces an earlier one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    #[default]
    Running,
    /// The process ended without calling `MPI_Finalize`.
    Crashed,
    Finalized,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Operation {
    pub kind: Kind,
    pub calls: u64,
    /// The time inside the function, summed over all threads.
    pub ns: u64,
    pub instructions: Option<u64>,
    /// A call moves one message, or none, or with `MPI_Startall` several.
    pub sizes: BTreeMap<Size, Traffic>,
    /// The destination, source, target or root of those messages, if the operation has one.
    pub peers: BTreeMap<Peer, Traffic>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Size {
    /// The bit length of the size in bytes: 0 is empty, 1 is one byte, 11 is 1,024 to 2,047.
    Bits(u8),
    /// These messages are counted, but their bytes are not.
    Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub messages: u64,
    pub bytes: u64,
}

/// An id that is the same in every member of the communicator, on every host.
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

/// A process's rank within a communicator, either stated or to be found by sorting the members.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Membership {
    At(u32),
    /// As `MPI_Comm_split` orders: by `key`, and then by rank in `parent`. `None` is the world.
    Sorted {
        key: i32,
        parent: Option<Communicator>,
    },
}

/// One call of the trace. `MPI_Startall` adds one more entry for each of its messages.
#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub process: Process,
    pub tid: u32,
    pub operation: Arc<str>,
    pub start: Timestamp,
    /// `None` if only the call's entry was seen.
    pub ns: Option<u64>,
    /// `None` if the operation has no peer.
    pub peer: Option<Peer>,
    /// `None` if the call moved nothing, or an unknown amount.
    pub bytes: Option<u64>,
    /// The instructions that the thread ran since it last returned from MPI.
    pub application_instructions: Option<u64>,
}

impl Rank {
    /// The pseudo-operation that holds sampled polls. It is a [`Kind::Poll`] with no calls.
    pub const SAMPLED_POLLS: &str = "[sampled polls]";

    /// Whether the rank's times, and any instruction counts, come partly from samples.
    pub fn is_estimated(&self) -> bool {
        self.is_probed || self.polls_sampled
    }

    /// Whether the time of one of this rank's operations comes partly from samples.
    pub fn estimates(&self, operation: &Operation) -> bool {
        self.is_probed || self.polls_sampled && operation.kind == Kind::Poll
    }

    /// Whether the probes were removed from the rank's polls, which then went uncounted.
    pub fn has_uncounted_polls(&self) -> bool {
        self.polls_sampled && (self.is_probed || self.operations.contains_key(Self::SAMPLED_POLLS))
    }
}

impl Operation {
    /// The number of messages whose size is unknown.
    pub fn unknown_sizes(&self) -> u64 {
        self.sizes.get(&Size::Unknown).map_or(0, |traffic| traffic.messages)
    }
}

impl AddAssign for Traffic {
    fn add_assign(&mut self, other: Self) {
        self.messages = self.messages.saturating_add(other.messages);
        self.bytes = self.bytes.saturating_add(other.bytes);
    }
}
