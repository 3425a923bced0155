//! What the probes of `--mpi` share with userspace.

use bytemuck::{Pod, Zeroable};
use trident_mpi::signature::Signature;

/// A probe's cookie has room for so many: see [`owned`].
pub const MAX_RANKS: u32 = 1 << Signature::SPARE_BITS;
/// The mappings of a rank that are known not to be the application's.
pub const CODE_RANGES: usize = 256;
/// As bytes, a rank or a size.
pub const UNKNOWN: u64 = u64::MAX;
/// As a peer: the call has none.
pub const NO_PEER: u64 = u64::MAX - 1;
/// The operation that sampled polls are charged to.
pub const SAMPLED_POLLS: u16 = 0;
/// In place of an operation: the thread is in no call.
pub const APPLICATION: u64 = 1 << 16;
/// The CPU time of a thread between two ticks. No timer keeps step with it.
pub const TICK_NS: u64 = 4_123_457;

/// The values of [`Rank::family`].
pub mod family {
    pub const OPEN_MPI: u64 = 1;
    pub const MPICH: u64 = 2;
    pub const STANDARD: u64 = 3;
    /// The wrapper counts its calls, and only its windows are kept here.
    pub const WRAPPED: u64 = 4;
}

/// The values of [`Rank::stage`]. Only a running rank's time counts.
pub mod stage {
    pub const SILENT: u64 = 0;
    pub const STARTING: u64 = 1;
    pub const RUNNING: u64 = 2;
    pub const FINALIZED: u64 = 3;
}

/// The shapes of signatures, and those that only probes need.
pub mod shape {
    pub use trident_mpi::signature::shape::*;

    /// An old name, whose function may end in a jump to that of the new one.
    pub const RENAMED: u8 = 27;
    /// It completes the request that it is given, or the first of a list among others.
    pub const WAIT: u8 = 28;
    /// `MPI_File_open`, which loads code and has it make calls.
    pub const OPEN: u8 = 29;
    /// `MPI_Grequest_start`, which is not counted.
    pub const OWN_REQUEST: u8 = 30;
    /// The wrapper's [`trident_mpi::STRETCH_MARK`].
    pub const MARK: u8 = 31;
}

/// Whose code an address is in.
pub mod code {
    pub const APPLICATION: u64 = 0;
    /// The library with the probes, or a component of it. Its calls to MPI are parts of others.
    pub const LIBRARY: u64 = 1;
    /// A transport, or a binding for another language.
    pub const SUPPORT: u64 = 2;
    /// Both MPI and the application call it, as they do libc.
    pub const SHARED: u64 = 3;
}

/// A probed process. Its totals only grow.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Rank {
    pub family: u64,
    /// As in its [`trident_mpi::interface::Interface`].
    pub no_process: i32,
    pub root: i32,
    pub in_place: u64,
    /// Open MPI: where the address of `MPI_COMM_WORLD` is kept.
    pub world_slot: u64,
    /// Non-zero: each call goes to the ring.
    pub is_traced: u64,
    /// Non-zero: the job's counters are read between its calls.
    pub has_windows: u64,
    /// Goes into each [`Key`], so that userspace can delete those that are no longer written to.
    pub epoch: u64,
    /// Non-zero: its polls have no probes.
    pub polls_sampled: u64,

    pub stage: u64,
    /// Non-zero: its `MPI_Init` was seen, and it has made a generalized request.
    pub saw_init: u64,
    pub has_own_requests: u64,
    /// The thread whose time is the rank's.
    pub first_thread: u64,
    pub application_ns: u64,
    pub mpi_ns: u64,
    /// The calls that met a probe, nested ones too, and the polls among them.
    pub probed: u64,
    pub polls: u64,
    pub lost_entries: u64,
    pub untraced_calls: u64,
    /// Starts of requests that may have been sends or receives.
    pub unknown_starts: u64,

    pub world_rank: u64,
    pub world_size: u64,
    /// Open MPI: where a communicator keeps its groups and a window its one, or zero; how often
    /// the first was looked for; the class of groups; and the id of the `mpirun`.
    pub groups_at: u64,
    pub window_group_at: u64,
    pub searches: u64,
    pub group_class: u64,
    pub launch: u64,
    /// Up to the first that is zero.
    pub code: [Code; CODE_RANGES],
}

