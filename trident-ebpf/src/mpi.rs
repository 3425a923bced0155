//! What the probes of `--mpi` share with userspace.

use bytemuck::{Pod, Zeroable};

/// A [`Probe`] has room for so many.
pub const MOST_RANKS: u32 = 1 << 14;
/// The stretches of a rank's code that are known not to be the application's.
pub const CODE_RANGES: usize = 32;
/// As bytes, a rank, a size or a count of instructions.
pub const UNKNOWN: u64 = u64::MAX;
/// The operation that sampled polls are charged to.
pub const SAMPLED_POLLS: u16 = 0;

/// The values of [`Rank::family`].
pub mod family {
    pub const OPEN_MPI: u64 = 1;
    pub const MPICH: u64 = 2;
}

/// The values of [`Rank::stage`]. Only a running rank's time and instructions count.
pub mod stage {
    pub const SILENT: u64 = 0;
    pub const STARTING: u64 = 1;
    pub const RUNNING: u64 = 2;
    pub const FINALIZED: u64 = 3;
}

/// What a peer's number is a rank of. Any other value names a communicator.
pub mod among {
    pub const NO_PEER: u64 = 0;
    pub const WORLD: u64 = 1;
    pub const UNKNOWN: u64 = 2;
}

/// What is made of a call's arguments.
pub mod shape {
    pub const PLAIN: u8 = 0;
    pub const INIT: u8 = 1;
    pub const FINALIZE: u8 = 2;
    pub const POLL: u8 = 3;
    /// One message of a count and a type.
    pub const MESSAGE: u8 = 4;
    /// The same, but that in place its count is this rank's entry of a list.
    pub const GATHERV: u8 = 5;
    /// The count is for each rank; or there is a list of counts; or of types too.
    pub const ALLTOALL: u8 = 6;
    pub const ALLTOALLV: u8 = 7;
    pub const ALLTOALLW: u8 = 8;
    /// Its size is in the status, if there is one.
    pub const RECEIVE: u8 = 9;
    /// A persistent request whose start moves no message.
    pub const IDLE: u8 = 10;
    pub const START: u8 = 11;
    pub const FREE: u8 = 12;
    pub const WINDOW: u8 = 13;
    /// From here on, calls tell what Open MPI's objects tell by themselves.
    pub const TYPE_BLOCKS: u8 = 14;
    pub const TYPE_LISTED: u8 = 15;
    pub const TYPE_STRUCT: u8 = 16;
    pub const TYPE_SUBARRAY: u8 = 17;
    pub const COPY: u8 = 18;
    pub const GRID: u8 = 19;
    pub const SUBGRID: u8 = 20;
    pub const SPLIT: u8 = 21;
    pub const SPLIT_BY_HOST: u8 = 22;
    pub const GROUP: u8 = 23;
    pub const INCLUDE: u8 = 24;
    pub const EXCLUDE: u8 = 25;
    pub const FROM_GROUP: u8 = 26;
    /// These two are not reported.
    pub const ASK_RANK: u8 = 27;
    pub const ASK_SIZE: u8 = 28;
}

/// The parts that arguments play.
#[derive(Clone, Copy)]
pub enum Role {
    /// The one that can be `MPI_IN_PLACE`, whereupon the second count and type hold.
    Buffer,
    Count,
    Type,
    SecondCount,
    SecondType,
    Peer,
    Communicator,
    /// Points to a status, or to a handle.
    Out,
}

/// A probe's cookie: all that the programs know of the function that it is on.
#[repr(transparent)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Probe(pub u64);

impl Probe {
    /// Its counts are `MPI_Count`s.
    pub const LARGE: u64 = 1 << 38;
    /// It makes a request, whose message moves at each start.
    pub const PERSISTENT: u64 = 1 << 39;

    pub const fn new(operation: u16, shape: u8) -> Self {
        Self((operation as u64) << 40 | (shape as u64) << 32)
    }

    /// Places are counted from 1.
    #[must_use]
    pub const fn with(self, role: Role, place: u64) -> Self {
        Self(self.0 | place << (4 * role as u32))
    }

    #[must_use]
    pub const fn of(self, rank: u16) -> Self {
        Self(self.0 | (rank as u64) << 50)
    }

    /// Zero if no argument has that role.
    pub const fn place(self, role: Role) -> usize {
        (self.0 >> (4 * role as u32) & 15) as usize
    }

    pub const fn has(self, flag: u64) -> bool {
        self.0 & flag != 0
    }

    pub const fn shape(self) -> u8 {
        (self.0 >> 32 & 63) as u8
    }

    pub const fn operation(self) -> u16 {
        (self.0 >> 40 & 1023) as u16
    }

    pub const fn rank(self) -> u16 {
        (self.0 >> 50) as u16
    }
}

