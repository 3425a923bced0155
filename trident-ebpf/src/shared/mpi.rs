//! What the probes of `--mpi` share with userspace.

use bytemuck::{Pod, Zeroable};
use trident_mpi::signature::Signature;

/// A probe's cookie can number this many ranks: see [`with_rank`].
pub const MAX_RANKS: u32 = 1 << Signature::SPARE_BITS;
/// The most mappings of a rank that can be recorded as not the application's.
pub const CODE_RANGES: usize = 256;
/// An unknown number of bytes, rank or size.
pub const UNKNOWN: u64 = u64::MAX;
/// The peer of a call that has none.
pub const NO_PEER: u64 = u64::MAX - 1;
/// The operation that sampled polls are charged to.
pub const SAMPLED_POLLS: u16 = 0;
/// In place of an operation: the thread is in no call.
pub const APPLICATION: u64 = 1 << 16;
/// A thread's CPU time between two ticks. It is irregular, so that no timer stays in step with it.
pub const TICK_NS: u64 = 4_123_457;

/// The values of [`Rank::family`].
pub mod family {
    pub const OPEN_MPI: u64 = 1;
    pub const MPICH: u64 = 2;
    pub const STANDARD: u64 = 3;
    /// The wrapper counts the rank's calls, and the kernel keeps only its windows.
    pub const WRAPPED: u64 = 4;
}

/// The values of [`Rank::stage`]. Only a running rank's time counts.
pub mod stage {
    pub const SILENT: u64 = 0;
    pub const STARTING: u64 = 1;
    pub const RUNNING: u64 = 2;
    pub const FINALIZED: u64 = 3;
}

/// The shapes of signatures, extended by those that only probes need.
pub mod shape {
    pub use trident_mpi::signature::shape::*;

    /// A deprecated function, which may end in a jump to its replacement.
    pub const RENAMED: u8 = 27;
    /// The function completes the request that it is given, or a list of requests.
    pub const WAIT: u8 = 28;
    /// `MPI_File_open`, which loads components that make MPI calls of their own.
    pub const OPEN: u8 = 29;
    /// `MPI_Grequest_start`, which is not counted.
    pub const GENERALIZED_REQUEST: u8 = 30;
    /// The wrapper's [`trident_mpi::STRETCH_MARK`].
    pub const MARK: u8 = 31;
}

/// The kinds of code that an address can be in.
pub mod code {
    pub const APPLICATION: u64 = 0;
    /// The probed library, or one of its components. Its calls to MPI are parts of other calls.
    pub const LIBRARY: u64 = 1;
    /// A transport, or a binding for another language.
    pub const SUPPORT: u64 = 2;
    /// Code that both MPI and the application call, such as libc.
    pub const SHARED: u64 = 3;
}

/// A probed process. Its totals only grow.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Rank {
    pub family: u64,
    /// The constants of the rank's [`trident_mpi::interface::Interface`].
    pub no_process: i32,
    pub root: i32,
    pub in_place: u64,
    /// Open MPI: where the address of `MPI_COMM_WORLD` is kept.
    pub world_slot: u64,
    /// Non-zero if each call is sent to `MPI_TRACE`.
    pub is_traced: u64,
    /// Non-zero if the job's counters are read between the rank's calls.
    pub has_windows: u64,
    /// This goes into each [`Key`], so that userspace can delete the entries of past epochs.
    pub epoch: u64,
    /// Non-zero if the rank's polls have no probes.
    pub polls_sampled: u64,

    pub stage: u64,
    /// Non-zero if the rank's `MPI_Init` was seen.
    pub saw_init: u64,
    /// Non-zero if the rank has called `MPI_Grequest_start`.
    pub has_generalized_requests: u64,
    /// The thread whose time is reported as the rank's.
    pub first_thread: u64,
    pub application_ns: u64,
    pub mpi_ns: u64,
    /// The calls that hit a probe, including nested calls, and the polls among them.
    pub probed: u64,
    pub polls: u64,
    pub lost_entries: u64,
    pub untraced_calls: u64,
    /// Starts of requests that may have been sends or receives.
    pub unknown_starts: u64,

    pub world_rank: u64,
    pub world_size: u64,
    /// Open MPI: the offsets of the groups in a communicator and in a window, or zero until found.
    pub groups_at: u64,
    pub window_group_at: u64,
    /// Open MPI: how often `groups_at` has been searched for.
    pub searches: u64,
    /// Open MPI: the address of the class of groups, and the id of the `mpirun`.
    pub group_class: u64,
    pub launch: u64,
    /// The list ends at the first entry that is zero.
    pub code: [Code; CODE_RANGES],
}

