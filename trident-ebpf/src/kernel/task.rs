//! Reads a `task_struct`, and what it points to.

use aya_ebpf::helpers::{bpf_get_current_task, bpf_get_current_task_btf, bpf_task_pt_regs};

use super::Pointer;
use crate::constants::{constant, word};

pub const TASK_RUNNING: u32 = 0;
pub const TASK_DEAD: u32 = 0x80;
/// `struct upid` is a number and a pointer to its namespace.
const UPID_SIZE: u32 = 16;
const MAX_PID_NS_LEVEL: u32 = 32;

/// The kernel's `bpf_iter__task`.
#[repr(C)]
pub struct TaskIterator {
    /// The `bpf_iter_meta`, whose first field is the `seq_file`.
    meta: *const *mut u8,
    task: *const u8,
}

impl TaskIterator {
    /// `None` in the final call, which follows the last task.
    #[inline(always)]
    pub fn task(&self) -> Option<Task<true>> {
        // SAFETY: a reference is valid to read.
        let task = unsafe { core::ptr::read_volatile(&raw const self.task) };
        (!task.is_null()).then_some(Task::at(task))
    }

    #[inline(always)]
    pub fn output(&self) -> *mut u8 {
        // SAFETY: the verifier checks the access.
        unsafe { self.meta.read_volatile() }
    }
}

/// A `task_struct`.
#[derive(Clone, Copy)]
pub struct Task<const TYPED: bool>(pub Pointer<TYPED>);

/// The level and address of the collector's pid namespace. They are two statics because LLVM would
/// split a tuple into variables whose BTF older kernels refuse.
static mut PID_LEVEL: u32 = 0;
static mut PID_NAMESPACE: u64 = 0;

impl Task<false> {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper has no preconditions.
        Self::at(unsafe { bpf_get_current_task() } as *const u8)
    }

    /// The address of the task's user-mode registers, which lie at one offset in every kernel
    /// stack.
    #[inline(always)]
    pub fn registers(self) -> u64 {
        let stack = |task: Self| task.0.read::<u64>(constant!(OFFSETS.waits.task_stack));
        let offset = if constant!(SETTINGS.regs_helper) == 0 {
            constant!(OFFSETS.waits.stack_regs).into()
        } else {
            // SAFETY: the argument is a task that the verifier knows as one.
            let registers = unsafe { bpf_task_pt_regs(bpf_get_current_task_btf()) };
            Pointer::<true>(registers as *const u8).number().wrapping_sub(stack(Self::current()))
        };
        stack(self).wrapping_add(offset)
    }

    /// Makes the programs report ids as this task's pid namespace numbers them.
    #[inline(always)]
    pub fn adopt_pid_namespace(self) {
        if let Some(pid) = self.0.follow(constant!(OFFSETS.task_thread_pid)) {
            let level = pid.read::<u32>(constant!(OFFSETS.pid_level)).min(MAX_PID_NS_LEVEL);
            let namespace = pid.read(constant!(OFFSETS.pid_numbers) + level * UPID_SIZE + 8);
            // SAFETY: this runs before any other program is attached.
            unsafe { (PID_LEVEL, PID_NAMESPACE) = (level, namespace) };
        }
    }

    /// Like `pid_nr_ns`, this gives zero for a task outside the collector's namespace.
    #[inline(never)]
    fn nested_tid(self) -> u32 {
        // SAFETY: they are not written after start-up.
        let (level, namespace) = unsafe { (PID_LEVEL, PID_NAMESPACE) };
        let Some(pid) = self.0.follow(constant!(OFFSETS.task_thread_pid)) else { return 0 };
        let number = constant!(OFFSETS.pid_numbers) + level.min(MAX_PID_NS_LEVEL) * UPID_SIZE;
        if pid.read::<u32>(constant!(OFFSETS.pid_level)) >= level
            && pid.read::<u64>(number + 8) == namespace
        {
            pid.read(number)
        } else {
            0
        }
    }
}

impl<const TYPED: bool> Task<TYPED> {
    #[inline(always)]
    pub fn at(address: *const u8) -> Self {
        Self(Pointer(address))
    }

    #[inline(always)]
    pub fn address(self) -> u64 {
        self.0.0 as u64
    }

    #[inline(always)]
    pub fn untyped(self) -> Task<false> {
        Task::at(self.0.0)
    }

    /// The same task, in a form that can be passed to a global function.
    #[inline(always)]
    pub fn numbered(self) -> Task<false> {
        Task::at(self.0.number() as *const u8)
    }

    #[inline(always)]
    pub fn tid(self) -> u32 {
        field!(self.0, task_pid)
    }

    /// Zero for the idle tasks.
    #[inline(always)]
    pub fn tgid(self) -> u32 {
        field!(self.0, task_tgid)
    }

    /// The thread id in the collector's pid namespace.
    #[inline(always)]
    pub fn visible_tid(self) -> u32 {
        if constant!(SETTINGS.nested_pids) == 0 { self.tid() } else { self.untyped().nested_tid() }
    }

