//! `--stacks`: samples of running threads and of waits, each with a copy of the thread's stack.
//!
//! Unwinding here would need each binary's tables before its first sample, which a short process
//! and a library loaded later do not wait for. A sample can come within any other program, so this
//! only reads what those keep.

pub mod burst;
pub mod counts;
pub mod overflow;
pub mod send;
pub mod wait;

use core::ffi::c_void;

use aya_ebpf::{
    bindings::{BPF_F_CURRENT_CPU, BPF_F_MMAPABLE},
    helpers::{
        bpf_get_stack, bpf_ktime_get_ns,
        generated::{bpf_get_task_stack, bpf_perf_event_output, bpf_probe_read_kernel},
    },
    macros::map,
    maps::{Array, PerCpuArray, PerfEventArray},
};
use trident_ebpf::{
    MAX_COUNTERS, NOBODY, OTHER, Owner,
    stacks::{GROUPS, Trace, Worth},
};

use crate::{
    constants::constant,
    kernel::{Pointer, Task},
    maps::{add, entry},
};

/// What a CPU remembers between two samples.
#[repr(C)]
pub struct State {
    /// When the counters had these values.
    pub sampled_at: u64,
    pub values: [u64; MAX_COUNTERS],
    /// The task whose wait has been chosen, until its stack has been copied.
    pub waiter: u64,
    pub owner: u64,
    pub wait: Worth,
    /// When the chosen waits would have ended, had they come at the sampling rate.
    pub calm_at: u64,
}

#[map]
static SAMPLERS: PerCpuArray<State> = PerCpuArray::with_max_entries(1, 0);
/// One for each kind, as one kind can interrupt another.
#[map]
static DRAFTS: PerCpuArray<Trace> = PerCpuArray::with_max_entries(3, 0);
/// By owner: what could not be sent.
#[map]
static LOST: Array<Worth> = Array::with_max_entries(1, BPF_F_MMAPABLE);
/// Each CPU's ring of news, which wakes its reader at every output, and so interrupts that CPU.
#[map]
static WATCHES: PerfEventArray<u32> = PerfEventArray::new(0);

/// Has this CPU run `trident_interrupt` as soon as it takes interrupts again. False if it will not.
#[inline(always)]
pub fn interrupt_self(context: *mut c_void) -> bool {
    let (map, mut nothing) = ((&raw const WATCHES).cast_mut().cast(), 0_u32);
    // SAFETY: the map is a perf event array, and the data has the size given.
    unsafe {
        bpf_perf_event_output(context, map, BPF_F_CURRENT_CPU, (&raw mut nothing).cast(), 4) == 0
    }
}

#[inline(always)]
pub fn state() -> Option<&'static mut State> {
    entry(SAMPLERS.get_ptr_mut(0))
}

#[inline(always)]
pub fn draft(kind: u32) -> Option<&'static mut Trace> {
    entry(DRAFTS.get_ptr_mut(kind))
}

/// The rest of a node whose jobs are watched is counted, but not sampled.
#[inline(always)]
pub fn is_sampled(owner: Owner) -> bool {
    owner != NOBODY && (owner != OTHER || constant!(SETTINGS.discovers) == 0)
}

/// What one sample of a running thread stands for.
#[inline(always)]
pub fn one_sample(events: u64) -> Worth {
    Worth { samples: 1, events, blocked_ns: 0, run_queue_ns: 0 }
}

#[inline(always)]
pub fn lose(owner: Owner, worth: &Worth) {
    if let Some(lost) = entry(LOST.get_ptr_mut(owner)) {
        add(&mut lost.samples, worth.samples);
        add(&mut lost.events, worth.events);
        add(&mut lost.blocked_ns, worth.blocked_ns);
        add(&mut lost.run_queue_ns, worth.run_queue_ns);
    }
}

/// Fills in who `task` is, and where it stands in user mode.
#[inline(always)]
pub fn describe(trace: &mut Trace, kind: u32, task: Task<false>, owner: Owner) {
    // SAFETY: the helper has no preconditions.
    trace.time_ns = unsafe { bpf_ktime_get_ns() };
    (trace.kind, trace.owner) = (kind, owner);
    (trace.pid, trace.tid) = (task.visible_pid(), task.visible_tid());
    (trace.user, trace.comm) = (task.user(), task.comm());
    add_groups(kind, task.address());
    trace.has_user_mode = task.0.follow(constant!(OFFSETS.stacks.task_mm)).is_some().into();
    (trace.kernel_frames, trace.kernel_address, trace.counted_ns) = (0, 0, 0);
    let registers = task.registers();
    // What follows `pt_regs` is not mapped.
    let size = ((constant!(OFFSETS.stacks.stack_pointer) + 2) * 8)
        .min(size_of_val(&trace.registers) as u32);
    // SAFETY: the buffer has the size given, and any address will do.
    unsafe { bpf_probe_read_kernel((&raw mut trace.registers).cast(), size, registers as _) };
}

/// Copies the groups of `task` into the draft of that kind.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn add_groups(kind: u32, task: u64) -> i32 {
    let Some(Trace { groups, .. }) = draft(kind) else { return 0 };
    let cred = Pointer::<false>(Pointer::<false>(task as _).read(constant!(OFFSETS.task_cred)));
    let list = Pointer::<false>(cred.read(constant!(OFFSETS.stacks.cred_groups)));
    let count: u32 = list.read(constant!(OFFSETS.stacks.groups_count));
    // The mask changes nothing, and shows the bound to every verifier.
    const { assert!((GROUPS + 1).is_power_of_two()) };
    let size = (send::opaque(count.min(GROUPS as u32).into()) & GROUPS as u64) * 4;
    let ids = list.0.wrapping_add(constant!(OFFSETS.stacks.groups_ids) as usize);
    // SAFETY: the buffer has at least the size given, and any address will do.
    let error =
        unsafe { bpf_probe_read_kernel((&raw mut groups.ids).cast(), size as u32, ids.cast()) };
    // A failed read leaves zeros, which would be root's group.
    groups.count = if error == 0 { count } else { 0 };
    0
}

#[inline(always)]
pub fn add_kernel_frames(trace: &mut Trace, context: *mut c_void) {
    let size = size_of_val(&trace.kernel) as u32;
    // SAFETY: the buffer has the size given.
    let bytes = unsafe { bpf_get_stack(context, (&raw mut trace.kernel).cast(), size, 0) };
    trace.kernel_frames = u32::try_from(bytes).unwrap_or(0) / 8;
}

/// `task` is blocked, and the verifier knows it as a task.
#[inline(always)]
pub fn add_frames_of(trace: &mut Trace, task: *const u8) {
    let size = size_of_val(&trace.kernel) as u32;
    // SAFETY: the buffer has the size given.
    let bytes = unsafe {
        bpf_get_task_stack(task.cast_mut().cast(), (&raw mut trace.kernel).cast(), size, 0)
    };
    trace.kernel_frames = u32::try_from(bytes).unwrap_or(0) / 8;
}
