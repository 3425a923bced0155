//! Reads the kernel's structs, at the offsets that userspace found in its BTF.

use aya_ebpf::helpers::{
    bpf_get_current_task, bpf_get_current_task_btf, bpf_ktime_get_ns, bpf_task_pt_regs,
    generated::bpf_probe_read_kernel,
};
use trident_ebpf::MAX_TARGET_LEVEL;

use crate::constants::{self, constant, word};

pub const TASK_RUNNING: u32 = 0;
pub const TASK_DEAD: u32 = 0x80;
/// `struct upid` is a number and a pointer to its namespace.
const UPID_SIZE: u32 = 16;
const MAX_PID_NS_LEVEL: u32 = 32;

/// A pointer into the kernel. With `TYPED` the verifier knows its type, as for the arguments of a
/// `tp_btf` program, and a field is one load. Otherwise it costs a helper call.
#[derive(Clone, Copy)]
pub struct Pointer<const TYPED: bool>(pub *const u8);

/// A field of the struct that a [`Pointer`] points to, by its name in `OFFSETS`.
macro_rules! field {
    ($pointer:expr, $name:ident $(: $type:ty)?) => { field!($pointer, $name[0] $(: $type)?) };
    ($pointer:expr, $name:ident[$index:expr]) => { field!($pointer, $name[$index]: _) };
    ($pointer:expr, $name:ident[$index:expr]: $type:ty) => {
        $pointer.field::<$type, { word!(OFFSETS.$name) }, $index>()
    };
}

/// The same for a field that is a pointer, unless it is null.
macro_rules! follow {
    ($pointer:expr, $($name:tt)+) => { $pointer.to(field!($pointer, $($name)+: u64) as *const u8) };
}

impl<const TYPED: bool> Pointer<TYPED> {
    #[inline(always)]
    fn field<T: Default + TryFrom<u64>, const WORD: usize, const INDEX: usize>(self) -> T {
        if TYPED {
            constants::load::<T, WORD, INDEX>(self.0).try_into().unwrap_or_default()
        } else {
            self.read(constants::value::<WORD, INDEX>())
        }
    }

    #[inline(always)]
    pub fn read<T: Default>(self, offset: u32) -> T {
        let field = self.0.wrapping_add(offset as usize).cast::<T>();
        if TYPED {
            // SAFETY: a bad address gives zero, not a fault.
            return unsafe { field.read_volatile() };
        }
        // The helper zeroes the value if it fails. Testing for that would double the paths that
        // the verifier follows, with each read.
        let mut value = T::default();
        // SAFETY: the buffer has the size given, and any address will do.
        unsafe {
            bpf_probe_read_kernel((&raw mut value).cast(), size_of::<T>() as u32, field.cast())
        };
        value
    }

    /// For a global function: once a helper has copied it, the verifier takes it for a number.
    #[inline(always)]
    pub fn number(self) -> u64 {
        if TYPED { Pointer::<false>((&raw const self.0).cast()).read(0) } else { self.0 as u64 }
    }

    #[inline(always)]
    pub fn follow(self, offset: u32) -> Option<Self> {
        self.to(self.read(offset))
    }

    /// Some kernels' verifiers want the test even of a pointer that is never null.
    #[inline(always)]
    #[expect(clippy::unused_self, reason = "it gives the type")]
    fn to(self, pointer: *const u8) -> Option<Self> {
        (!pointer.is_null()).then_some(Self(pointer))
    }
}

/// The kernel's `bpf_iter__task`.
#[repr(C)]
pub struct Visit {
    /// Starts with the `seq_file`.
    meta: *const *mut u8,
    task: *const u8,
}

impl Visit {
    /// `None` after the last.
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

/// The level and address of the collector's pid namespace. Not one tuple: LLVM would split that
/// into variables whose BTF older kernels refuse.
static mut PID_LEVEL: u32 = 0;
static mut PID_NAMESPACE: u64 = 0;

impl Task<false> {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper has no preconditions.
        Self::at(unsafe { bpf_get_current_task() } as *const u8)
    }

