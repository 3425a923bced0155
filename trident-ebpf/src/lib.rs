//! The structs that the kernel programs share with userspace.
//!
//! Each watched thread has a *slot*: a [`Slot`] for what the scheduler says of it, a [`Row`] for
//! each [`Phase`] and a [`Tally`] for each counter of each phase. These only ever grow, so
//! userspace reads them from shared memory without a lock, and takes differences.

#![no_std]

pub mod mpi;
mod offsets;
mod overflow;
pub mod stacks;

use bytemuck::{Pod, Zeroable};
pub use offsets::{MemoryOffsets, Offsets, WaitOffsets};
pub use overflow::{Overflow, Slotless};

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

/// How a task's owner is found: the values of [`Settings::scope`].
pub mod scope {
    /// The nearest of its cgroup's ancestors in `TARGETS`, in the first hierarchy that has one.
    pub const CGROUPS: u32 = 0;
    /// The processes marked in `MEMBERS`, which passes to children.
    pub const PROCESSES: u32 = 1;
    /// None: every task has the [`Settings::default_owner`](super::Settings::default_owner).
    pub const NODE: u32 = 2;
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

/// Fixed at load time. The verifier drops the branches that these rule out.
///
/// In the object, an instruction that moves [`VALUE_MARK`] + n into a register stands for the nth
/// word here, and a load at the offset [`FIELD_MARK`] + n for one at the offset that it holds.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Constants {
    pub settings: Settings,
    pub offsets: Offsets,
}

/// No other operand is in the range of either.
pub const VALUE_MARK: usize = 0x5EED_0000;
pub const FIELD_MARK: usize = 0x7800;

/// What this run is to do.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Settings {
    pub scope: u32,
    /// The owner of the tasks that the scope gives none, the idle ones apart.
    pub default_owner: Owner,
    /// How many hierarchies are watched, and the kernel's id of each: 0 is that of cgroup v2.
    pub hierarchies: u32,
    pub hierarchy_ids: [u32; MAX_HIERARCHIES],
    /// Non-zero: only cgroups of v2 are watched, and not its root, which takes the shortest path.
    pub one_hierarchy: u32,
    /// Non-zero: jobs come and go, so each new cgroup is given an owner.
    pub discovers: u32,
    /// Non-zero: read the counters at every switch of a watched task, in a storm too.
    pub exact: u32,
    /// A slice of a storm is sampled if a random word is below this.
    pub sampled_below: u32,
    /// Non-zero: the kernel offers `bpf_perf_event_read_value`.
    pub timed_reads: u32,
    /// Non-zero: the collector is not in the first pid namespace.
    pub nested_pids: u32,
    /// The size of each set of counters, in the phase where it is largest.
    pub most_counters: [u32; 3],
    /// Entries of `COUNTERS` for each CPU.
    pub counters_per_cpu: u32,
    pub rows_per_slot: u32,
    pub tallies_per_slot: u32,
    /// Non-zero: the first software counter is `page-faults`.
    pub faults_first: u32,
    /// Non-zero: the kernel offers `bpf_task_pt_regs`.
    pub regs_helper: u32,
    /// The collector is woken each time that this many slots have been taken.
    pub slots_per_bell: u32,
    /// The threads' slots if several jobs share them, and otherwise zero.
    pub shared_slots: u32,
    /// With `--stacks`: one wait is sampled for so much waiting. Otherwise zero.
    pub wait_period_ns: u32,
    /// Non-zero: another program reads the counters too, and needs [`Cpu::read_at`].
    pub shares_counters: u32,
}

/// The counters that a CPU is running: the software ones, a steady set, and one rotating set.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Phase {
    /// Its [`Row`] within a slot.
    pub row: u16,
    /// Its first [`Tally`] within a slot.
    pub first_tally: u16,
    /// Where the rotating set starts among a CPU's entries of `COUNTERS`.
    pub first_rotating: u16,
    pub steady: u8,
    pub rotating: u8,
}