/// A probed process. Its totals only grow.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Rank {
    pub family: u64,
    /// Open MPI: where the address of `MPI_COMM_WORLD` is kept.
    pub world_slot: u64,
    /// The same for all ranks of a host.
    pub host: u64,
    /// Non-zero: each call goes to the ring.
    pub is_traced: u64,
    /// Non-zero: its threads have counters. A probe adds so many instructions to the application's.
    pub is_counted: u64,
    pub probe_instructions: u64,
    /// Goes into each [`Key`], so that userspace can delete those that are no longer written to.
    pub epoch: u64,
    /// The job's counters are read around one in so many stretches between calls.
    pub one_in: u64,
    /// Non-zero: its polls have no probes, and `code` is filled in.
    pub polls_sampled: u64,

    pub stage: u64,
    /// When `MPI_Init` was called and when it returned, or zero.
    pub init_ns: [u64; 2],
    /// The thread whose time is the rank's.
    pub first_thread: u64,
    pub application_ns: u64,
    pub mpi_ns: u64,
    pub application_instructions: u64,
    /// The calls that met a probe, nested ones too, and the polls and questions among them.
    pub probed: u64,
    pub polls: u64,
    pub questions: u64,
    pub lost_entries: u64,
    pub untraced_calls: u64,
    pub failed_reads: u64,

    pub world: Handle,
    /// Open MPI: where a communicator keeps its groups, or zero; how often that was looked for;
    /// and the id of the `mpirun`.
    pub groups_at: u64,
    pub searches: u64,
    pub launch: u64,
    pub code: [Code; CODE_RANGES],
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Code {
    pub start: u64,
    pub end: u64,
    /// Zero for code that both call, such as libc's.
    pub is_mpi: u64,
}

/// What is known of a communicator, group, window, datatype or persistent request.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Handle {
    /// One of [`among`], or its members' name; for a window of Open MPI, its group's address.
    pub among: u64,
    /// The rank of this process, or a request's peer.
    pub rank: u64,
    /// In ranks or bytes.
    pub size: u64,
    /// A communicator's own name, the same in all members; or a request's operation.
    pub name: u64,
    /// How many communicators have been made of it.
    pub children: u64,
    /// Sixteen bits for each dimension of a grid, the last one lowest. Zero if unknown.
    pub grid: u64,
}

/// A thread of a rank, as userspace enlists it by its id.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Enlisted {
    pub rank: u32,
    /// Its entry of `MPI_COUNTERS`, or zero.
    pub counter: u32,
}

/// The key of a [`Thread`], or with a handle that of a [`Handle`].
pub const fn owned(rank: u16, id: u64) -> u64 {
    (rank as u64) << 50 | (id & ((1 << 50) - 1))
}

/// The rank in such a key.
pub const fn owner(key: u64) -> u16 {
    (key >> 50) as u16
}

/// Only that thread's own programs write here.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Thread {
    /// Its stack pointer at the entry of the call that it is in, or zero.
    pub stack: u64,
    pub probe: Probe,
    pub entered_ns: u64,
    /// Its time and instructions are accounted for up to these.
    pub settled_ns: u64,
    pub settled_instructions: u64,
    /// Non-zero: its rank was running then.
    pub was_running: u64,
    /// The application's instructions since the last call.
    pub between: u64,
    pub counter: u32,
    pub tid: u32,
    /// Non-zero: its last sample that was not in shared code was in MPI's.
    pub was_polling: u64,
    /// By their places.
    pub arguments: [u64; 16],
    pub message: Handle,
    pub walk: Walk,
    pub window: Window,
}

/// A pass over one or two of a call's lists.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Walk {
    pub lists: [u64; 2],
    pub result: u64,
    /// In a list of ranks: ours, where it was found, and how many were lower.
    pub sought: u64,
    pub found: u64,
    pub lower: u64,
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

/// Names three totals in `MPI_TOTALS`.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Key {
    pub among: u64,
    pub number: u32,
    pub epoch: u32,
    pub rank: u16,
    pub operation: u16,
    /// One of [`total`].
    pub what: u32,
}

pub mod total {
    /// Calls, nanoseconds and instructions.
    pub const CALLS: u32 = 0;
    /// Messages and bytes. The number is of the bits in their size, or `u32::MAX`.
    pub const SIZE: u32 = 1;
    /// Messages and bytes. The number is the peer's rank.
    pub const PEER: u32 = 2;
    /// No totals: the number is a rank among those members…
    pub const SEAT: u32 = 3;
    /// …or the key by which they are sorted, and the second word holds their parent.
    pub const SORTED_SEAT: u32 = 4;
    /// The operation is a row. The time that its windows stand for, and their own.
    pub const WINDOWS: u32 = 5;
    /// The operation is a row, and the number a place in it.
    pub const COUNT: u32 = 6;
}

/// One call of the trace.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Call {
    /// By the monotonic clock.
    pub start_ns: u64,
    pub ns: u64,
    pub application_instructions: u64,
    pub bytes: u64,
    pub among: u64,
    pub peer: u32,
    pub tid: u32,
    pub probe: Probe,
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