    /// The process id in the collector's pid namespace.
    #[inline(always)]
    pub fn visible_pid(self) -> u32 {
        if constant!(SETTINGS.nested_pids) == 0 {
            self.tgid()
        } else {
            self.untyped().leader().nested_tid()
        }
    }

    #[inline(always)]
    pub fn leader(self) -> Self {
        self.0.follow(constant!(OFFSETS.task_leader)).map_or(self, Self)
    }

    #[inline(always)]
    pub fn parent(self) -> Self {
        self.0.follow(constant!(OFFSETS.task_parent)).map_or(self, Self)
    }

    /// The real user and group ids, as the initial user namespace numbers them.
    #[inline(always)]
    pub fn user(self) -> [u32; 2] {
        let uid = constant!(OFFSETS.cred_uid);
        let cred = self.0.follow(constant!(OFFSETS.task_cred));
        cred.map_or([0; 2], |cred| [cred.read(uid), cred.read(uid + 4)])
    }

    /// Like `tsk_is_oom_victim`, but true only for the leader, so that a process counts once.
    #[inline(always)]
    pub fn leads_oom_victim(self) -> bool {
        let signal = constant!(OFFSETS.task_signal);
        signal != 0
            && self.tid() == self.tgid()
            && self
                .0
                .follow(signal)
                .and_then(|signal| signal.follow(constant!(OFFSETS.signal_oom_mm)))
                .is_some()
    }

    #[inline(always)]
    pub fn start_time(self) -> u64 {
        field!(self.0, task_start_time)
    }

    #[inline(always)]
    pub fn comm(self) -> [u64; 2] {
        let offset = constant!(OFFSETS.task_comm);
        [self.0.read(offset), self.0.read(offset + 8)]
    }

    /// The field is a `long` before Linux 5.14, of which the low half is enough.
    #[inline(always)]
    pub fn state(self) -> u32 {
        field!(self.0, task_state)
    }

    #[inline(always)]
    pub fn in_iowait(self) -> bool {
        u32::from(field!(self.0, task_iowait: u8)) & constant!(OFFSETS.task_iowait_mask) != 0
    }

    /// The CPU time as `cpu.stat` counts it: exact at a switch, and otherwise up to a tick old.
    #[inline(always)]
    pub fn runtime(self) -> u64 {
        field!(self.0, task_runtime)
    }

    /// The task's [`Self::runtime`] when the fair scheduler last picked it.
    #[inline(always)]
    pub fn slice_start(self) -> u64 {
        field!(self.0, task_slice_start)
    }

    /// Voluntary and involuntary switches, including one that is in progress.
    #[inline(always)]
    pub fn switches(self) -> u64 {
        field!(self.0, task_switches[0]: u64) + field!(self.0, task_switches[1]: u64)
    }

    #[inline(always)]
    pub fn faults(self) -> u64 {
        field!(self.0, task_faults[0]: u64) + field!(self.0, task_faults[1]: u64)
    }

    /// One of [`trident_ebpf::TASK_TOTALS`], or zero if the kernel does not keep it.
    #[inline(always)]
    pub fn total<const INDEX: usize>(self) -> u64 {
        if constant!(OFFSETS.task_totals[INDEX]) == 0 {
            0
        } else {
            field!(self.0, task_totals[INDEX])
        }
    }

    #[inline(always)]
    pub fn migrations(self) -> u64 {
        field!(self.0, task_migrations)
    }

    /// The clock of the task's run queue, which `__schedule` has just set. It is cheaper than
    /// reading a clock, and `sched_info` uses it too.
    #[inline(always)]
    pub fn clock(self) -> u64 {
        if constant!(OFFSETS.task_cfs_rq) == 0 {
            return super::monotonic_ns();
        }
        follow!(self.0, task_cfs_rq)
            .and_then(|cfs_rq| follow!(cfs_rq, cfs_rq_rq))
            .map_or(0, |rq| field!(rq, rq_clock))
    }

    /// The CPU time of a running task that the scheduler will only add at its next tick. `now` is
    /// by the scheduler's clock.
    #[inline(always)]
    pub fn unaccounted(self, now: u64) -> u64 {
        let queue = follow!(self.0, task_cfs_rq).and_then(|cfs_rq| follow!(cfs_rq, cfs_rq_rq));
        queue.filter(|_| constant!(OFFSETS.task_cfs_rq) != 0).map_or(0, |rq| {
            let since_update = now.saturating_sub(field!(rq, rq_clock));
            field!(rq, rq_task_clock: u64).saturating_sub(field!(self.0, task_accounted_at))
                + since_update
        })
    }

    /// The task's earlier waits on run queues, and the wait that ends now, which
    /// `sched_info_arrive` has yet to add.
    #[inline(always)]
    pub fn run_delay(self, now: u64) -> (u64, u64) {
        if constant!(OFFSETS.task_run_delay) == 0 {
            return (0, 0);
        }
        let queued: u64 = field!(self.0, task_last_queued);
        (field!(self.0, task_run_delay), if queued == 0 { 0 } else { now.saturating_sub(queued) })
    }
}
