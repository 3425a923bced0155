//! What is counted for each thread.

use bytemuck::{Pod, Zeroable};

use super::{Owner, TASK_TOTALS, stacks, wait};

/// The values of [`Slot::state`].
pub mod state {
    pub const FREE: u32 = 0;
    pub const LIVE: u32 = 1;
    pub const EXITED: u32 = 2;
    /// The thread moved to another owner, under which it has a new slot.
    pub const MOVED: u32 = 3;
    /// The slot was filled in for a thread that had just got another.
    pub const UNUSED: u32 = 4;
}

/// One thread under one owner. Only the CPU that runs the thread writes here.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Slot {
    /// The address of the `task_struct`, the only id that survives an exec. Users never see it.
    pub task: u64,
    /// Userspace reads `owner`, `state` and `seen_runtime` of every slot, so they lie together.
    pub owner: Owner,
    pub state: u32,
    /// The `seen_` fields are baselines: the kernel's totals for the thread at the last look.
    pub seen_runtime: u64,
    /// CPU time that was charged in advance, and that the kernel then did not count.
    pub overcharged_ns: u64,
    pub seen_delay: u64,
    pub seen_migrations: u64,
    pub seen_faults: u64,
    /// The time at which the thread blocked, or zero.
    pub blocked_since: u64,
    /// One of [`wait`], and whether the kernel counts the wait as I/O wait.
    pub wait: u32,
    pub in_iowait: u32,
    pub comm: [u64; 2],
    pub sched: Sched,
    /// The cuts at which the thread's counts could not be told from another's in its job.
    pub splits: u64,
    /// This many of the thread's next slices are read, even in a storm.
    pub exact_slices: u32,
    pub pid: u32,
    pub tid: u32,
    /// The user against whose quota this slot counts.
    pub quota_user: u32,
    /// Waits in the call `last_call` that begin before this time are taken to be of the kind `wait`.
    pub wait_valid_until: u64,
    pub last_call: u64,
    /// The thread's bytes from and to storage at its last wait, and the time at which asynchronous
    /// I/O last added to them.
    pub seen_storage: u64,
    pub submitted_at: u64,
    pub seen_totals: [u64; TASK_TOTALS],
    pub process_start: u64,
    pub process_comm: [u64; 2],
    /// Under `--jobs`, the thread's real user and group, and its process's original parent.
    pub user: [u32; 2],
    pub parent: u64,
    /// With `--stacks`, a sample taken as the thread was switched out, until it runs again.
    pub late_sample: stacks::Hit,
    /// The largest address spaces that the thread has released: one of those made by an exec, and
    /// one of those made by a fork.
    pub memory_marks: [MemoryMark; 2],
}

/// The size of an address space when it was released, in pages.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct MemoryMark {
    /// The peak resident size, with all kinds of pages.
    pub high_water: u32,
    /// The resident pages at the end: `file` is file-backed, and `held` anonymous or shared.
    pub file: u32,
    pub held: u32,
    pub pid: u32,
    /// The shared part of `held`.
    pub shared: u64,
}

/// What a thread did and waited for, from the kernel's accounting.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Sched {
    pub switches: u64,
    pub migrations: u64,
    pub run_queue_ns: u64,
    pub io_wait_ns: u64,
    pub blocked_ns: [u64; wait::KINDS],
    pub disk_waits: u64,
    /// One if the thread led a process that the kernel killed for lack of memory.
    pub oom_victims: u64,
    /// Reads, and writes.
    pub disk_requests: [u64; 2],
    pub totals: [u64; TASK_TOTALS],
}

/// A thread's slices under one counter set.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Row {
    /// The CPU time of the slices whose counts are in the thread's tallies.
    pub read_ns: u64,
    /// The CPU time and the number of the slices whose counts went to the job's pool.
    pub unread_ns: u64,
    pub unread_slices: u64,
    pub sampled_slices: u64,
    /// For each group of counters, the CPU time during which it did not count.
    pub missed_ns: [u64; 5],
}

/// A thread's count of one counter of one counter set.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Tally {
    pub count: u64,
    /// The part of the count from sampled slices. The pool is shared out in proportion to it.
    pub sampled: u64,
}
