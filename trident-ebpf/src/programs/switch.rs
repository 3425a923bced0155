//! Runs at every context switch on the node.

use core::ffi::c_void;

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use trident_ebpf::{Cpu, NOBODY, Owner};

use crate::constants::constant;
use crate::kernel::{TASK_DEAD, Task};
use crate::{cut, maps, owner, sampler, slots, unseen, waits};

#[btf_tracepoint(function = "sched_switch")]
fn trident_switch(context: BtfTracePointContext) -> i32 {
    let Some(cpu) = maps::this_cpu() else { return 0 };
    let (prev, next) = tasks(&context);
    if constant!(SETTINGS.one_hierarchy) == 0 {
        return slow_path(context.as_ptr(), cpu, u64::MAX);
    }
    let cached = owner::cached(next);
    if u64::from(cpu.owner) | cached != NOBODY.into()
        || cpu.task != prev.address()
        || prev.state() == TASK_DEAD
    {
        return slow_path(context.as_ptr(), cpu, cached);
    }
    (cpu.task, cpu.tgid) = (next.address(), next.tgid());
    0
}

#[inline(always)]
fn tasks(context: &BtfTracePointContext) -> (Task<true>, Task<true>) {
    (Task::at(context.arg(1)), Task::at(context.arg(2)))
}

/// This is a separate function, so that a switch between unwatched tasks saves and spills none of
/// the registers that it needs.
#[inline(never)]
fn slow_path(context: *mut c_void, cpu: &mut Cpu, cached: u64) -> i32 {
    let context = BtfTracePointContext::new(context);
    let (prev, next) = tasks(&context);
    if cpu.task != prev.address() {
        unseen::catch_up(cpu, prev, true);
    }
    let tgid = next.tgid();
    (cpu.task, cpu.tgid) = (next.address(), tgid);
    let owner = if cached <= owner::MAX { cached as Owner } else { owner::of(next, tgid) };
    if cpu.owner | owner != NOBODY {
        watched(&context, cpu, (prev, next), owner);
    }
    if prev.state() == TASK_DEAD {
        slots::retire(prev.untyped());
    }
    0
}

#[inline(always)]
fn watched(
    context: &BtfTracePointContext,
    cpu: &mut Cpu,
    (prev, next): (Task<true>, Task<true>),
    owner: Owner,
) {
    cut::at_switch(cpu, prev, next, owner, prev.state());
    // This comes last and passes through memory, so that the verifier reaches it in only one state.
    // SAFETY: a reference is valid to read.
    let blocking = unsafe { core::ptr::read_volatile(&raw const cpu.blocking) };
    if blocking != 0 {
        cpu.blocking = 0;
        waits::classify(blocking, prev);
    }
    if constant!(SETTINGS.wait_period_ns) != 0 {
        maps::mark_shared(cpu);
        sampler::wait::consider(context.as_ptr());
    }
}