/// A mapping and the kind of [`code`] in it. As one word, it can change while a probe reads it.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Code(pub u64);

impl Code {
    /// An entry that holds no address, but does not end the list.
    pub const VACANT: Self = Self(1);

    /// `None` if the mapping lies too high or is too long.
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

/// What a call moves, or what each start of a persistent request moves.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Message {
    pub bytes: u64,
    /// A rank in `MPI_COMM_WORLD`.
    pub peer: u64,
    /// For a persistent request, the operation that its messages count under.
    pub operation: u64,
}

/// Puts a rank's number above `id`. With a signature, that makes a probe's cookie. With a thread id
/// or a request's handle, it makes a key of their map.
pub const fn with_rank(rank: u16, id: u64) -> u64 {
    (rank as u64) << 50 | (id & ((1 << 50) - 1))
}

/// The rank's number in a word from [`with_rank`].
pub const fn rank_of(key: u64) -> u16 {
    (key >> 50) as u16
}

/// A thread's position in user mode.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Frame {
    pub address: u64,
    pub stack: u64,
    pub frame_pointer: u64,
    /// Valid at a function's entry, and on arm64 in any leaf function.
    pub returns_to: u64,
}

/// The state of a rank's thread. Only programs that run in that thread write to it.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Thread {
    pub tid: u32,
    /// Non-zero while a probe is running, which a sample may interrupt.
    pub is_busy: u32,
    /// The frame at the current probe or sample.
    pub now: Frame,

    /// The thread's last outermost call, with the rank's number. The call may have returned.
    pub signature: Signature,
    /// The frame at that call's entry. It is all zero before the first call.
    pub entry: Frame,
    /// That call's arguments, indexed from 1.
    pub arguments: [u64; 16],
    /// What the argument in the role `Out` pointed to at the entry.
    pub handle: u64,
    pub message: Message,
    /// If that call creates a persistent request, the address to which it writes the handle.
    pub request_at: u64,

    pub clocks: Clocks,
    pub walk: Walk,
    pub window: Window,
}

/// How much of a thread's time has been charged.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Clocks {
    /// The clock and the thread's CPU time at its last sample, and its CPU time at its last tick.
    pub sampled_ns: u64,
    pub sampled_cpu_ns: u64,
    pub ticked_cpu_ns: u64,
    /// What the last sample found: an operation, or [`APPLICATION`].
    pub place: u64,
    /// Non-zero if the thread's time counted as the rank's at that sample.
    pub was_timed: u64,
}

/// The state of a loop over one or two of a call's arrays.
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
    /// The number of stretches that this window stands for, or zero if it is not open.
    pub weight: u64,
    pub opened_ns: u64,
    pub switches: u64,
    pub counts: [u64; crate::MAX_COUNTERS],
}

/// The key of a pair of totals in `MPI_TOTALS`.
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
    /// Messages and bytes. The key's number is the bit length of their size, or `u32::MAX`.
    pub const SIZE: u32 = 1;
    /// Messages and bytes. The key's number is the peer's rank, or `u32::MAX`.
    pub const PEER: u32 = 2;
    /// The time that windows stand for, and their actual time. The key's operation is a `row`.
    pub const WINDOWS: u32 = 3;
    /// A counter's count in windows. The key's operation is a `row`, and its number an index.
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

/// What `trident_list` writes for each watched process.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Watched {
    pub pid: u32,
    pub owner: crate::Owner,
    /// The real user and group ids.
    pub user: [u32; 2],
}
