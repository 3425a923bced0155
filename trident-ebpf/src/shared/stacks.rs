//! What `--stacks` sends to userspace: a [`Trace`], then copies of [`Page`]s of the thread's stack.

use bytemuck::{Pod, Zeroable};

use super::{MAX_COUNTERS, Owner};

pub const PAGE: u64 = 4096;
/// A stack is copied whole if it has no more pages than this, and otherwise at both its ends.
pub const USUAL_PAGES: usize = 64;
/// Userspace can ask for so many further pages of a thread, where its unwinding fell short.
pub const WANTED_PAGES: usize = 192;
pub const WANTING_THREADS: u32 = 1024;
/// The kernel's default `perf_event_max_stack`.
pub const KERNEL_FRAMES: usize = 127;
/// The words of `pt_regs` that hold registers on either architecture.
pub const REGISTERS: usize = 33;
/// A trace has room for so many of its thread's supplementary groups.
pub const GROUPS: usize = 127;
/// In [`Trace::counts`]: the counter could not be read.
pub const UNCOUNTED: u64 = u64::MAX;

/// The values of [`Trace::kind`].
pub mod kind {
    /// The sampled event has overflowed.
    pub const RUNNING: u32 = 0;
    pub const WOKEN: u32 = 1;
    /// The collector asked, and must read the stack itself.
    pub const BLOCKED: u32 = 2;
}

/// What a sample stands for.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Worth {
    pub samples: u64,
    pub events: u64,
    pub blocked_ns: u64,
    pub run_queue_ns: u64,
}

/// Where a counter overflowed, and after how many events. They are zero if it has not.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Hit {
    pub events: u64,
    /// Zero in user mode.
    pub kernel_address: u64,
}

/// A CPU's samples come much faster than the rate: the last few stood for so many events, in so long.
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
    /// It can be more than [`GROUPS`].
    pub count: u32,
    pub ids: [u32; GROUPS],
}

impl Groups {
    /// In the kernel's order, which is ascending.
    #[must_use]
    pub fn first(&self) -> &[u32] {
        &self.ids[..GROUPS.min(self.count as usize)]
    }

    /// Whether `list` agrees with all that this says.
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
    pub worth: Worth,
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
    /// The counters of this [`Phase::row`](crate::Phase::row) made `counts` in the last
    /// `counted_ns`: since this CPU's last sample or cut, whichever came later.
    pub row: u64,
    pub counted_ns: u64,
    pub counts: [u64; MAX_COUNTERS],
    /// Those of user mode.
    pub registers: [u64; REGISTERS],
    /// Unless it is zero, the sample fell here, and `kernel` is from the interrupt that followed.
    pub kernel_address: u64,
    /// From the innermost.
    pub kernel: [u64; KERNEL_FRAMES],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Page {
    /// Zero if there is no copy.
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

/// The way from a task to the top of its stack, and to its groups. All zero unless stacks are sampled.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct StackOffsets {
    pub task_mm: u32,
    pub mm_start_stack: u32,
    pub task_thread_pointer: u32,
    pub cred_groups: u32,
    pub groups_count: u32,
    pub groups_ids: u32,
    /// Among [`Trace::registers`], in words.
    pub stack_pointer: u32,
}
