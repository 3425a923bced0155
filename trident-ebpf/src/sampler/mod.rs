//! `--stacks`: samples of running threads and of waits, each with a copy of the thread's stack.
//!
//! Unwinding in the kernel would need each binary's tables before its first sample, and neither a
//! short process nor a library that is loaded later waits for that. A sample can interrupt any of
//! the other programs, so this code only reads their state.

pub mod burst;
pub mod counts;
pub mod overflow;
pub mod send;
pub mod wait;

use core::ffi::c_void;

use aya_ebpf::bindings::{BPF_F_CURRENT_CPU, BPF_F_MMAPABLE};
use aya_ebpf::helpers::bpf_get_stack;
use aya_ebpf::helpers::generated::{
    bpf_get_task_stack, bpf_perf_event_output, bpf_probe_read_kernel,
};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, PerCpuArray, PerfEventArray};
use trident_ebpf::stacks::{GROUPS, SampleWeight, Trace};
use trident_ebpf::{MAX_COUNTERS, NOBODY, OTHER, Owner};

use crate::constants::constant;
use crate::kernel::{self, Pointer, Task};
use crate::maps::{add, entry, opaque};

/// What a CPU remembers between two samples.
#[repr(C)]
pub struct State {
    /// The time at which the counters had `values`.
    pub sampled_at: u64,
    pub values: [u64; MAX_COUNTERS],
    /// The task whose wait has been chosen for a sample, until its stack has been copied.
    pub waiter: u64,
    pub owner: u64,
    pub wait: SampleWeight,
    /// The time by which the waits sampled so far would have been due at the sampling rate.
    pub calm_at: u64,
}

#[map]
static SAMPLERS: PerCpuArray<State> = PerCpuArray::with_max_entries(1, 0);
/// Traces are built here. There is one for each kind, as one kind can interrupt another.
#[map]
static SCRATCH_TRACES: PerCpuArray<Trace> = PerCpuArray::with_max_entries(3, 0);
/// The weight of the samples that could not be sent, by owner.
#[map]
static LOST: Array<SampleWeight> = Array::with_max_entries(1, BPF_F_MMAPABLE);
/// Each CPU's perf ring of process events. It wakes its reader at every output, for which the
/// kernel interrupts that CPU.
#[map]
static WATCHES: PerfEventArray<u32> = PerfEventArray::new(0);

/// Makes this CPU run `trident_interrupt` once it takes interrupts again. Returns false on failure.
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
pub fn scratch_trace(kind: u32) -> Option<&'static mut Trace> {
    entry(SCRATCH_TRACES.get_ptr_mut(kind))
}

/// Under `--jobs`, the tasks outside jobs are counted but not sampled.
#[inline(always)]
pub fn is_sampled(owner: Owner) -> bool {
    owner != NOBODY && (owner != OTHER || constant!(SETTINGS.discovers) == 0)
}

/// The weight of one sample of a running thread.
#[inline(always)]
pub fn one_sample(events: u64) -> SampleWeight {
    SampleWeight { samples: 1, events, blocked_ns: 0, run_queue_ns: 0 }
}

#[inline(always)]
pub fn lose(owner: Owner, weight: &SampleWeight) {
    if let Some(lost) = entry(LOST.get_ptr_mut(owner)) {
        add(&mut lost.samples, weight.samples);
        add(&mut lost.events, weight.events);
        add(&mut lost.blocked_ns, weight.blocked_ns);
        add(&mut lost.run_queue_ns, weight.run_queue_ns);
    }
}

/// Fills in the identity and the user-mode registers of `task`.
#[inline(always)]
pub fn describe(trace: &mut Trace, kind: u32, task: Task<false>, owner: Owner) {
    trace.time_ns = kernel::monotonic_ns();
    (trace.kind, trace.owner) = (kind, owner);
    (trace.pid, trace.tid) = (task.visible_pid(), task.visible_tid());
    (trace.user, trace.comm) = (task.user(), task.comm());
    add_groups(kind, task.address());
    trace.has_user_mode = task.0.follow(constant!(OFFSETS.stacks.task_mm)).is_some().into();
    (trace.kernel_frames, trace.kernel_address, trace.counted_ns) = (0, 0, 0);
    let registers = task.registers();
    // The memory after `pt_regs` is not mapped.
    let size = ((constant!(OFFSETS.stacks.stack_pointer) + 2) * 8)
        .min(size_of_val(&trace.registers) as u32);
    // SAFETY: the buffer has the size given, and any address will do.
    unsafe { bpf_probe_read_kernel((&raw mut trace.registers).cast(), size, registers as _) };
}

/// Copies the supplementary groups of `task` into the scratch trace of this kind.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn add_groups(kind: u32, task: u64) -> i32 {
    let Some(Trace { groups, .. }) = scratch_trace(kind) else { return 0 };
    let cred = Pointer::<false>(Pointer::<false>(task as _).read(constant!(OFFSETS.task_cred)));
    let list = Pointer::<false>(cred.read(constant!(OFFSETS.stacks.cred_groups)));
    let count: u32 = list.read(constant!(OFFSETS.stacks.groups_count));
    // The mask does not change the value, but shows its bound to every verifier.
    const { assert!((GROUPS + 1).is_power_of_two()) };
    let size = (opaque(count.min(GROUPS as u32).into()) & GROUPS as u64) * 4;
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

/// `task` must be blocked, and be a pointer that the verifier knows as a task.
#[inline(always)]
pub fn add_task_frames(trace: &mut Trace, task: *const u8) {
    let size = size_of_val(&trace.kernel) as u32;
    // SAFETY: the buffer has the size given.
    let bytes = unsafe {
        bpf_get_task_stack(task.cast_mut().cast(), (&raw mut trace.kernel).cast(), size, 0)
    };
    trace.kernel_frames = u32::try_from(bytes).unwrap_or(0) / 8;
}