/// A mapping and whose [`code`] it holds, in one word, so that it can change while a probe reads it.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Code(pub u64);

impl Code {
    /// Holds no address, but does not end the list.
    pub const VACANT: Self = Self(1);

    /// `None` if it lies too high or is too long.
    pub const fn new(start: u64, end: u64, kind: u64) -> Option<Self> {
        let (first, pages) = (start >> 12, end.saturating_sub(start) >> 12);
        if first >> 36 == 0 && pages >> 26 == 0 {
            Some(Self(first << 28 | pages << 2 | kind))
        } else {
            None
        }
    }

    pub const fn start(self) -> u64 {
        self.0 >> 28 << 12
    }

    pub const fn bytes(self) -> u64 {
        (self.0 >> 2 & ((1 << 26) - 1)) << 12
    }

    pub const fn kind(self) -> u64 {
        self.0 & 3
    }
}

/// What a call moves, or each start of a persistent request.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Message {
    pub bytes: u64,
    /// In the world.
    pub peer: u64,
    /// Of a request: the operation that its messages count under.
    pub operation: u64,
}

/// With a signature, a probe's cookie; with a thread's id or a request, their key.
pub const fn owned(rank: u16, id: u64) -> u64 {
    (rank as u64) << 50 | (id & ((1 << 50) - 1))
}

/// The rank in such a word.
pub const fn owner(key: u64) -> u16 {
    (key >> 50) as u16
}

/// Where a thread stands in user mode.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Frame {
    pub address: u64,
    pub stack: u64,
    pub frame_pointer: u64,
    /// At an entry, and on arm64 in any function that calls no other.
    pub returns_to: u64,
}

/// Only that thread's own programs write here.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Thread {
    pub tid: u32,
    /// Non-zero: a probe is at work, which a sample may interrupt.
    pub is_busy: u32,
    /// At the present probe or sample.
    pub now: Frame,

    /// Its last call that was not part of another, with the rank's number. It may have returned.
    pub signature: Signature,
    /// All zero before its first call.
    pub entry: Frame,
    /// By their places.
    pub arguments: [u64; 16],
    /// What the argument in the role `Out` pointed to then.
    pub handle: u64,
    pub message: Message,
    /// Non-zero: that call makes a request for its message, and leaves it at this address.
    pub request_at: u64,

    pub clocks: Clocks,
    pub walk: Walk,
    pub window: Window,
}

/// How far a thread's time is accounted for.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Clocks {
    /// The monotonic clock and its CPU time at its last sample, and the latter at its last tick.
    pub sampled_ns: u64,
    pub sampled_cpu_ns: u64,
    pub ticked_cpu_ns: u64,
    /// What the last sample found: an operation, or [`APPLICATION`].
    pub place: u64,
    /// Non-zero: its time was the rank's then.
    pub was_timed: u64,
}

/// A pass over one or two of a call's lists.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Walk {
    pub lists: [u64; 2],
    pub result: u64,
}

/// A stretch between calls, over which the job's counters are read.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Window {
    /// It stands for so many. Zero: it is not open.
    pub weight: u64,
    pub opened_ns: u64,
    pub switches: u64,
    pub counts: [u64; crate::MAX_COUNTERS],
}

/// Names two totals in `MPI_TOTALS`.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Key {
    pub number: u32,
    pub epoch: u32,
    pub rank: u16,
    pub operation: u16,
    /// One of [`total`].
    pub what: u32,
}

pub mod total {
    /// Calls and nanoseconds.
    pub const CALLS: u32 = 0;
    /// Messages and bytes. The number is of the bits in their size, or `u32::MAX`.
    pub const SIZE: u32 = 1;
    /// Messages and bytes. The number is the peer's rank, or `u32::MAX`.
    pub const PEER: u32 = 2;
    /// The operation is a row. The time that its windows stand for, and their own.
    pub const WINDOWS: u32 = 3;
    /// The operation is a row, and the number a place in it.
    pub const COUNT: u32 = 4;
}

/// One call of the trace.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Call {
    /// By the monotonic clock.
    pub start_ns: u64,
    pub bytes: u64,
    pub peer: u64,
    pub tid: u32,
    pub rank: u16,
    pub operation: u16,
}

/// What `trident_census` writes for each watched process.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Watched {
    pub pid: u32,
    pub owner: crate::Owner,
    /// Its real user and group.
    pub user: [u32; 2],
}