    /// The address of its user-mode registers, which every task keeps at one place in its stack.
    #[inline(always)]
    pub fn registers(self) -> u64 {
        let stack = |task: Self| task.0.read::<u64>(constant!(OFFSETS.waits.task_stack));
        let offset = if constant!(SETTINGS.regs_helper) == 0 {
            constant!(OFFSETS.waits.stack_regs).into()
        } else {
            // SAFETY: the argument is a task that the verifier knows as one.
            let own = unsafe { bpf_task_pt_regs(bpf_get_current_task_btf()) };
            Pointer::<true>(own as *const u8).number().wrapping_sub(stack(Self::current()))
        };
        stack(self).wrapping_add(offset)
    }

    /// From now on, ids are those that this task sees.
    #[inline(always)]
    pub fn adopt_pid_namespace(self) {
        if let Some(pid) = self.0.follow(constant!(OFFSETS.task_thread_pid)) {
            let level = pid.read::<u32>(constant!(OFFSETS.pid_level)).min(MAX_PID_NS_LEVEL);
            let namespace = pid.read(constant!(OFFSETS.pid_numbers) + level * UPID_SIZE + 8);
            // SAFETY: written before any other program is attached.
            unsafe { (PID_LEVEL, PID_NAMESPACE) = (level, namespace) };
        }
    }

