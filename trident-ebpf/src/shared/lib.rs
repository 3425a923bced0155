//! The structs that the kernel programs share with userspace.
//!
//! Each watched thread has a *slot*: a [`Slot`] for what the scheduler says of it, a [`Row`] for
//! each [`Phase`] and a [`Tally`] for each counter of each phase. These only ever grow, so
//! userspace reads them from shared memory without a lock, and takes differences.

#![no_std]

mod cpu;
mod events;
pub mod mpi;
mod offsets;
mod overflow;
mod settings;
mod slot;
pub mod stacks;

pub use self::{
    cpu::{Cpu, Phase, request, slice},
    events::{Bell, NEWS_PATH, NEWS_PER_OWNER, News, bell},
    offsets::{MemoryOffsets, Offsets, WaitOffsets},
    overflow::{Overflow, Slotless},
    settings::{Constants, FIELD_MARK, Settings, VALUE_MARK, scope},
    slot::{MemoryMark, Row, Sched, Slot, Tally, state},
};

/// The most counters that one cut reads.
pub const MAX_COUNTERS: usize = 32;
/// A watched cgroup lies at most this deep. Its descendants may lie at any depth.
pub const MAX_TARGET_LEVEL: u32 = 32;
/// The most cgroup hierarchies in which a task's owner is looked for.
pub const MAX_HIERARCHIES: usize = 5;
/// Process ids in one entry of the `MEMBERS` map, a byte each.
pub const PIDS_PER_PAGE: u32 = 4096;
/// Slots that one run of the `stock` program frees.
pub const STOCK_BATCH: u32 = 128;

/// Entries in the cache of cgroups' owners, and those that one run of the `forget` program clears.
pub const KNOWN_CGROUPS: u32 = 8192;
pub const FORGET_BATCH: u32 = 256;

/// The three sets of counters that a CPU runs, as indices.
pub const SOFTWARE: usize = 0;
pub const STEADY: usize = 1;
pub const ROTATING: usize = 2;
/// In [`Row::missed_ns`], for slices whose start was not seen: the hardware counters missed it,
/// and the software ones but for page faults.
pub const UNSEEN: usize = 3;
pub const UNSEEN_SOFTWARE: usize = 4;

/// What a task is charged to, counted from 1: a job or, where jobs come and go, one cgroup of it.
pub type Owner = u32;
pub const NOBODY: Owner = 0;
/// Where jobs come and go: the rest of the node.
pub const OTHER: Owner = 1;

/// A cgroup's key in `TARGETS`. Its id is unique only within its hierarchy, which is given by its
/// place in [`Settings::hierarchy_ids`].
pub const fn cgroup_key(hierarchy: usize, id: u64) -> u64 {
    (hierarchy as u64) << 44 | id
}

/// The slot for what a job counted over slices that were not read one by one.
pub const fn pool_slot(owner: Owner) -> u32 {
    owner * 2
}

/// The slot for a job's threads that found no slot of their own.
pub const fn overflow_slot(owner: Owner) -> u32 {
    owner * 2 + 1
}

/// What a blocked thread waits for: indices of [`Sched::blocked_ns`].
pub mod wait {
    pub const SLEEP: u32 = 0;
    pub const DISK: u32 = 1;
    /// A network or FUSE file system.
    pub const REMOTE_FILE: u32 = 2;
    /// An IP socket.
    pub const SOCKET: u32 = 3;
    /// A futex that may be anything: a condition, a barrier, a pool's idle worker.
    pub const FUTEX: u32 = 4;
    /// A contended mutex, or a lock on a file.
    pub const LOCK: u32 = 5;
    pub const KINDS: usize = 6;
}

/// How a system call blocks: the values of `CALLS`, by the call's number.
pub mod call {
    pub const OTHER: u8 = 0;
    /// On the descriptor in its first argument.
    pub const FILE: u8 = 1;
    pub const FUTEX: u8 = 2;
    pub const LOCK: u8 = 3;
    pub const POLL: u8 = 4;
    pub const SELECT: u8 = 5;
    pub const EPOLL: u8 = 6;
    /// For asynchronous I/O to complete.
    pub const REAP: u8 = 7;
    /// Copies between the descriptors in its first and second arguments…
    pub const SENDFILE: u8 = 8;
    /// …or in its first and third.
    pub const SPLICE: u8 = 9;
    /// On futexes that its arguments do not show.
    pub const FUTEXES: u8 = 10;
    /// On the pages of a file that its arguments do not show.
    pub const PAGES: u8 = 11;
    /// On 32-bit x86: the socket call, or the System V one, that its first argument names.
    pub const SOCKETCALL: u8 = 12;
    pub const IPC: u8 = 13;
    pub const NUMBERS: usize = 512;
    /// For the machine's own programs, and for 32-bit ones.
    pub type Tables = [[u8; NUMBERS]; 2];
}

/// The totals that the kernel keeps for each task, in the order of [`Sched::totals`]: bytes read
/// and written, calls to read and write, bytes from and to storage, and major and minor faults.
pub const TASK_TOTALS: usize = 8;
/// Where the bytes from storage are among them; those to storage follow.
pub const STORAGE_BYTES: usize = 4;