/// What the `flush` program is to do, beside cutting the running slice: its first argument.
pub mod request {
    pub const CUT: u64 = 0;
    /// Go on in the [`Phase`](super::Phase) of the second argument.
    pub const ROTATE: u64 = 1;
    /// The same, on counters opened after the CPU had seen the third argument's hotplug steps.
    pub const START: u64 = 2;
    /// Make the calling process a member.
    pub const JOIN: u64 = 3;
    /// Instead of a cut: the scheduler's clock has just been read on this CPU.
    pub const SET_CLOCK: u64 = 4;
}

/// What a CPU remembers between two cuts.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Cpu {
    /// The address of the running task. Never shown.
    pub task: u64,
    /// The task that came when a watched one last left, at which the counters were read.
    pub read_for: u64,
    /// Whose the task was that left then.
    pub last_owner: u64,
    /// Within one switch: the slot of the thread whose wait is yet to be looked at, or zero.
    pub blocking: u64,
    /// Whose the running task is.
    pub owner: Owner,
    /// The running task's process, watched or not, as the first pid namespace numbers it.
    pub tgid: u32,
    /// The running task's slot, or its owner's overflow slot.
    pub slot: u32,
    /// One of [`slice`].
    pub slice: u32,
    /// The running task's CPU time at the last cut.
    pub runtime: u64,
    /// When the switches so far would have ended, had they come at the calm rate.
    pub calm_at: u64,
    pub random: u64,
    /// The CPU time of the slices that have ended since the last read, plus one for each.
    pub unread_ns: u64,
    /// Only with `--stacks` or `--mpi`: when the baselines were read, and zero while they are.
    pub read_at: u64,
    /// Only with `--stacks`, within one switch: how long the next task was blocked, and how long it queued.
    pub waited: [u64; 2],
    pub phase: Phase,
    /// Moves whenever a watched task comes or goes here.
    pub reads: u32,
    pub cpu: u32,
    /// The counters are dead while these two differ.
    pub hotplug_steps: u32,
    pub opened_at_step: u32,
    /// How often a task was found running that was not seen to come: once at the start, and
    /// more only where the kernel hides switches.
    pub catch_ups: u64,
    /// Enabled and running time of each set at the last read.
    pub times: [[u64; 2]; 3],
    pub baselines: [u64; MAX_COUNTERS],
    /// Only while a thread without a slot runs: its totals when it came.
    pub seen_totals: [u64; TASK_TOTALS],
    /// When the searches of sets of descriptors so far will have been made up for.
    pub searches_paid_at: u64,
    /// Within one such search: the `epoll` instances that are yet to be searched.
    pub noted_trees: [u64; 4],
}

/// What was decided when the running slice began.
pub mod slice {
    /// The counters are read at both its ends.
    pub const READ: u32 = 0;
    /// The same, as one of the random sample of a storm.
    pub const SAMPLED: u32 = 1;
    pub const UNREAD: u32 = 2;
}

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

/// Why the collector is woken before its time.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Bell {
    /// By the monotonic clock.
    pub time_ns: u64,
    /// One of [`bell`].
    pub reason: u32,
    pub tgid: u32,
    pub owner: Owner,
    pub padding: u32,
}

pub mod bell {
    /// Threads of `tgid` changed cgroup, and may be running on other CPUs. Where jobs come and go,
    /// `owner` is their new one.
    pub const MOVED: u32 = 0;
    /// Slots are going fast: those of exited threads should be freed.
    pub const SLOTS: u32 = 1;
    pub const HOTPLUG: u32 = 2;
    /// There is [`News`](super::News).
    pub const NEWS: u32 = 3;
    /// A cgroup was made while no owner was free.
    pub const NO_OWNER: u32 = 4;
}

/// A cgroup that has an owner was made, and its path follows; or it was removed.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct News {
    /// By the monotonic clock.
    pub time_ns: u64,
    pub key: u64,
    pub owner: Owner,
    /// The user who made it.
    pub maker: u32,
}

/// A path is cut to this, with its last zero.
pub const NEWS_PATH: usize = 440;
/// Room in the ring for both items of an owner's news, each with the ring's own eight bytes. The
/// collector reads those before it frees the owner, so no news is ever lost.
pub const NEWS_PER_OWNER: usize = 2 * (8 + size_of::<News>()) + NEWS_PATH;
