//! What is counted for each thread.

use bytemuck::{Pod, Zeroable};

use super::{Owner, TASK_TOTALS, stacks, wait};

/// The values of [`Slot::state`].
pub mod state {
    pub const FREE: u32 = 0;
    pub const LIVE: u32 = 1;
    pub const EXITED: u32 = 2;
    /// It moved to another owner, under which it has a new slot.
    pub const MOVED: u32 = 3;
    /// It was filled in for a thread that had just got another.
    pub const UNUSED: u32 = 4;
}

/// One thread under one owner. Only the CPU that runs the thread writes here.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Slot {
    /// The address of its `task_struct`, the one identity that an exec keeps. Never shown.
    pub task: u64,
    /// Userspace reads this, `state` and `seen_runtime` of every slot, so they lie together.
    pub owner: Owner,
    pub state: u32,
    /// The kernel's totals for it at the last look, to take differences from.
    pub seen_runtime: u64,
    /// CPU time that it was charged ahead of the kernel's account, which then left it out.
    pub overcharged_ns: u64,
    pub seen_delay: u64,
    pub seen_migrations: u64,
    pub seen_faults: u64,
    /// When it blocked, or zero.
    pub blocked_since: u64,
    /// One of [`wait`], and whether the kernel calls that I/O wait.
    pub wait: u32,
    pub in_iowait: u32,
    pub comm: [u64; 2],
    pub sched: Sched,
    /// Cuts at which its count could not be told from another thread's of its job.
    pub splits: u64,
    /// So many of its next slices are read, storm or not.
    pub exact_slices: u32,
    pub pid: u32,
    pub tid: u32,
    /// The user whose share of the slots it counts against.
    pub taker: u32,
    /// Waits in the call `last_call` that begin before this time are taken to be of the kind `wait`.
    pub alike_until: u64,
    pub last_call: u64,
    /// Its bytes from and to storage at its last wait, and when asynchronous I/O last added to them.
    pub seen_storage: u64,
    pub submitted_at: u64,
    pub seen_totals: [u64; TASK_TOTALS],
    pub process_start: u64,
    pub process_comm: [u64; 2],
    /// Only where jobs come and go: its real user and group, and its process's first parent.
    pub user: [u32; 2],
    pub parent: u64,
    /// Only with `--stacks`: a sample that fell as it was switched out, until it runs again.
    pub late_sample: stacks::Hit,
    /// The largest of the address spaces that it has ended: of those that came from an exec, and
    /// of those that came from a fork.
    pub memory_marks: [MemoryMark; 2],
}

/// An address space as it ended, in pages.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct MemoryMark {
    /// The most that it ever had resident, of any kind.
    pub high_water: u32,
    /// Resident at the end: of files, and anonymous or shared.
    pub file: u32,
    pub held: u32,
    pub pid: u32,
    /// The shared part of `held`.
    pub shared: u64,
}

/// What a thread did and waited for, by the kernel's own accounts.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Sched {
    pub switches: u64,
    pub migrations: u64,
    pub run_queue_ns: u64,
    pub io_wait_ns: u64,
    pub blocked_ns: [u64; wait::KINDS],
    pub disk_waits: u64,
    /// One, if it led a process that the kernel killed for lack of memory.
    pub oom_victims: u64,
    /// Reads, and writes.
    pub disk_requests: [u64; 2],
    pub totals: [u64; TASK_TOTALS],
}

/// A thread's slices in one phase.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Row {
    /// The CPU time of the slices whose counts are in its tallies.
    pub read_ns: u64,
    /// The CPU time and number of those whose counts went to the job's pool.
    pub unread_ns: u64,
    pub unread_slices: u64,
    pub sampled_slices: u64,
    /// For each set, the CPU time during which it did not count.
    pub missed_ns: [u64; 5],
}

/// A thread's count of one counter in one phase.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Tally {
    pub count: u64,
    /// The part of it from sampled slices, by which the pool is shared out.
    pub sampled: u64,
}
