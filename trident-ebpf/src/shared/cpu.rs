//! The state of each CPU.

use bytemuck::{Pod, Zeroable};

use super::{MAX_COUNTERS, Owner, TASK_TOTALS};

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
