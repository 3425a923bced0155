//! The structs that the kernel programs share with userspace.
//!
//! Each watched thread has a *slot*: a [`Slot`] for the scheduler's totals, a [`Row`] for each
//! [`CounterSet`], and a [`Tally`] for each counter of each set. These only ever grow, so userspace
//! reads them from shared memory without a lock, and takes differences.

#![no_std]

mod cpu;
mod events;
pub mod mpi;
mod offsets;
mod overflow;
mod settings;
mod slot;
pub mod stacks;

pub use self::cpu::{CounterSet, Cpu, request, slice};
pub use self::events::{CGROUP_PATH_BYTES, CgroupEvent, EVENT_BYTES_PER_OWNER, Wakeup, wakeup};
pub use self::offsets::{MemoryOffsets, Offsets, WaitOffsets};
pub use self::overflow::{Overflow, Slotless};
pub use self::settings::{Constants, FIELD_MARK, Settings, VALUE_MARK, scope};
pub use self::slot::{MemoryMark, Row, Sched, Slot, Tally, state};

/// The most counters that one cut reads.
pub const MAX_COUNTERS: usize = 32;
/// A watched cgroup lies at most this deep. Its descendants may lie at any depth.
pub const MAX_TARGET_LEVEL: u32 = 32;
/// The most cgroup hierarchies in which a task's owner is looked for.
pub const MAX_HIERARCHIES: usize = 5;
/// The number of process ids in one entry of the `MEMBERS` map. Each takes a byte.
pub const PIDS_PER_PAGE: u32 = 4096;
/// The slots that one run of `trident_setup` adds to the free list.
pub const SETUP_BATCH: u32 = 128;

/// The size of the cache of cgroups' owners, and how many one run of `trident_uncache` clears.
pub const OWNER_CACHE_ENTRIES: u32 = 8192;
pub const UNCACHE_BATCH: u32 = 256;

/// The three groups in a [`CounterSet`], as indices.
pub const SOFTWARE: usize = 0;
pub const STEADY: usize = 1;
pub const ROTATING: usize = 2;
/// Further indices of [`Row::missed_ns`], for slices whose start was not seen. The first is the
/// time that the hardware counters missed, and the second the time that the software counters other
/// than page faults missed.
pub const UNSEEN: usize = 3;
pub const UNSEEN_SOFTWARE: usize = 4;

/// What a task is charged to, counted from 1. It is a job, or under `--jobs` one cgroup of a job.
pub type Owner = u32;
pub const NOBODY: Owner = 0;
/// Under `--jobs`, the owner of the tasks outside any job.
pub const OTHER: Owner = 1;

/// A cgroup's key in `TARGETS`. Its id is unique only within its hierarchy, so the key includes the
/// hierarchy's index in [`Settings::hierarchy_ids`].
pub const fn cgroup_key(hierarchy: usize, id: u64) -> u64 {
    (hierarchy as u64) << 44 | id
}

/// The slot for a job's counts from slices that were not read individually.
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
    /// A futex of unknown purpose, such as a condition variable, a barrier or an idle worker's.
    pub const FUTEX: u32 = 4;
    /// A contended mutex, or a lock on a file.
    pub const LOCK: u32 = 5;
    pub const KINDS: usize = 6;
}

/// What a system call blocks on: the values of `CALLS`, which is indexed by the call's number.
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
    /// 32-bit x86's `socketcall` and `ipc`, whose first argument names the real call.
    pub const SOCKETCALL: u8 = 12;
    pub const IPC: u8 = 13;
    pub const NUMBERS: usize = 512;
    /// One table for native programs, and one for 32-bit programs.
    pub type Tables = [[u8; NUMBERS]; 2];
}

/// The totals that the kernel keeps for each task, in the order of [`Sched::totals`]: bytes read
/// and written, calls to read and write, bytes from and to storage, and major and minor faults.
pub const TASK_TOTALS: usize = 8;
/// The index of the bytes read from storage among those totals. The bytes written follow.
pub const STORAGE_BYTES: usize = 4;
