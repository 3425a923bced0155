//! The state of each CPU.

use bytemuck::{Pod, Zeroable};

use super::{MAX_COUNTERS, Owner, TASK_TOTALS};

/// The counters on a CPU at one time: the software group, the steady group and one rotating group.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct CounterSet {
    /// The index of this set's [`Row`](super::Row) within a slot.
    pub row: u16,
    /// The index of this set's first [`Tally`](super::Tally) within a slot.
    pub first_tally: u16,
    /// Where the rotating group starts among a CPU's entries of `COUNTERS`.
    pub first_rotating: u16,
    /// The sizes of the steady and the rotating group.
    pub steady: u8,
    pub rotating: u8,
}

/// The first argument of `trident_flush`: what it does besides cutting the running slice.
pub mod request {
    pub const CUT: u64 = 0;
    /// Change to the [`CounterSet`](super::CounterSet) in the second argument.
    pub const ROTATE: u64 = 1;
    /// Like `ROTATE`, on new counters. The third argument is the CPU's `hotplug_steps` from before
    /// they were opened.
    pub const START: u64 = 2;
    /// Add the calling process to `MEMBERS`.
    pub const JOIN: u64 = 3;
    /// Make no cut, but measure the offset of the scheduler's clock, which was just updated here.
    pub const SET_CLOCK: u64 = 4;
}

/// What a CPU remembers between two cuts.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Cpu {
    /// The address of the running task. It is never shown to users.
    pub task: u64,
    /// The task that was switched in when the counters were last read at a switch.
    pub read_for: u64,
    /// The owner of the task that was switched out then.
    pub last_owner: u64,
    /// During a switch, the slot of the thread whose wait has yet to be classified, or zero.
    pub blocking: u64,
    /// The owner of the running task.
    pub owner: Owner,
    /// The running task's process id in the initial pid namespace, whether it is watched or not.
    pub tgid: u32,
    /// The running task's slot, or its owner's overflow slot.
    pub slot: u32,
    /// One of [`slice`].
    pub slice: u32,
    /// The running task's CPU time at the last cut.
    pub runtime: u64,
    /// When the switches so far would have ended, had they come just slowly enough to be no storm.
    pub calm_at: u64,
    pub random: u64,
    /// The CPU time of the slices that have ended since the last read, plus one for each.
    pub unread_ns: u64,
    /// With `--stacks` or `--mpi`, when the baselines were read. It is zero during a read.
    pub read_at: u64,
    /// With `--stacks`, during a switch: how long the next task was blocked, and then queued.
    pub waited: [u64; 2],
    pub counter_set: CounterSet,
    /// Increases whenever a watched task starts or stops running on this CPU.
    pub reads: u32,
    pub cpu: u32,
    /// The counters have been stopped by CPU hotplug if these two differ.
    pub hotplug_steps: u32,
    pub opened_at_step: u32,
    /// How often a task was found running without a switch to it having been seen. That happens
    /// once at the start, and again only where the kernel hides switches.
    pub catch_ups: u64,
    /// The enabled and running time of each group at the last read.
    pub times: [[u64; 2]; 3],
    pub baselines: [u64; MAX_COUNTERS],
    /// While a thread without a slot runs, its totals when it was switched in.
    pub seen_totals: [u64; TASK_TOTALS],
    /// The time at which the searches of descriptor sets so far will be within their budget again.
    pub search_debt_until: u64,
    /// During such a search, the trees of the `epoll` instances that have yet to be searched.
    pub pending_epolls: [u64; 4],
}

/// The kinds of slice, of which one is chosen when a slice begins.
pub mod slice {
    /// The counters are read at both ends of the slice.
    pub const READ: u32 = 0;
    /// Like `READ`, for a slice in the random sample of a storm.
    pub const SAMPLED: u32 = 1;
    pub const UNREAD: u32 = 2;
}
