//! What `--stacks` sends to userspace: a [`Trace`], then copies of [`Page`]s of the thread's stack.

use bytemuck::{Pod, Zeroable};

use super::{MAX_COUNTERS, Owner};

pub const PAGE: u64 = 4096;
/// A stack is copied whole if it has no more pages than this, and otherwise at both its ends.
pub const USUAL_PAGES: usize = 64;
/// Where unwinding fell short, userspace can ask for this many further pages of a thread's stack.
pub const WANTED_PAGES: usize = 192;
pub const WANTING_THREADS: u32 = 1024;
/// The kernel's default `perf_event_max_stack`.
pub const KERNEL_FRAMES: usize = 127;
/// The words of `pt_regs` that hold registers on either architecture.
pub const REGISTERS: usize = 33;
/// The most supplementary groups of its thread that a trace holds.
pub const GROUPS: usize = 127;
/// In [`Trace::counts`]: the counter could not be read.
pub const UNCOUNTED: u64 = u64::MAX;

/// The values of [`Trace::kind`].
pub mod kind {
    /// The sampled event has overflowed.
    pub const RUNNING: u32 = 0;
    /// A sampled wait has ended.
    pub const WOKEN: u32 = 1;
    /// The thread is still blocked when the run ends. The collector must read its stack itself.
    pub const BLOCKED: u32 = 2;
}

/// What a sample stands for.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct SampleWeight {
    pub samples: u64,
    pub events: u64,
    pub blocked_ns: u64,
    pub run_queue_ns: u64,
}

/// Where a counter overflowed, and after how many events. `events` is zero if it has not.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Hit {
    pub events: u64,
    /// Zero in user mode.
    pub kernel_address: u64,
}

/// Reports that a CPU's samples come much faster than the sampling rate, with the events and the
/// time that the last few covered.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Burst {
    pub cpu: u64,
    pub events: u64,
    pub length_ns: u64,
}

/// A thread's supplementary groups. `/proc` no longer has them once it has ended.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Groups {
    /// The true number, which can be more than [`GROUPS`].
    pub count: u32,
    pub ids: [u32; GROUPS],
}

impl Groups {
    /// The groups that fitted, in the kernel's order, which is ascending.
    #[must_use]
    pub fn first(&self) -> &[u32] {
        &self.ids[..GROUPS.min(self.count as usize)]
    }

    /// Whether `list` can be the full list of these groups.
    #[must_use]
    pub fn may_be(&self, list: &[u32]) -> bool {
        if self.count as usize > GROUPS {
            list.starts_with(&self.ids)
        } else {
            list == self.first()
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Trace {
    /// By the monotonic clock.
    pub time_ns: u64,
    pub weight: SampleWeight,
    pub kind: u32,
    pub owner: Owner,
    pub pid: u32,
    pub tid: u32,
    pub user: [u32; 2],
    pub groups: Groups,
    pub comm: [u64; 2],
    /// Zero for a kernel thread, and for one that has given up its memory to exit.
    pub has_user_mode: u32,
    pub kernel_frames: u32,
    /// The counter set of this [`row`](crate::CounterSet::row) counted `counts` in the last
    /// `counted_ns`, which is the time since this CPU's last sample or cut, whichever came later.
    pub row: u64,
    pub counted_ns: u64,
    pub counts: [u64; MAX_COUNTERS],
    /// The user-mode registers.
    pub registers: [u64; REGISTERS],
    /// If this is non-zero, the sample fell at this address, and `kernel` was unwound from the
    /// interrupt that followed.
    pub kernel_address: u64,
    /// The kernel's call stack, innermost frame first.
    pub kernel: [u64; KERNEL_FRAMES],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Page {
    /// Zero if the page was not copied.
    pub address: u64,
    pub words: [u64; 512],
}

/// The value in `WANTED` for a thread id.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Wanted {
    pub count: u64,
    pub pages: [u64; WANTED_PAGES],
}

/// The offsets that lead from a task to the top of its stack, and to its groups. They are all zero
/// unless call stacks are sampled.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct StackOffsets {
    pub task_mm: u32,
    pub mm_start_stack: u32,
    pub task_thread_pointer: u32,
    pub cred_groups: u32,
    pub groups_count: u32,
    pub groups_ids: u32,
    /// The index of the stack pointer in [`Trace::registers`].
    pub stack_pointer: u32,
}