    /// As `pid_nr_ns`: zero for a task that the collector cannot see.
    #[inline(never)]
    fn nested_tid(self) -> u32 {
        // SAFETY: no longer written.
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

    /// For a global function.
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

    /// Its thread id in the collector's namespace.
    #[inline(always)]
    pub fn visible_tid(self) -> u32 {
        if constant!(SETTINGS.nested_pids) == 0 { self.tid() } else { self.untyped().nested_tid() }
    }

    /// Its process id in the collector's namespace.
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

    /// Its real user and group, as the first user namespace numbers them.
    #[inline(always)]
    pub fn user(self) -> [u32; 2] {
        let uid = constant!(OFFSETS.cred_uid);
        let cred = self.0.follow(constant!(OFFSETS.task_cred));
        cred.map_or([0; 2], |cred| [cred.read(uid), cred.read(uid + 4)])
    }

    /// As `tsk_is_oom_victim`, but for only one thread of a process.
    #[inline(always)]
    pub fn leads_oom_victim(self) -> bool {
        let signal = constant!(OFFSETS.task_signal);
        signal != 0
            && self.tid() == self.tgid()
            && self
                .0
                .follow(signal)
                .and_then(|own| own.follow(constant!(OFFSETS.signal_oom_mm)))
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

    /// The field is a `long` before Linux 5.14; its low half serves.
    #[inline(always)]
    pub fn state(self) -> u32 {
        field!(self.0, task_state)
    }

    #[inline(always)]
    pub fn in_iowait(self) -> bool {
        u32::from(field!(self.0, task_iowait: u8)) & constant!(OFFSETS.task_iowait_mask) != 0
    }

    /// Its CPU time as `cpu.stat` counts it: exact at a switch, else up to a tick old.
    #[inline(always)]
    pub fn runtime(self) -> u64 {
        field!(self.0, task_runtime)
    }

    /// Its [`Self::runtime`] when the fair scheduler last picked it.
    #[inline(always)]
    pub fn slice_start(self) -> u64 {
        field!(self.0, task_slice_start)
    }

    /// The switch that it is making counts already.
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

    /// The clock of its run queue, which `__schedule` has just set: cheaper than reading a clock,
    /// and the one that `sched_info` uses.
    #[inline(always)]
    pub fn clock(self) -> u64 {
        if constant!(OFFSETS.task_cfs_rq) == 0 {
            // SAFETY: the helper has no preconditions.
            return unsafe { bpf_ktime_get_ns() };
        }
        follow!(self.0, task_cfs_rq)
            .and_then(|cfs_rq| follow!(cfs_rq, cfs_rq_rq))
            .map_or(0, |rq| field!(rq, rq_clock))
    }

    /// For a running task: its CPU time that the scheduler has yet to add at its next tick, if
    /// that scheduler's clock says `now`.
    #[inline(always)]
    pub fn unaccounted(self, now: u64) -> u64 {
        let queue = follow!(self.0, task_cfs_rq).and_then(|cfs_rq| follow!(cfs_rq, cfs_rq_rq));
        queue.filter(|_| constant!(OFFSETS.task_cfs_rq) != 0).map_or(0, |rq| {
            let since_update = now.saturating_sub(field!(rq, rq_clock));
            field!(rq, rq_task_clock: u64).saturating_sub(field!(self.0, task_accounted_at))
                + since_update
        })
    }

    /// Its earlier waits on run queues, and the one that ends now, which `sched_info_arrive` has
    /// yet to add.
    #[inline(always)]
    pub fn run_delay(self, now: u64) -> (u64, u64) {
        if constant!(OFFSETS.task_run_delay) == 0 {
            return (0, 0);
        }
        let queued: u64 = field!(self.0, task_last_queued);
        (field!(self.0, task_run_delay), if queued == 0 { 0 } else { now.saturating_sub(queued) })
    }

    /// The id of its cgroup, where only cgroup v2 is watched. Every verifier knows that no pointer
    /// on the way is null.
    #[inline(always)]
    pub fn cgroup_v2_id(self) -> u64 {
        let at = |address: u64| Pointer::<TYPED>(address as *const u8);
        let cgroup = at(field!(at(field!(self.0, task_cgroups)), css_set_cgroup[0]));
        field!(at(field!(cgroup, cgroup_node)), node_id)
    }

    /// Its cgroup in one of the watched hierarchies.
    #[inline(always)]
    pub fn cgroup<const HIERARCHY: usize>(self) -> Option<Cgroup<TYPED>> {
        let set = follow!(self.0, task_cgroups)?;
        let found = follow!(set, css_set_cgroup[HIERARCHY])?;
        if constant!(SETTINGS.hierarchy_ids[HIERARCHY]) != 0 {
            follow!(found, css_cgroup).map(Cgroup)
        } else {
            Some(Cgroup(found))
        }
    }
}

/// A `struct cgroup`.
#[derive(Clone, Copy)]
pub struct Cgroup<const TYPED: bool>(Pointer<TYPED>);

impl<const TYPED: bool> Cgroup<TYPED> {
    /// Never reused within a hierarchy.
    #[inline(always)]
    pub fn id(self) -> u64 {
        follow!(self.0, cgroup_node).map_or(0, |node| field!(node, node_id))
    }

    #[inline(always)]
    pub fn address(self) -> u64 {
        self.0.number()
    }
}

impl Cgroup<false> {
    #[inline(always)]
    pub fn at(address: u64) -> Self {
        Self(Pointer(address as *const u8))
    }

    #[inline(always)]
    pub fn level(self) -> u32 {
        field!(self.0, cgroup_level)
    }

    /// The kernel's id of its hierarchy.
    #[inline(always)]
    pub fn hierarchy_id(self) -> u32 {
        Pointer::<false>(self.0.read(constant!(OFFSETS.cgroup_root)))
            .read(constant!(OFFSETS.root_id))
    }

    /// The id of its ancestor at `level`, itself included.
    #[inline(always)]
    pub fn ancestor_id(self, level: u32) -> u64 {
        let entry = level.min(MAX_TARGET_LEVEL) * 8;
        match constant!(OFFSETS.cgroup_ancestors) {
            0 => self.0.read(constant!(OFFSETS.cgroup_ancestor_ids) + entry),
            // No tests for null, which reads as zero: in a loop, each would multiply the paths
            // that the verifier of Linux 6.1 follows.
            ancestors => {
                let ancestor = Pointer::<false>(self.0.read(ancestors + entry));
                Pointer::<false>(ancestor.read(constant!(OFFSETS.cgroup_node)))
                    .read(constant!(OFFSETS.node_id))
            }
        }
    }
}
