//! At every context switch on the node.

use core::ffi::c_void;

use aya_ebpf::{EbpfContext, macros::btf_tracepoint, programs::BtfTracePointContext};
use trident_ebpf::{Cpu, NOBODY, Owner};

use crate::{
    constants::constant,
    cut,
    kernel::{TASK_DEAD, Task},
    maps, owner, sampler, slots, unseen, waits,
};

#[btf_tracepoint(function = "sched_switch")]
fn trident_switch(context: BtfTracePointContext) -> i32 {
    let Some(cpu) = maps::this_cpu() else { return 0 };
    let (prev, next) = tasks(&context);
    if constant!(SETTINGS.one_hierarchy) == 0 {
        return look_closer(context.as_ptr(), cpu, u64::MAX);
    }
    let glance = owner::at_a_glance(next);
    if u64::from(cpu.owner) | glance != NOBODY.into()
        || cpu.task != prev.address()
        || prev.state() == TASK_DEAD
    {
        return look_closer(context.as_ptr(), cpu, glance);
    }
    (cpu.task, cpu.tgid) = (next.address(), next.tgid());
    0
}

#[inline(always)]
fn tasks(context: &BtfTracePointContext) -> (Task<true>, Task<true>) {
    (Task::at(context.arg(1)), Task::at(context.arg(2)))
}

/// Apart, so that a switch between bystanders saves and spills none of its registers.
#[inline(never)]
fn look_closer(context: *mut c_void, cpu: &mut Cpu, glance: u64) -> i32 {
    let context = BtfTracePointContext::new(context);
    let (prev, next) = tasks(&context);
    if cpu.task != prev.address() {
        unseen::catch_up(cpu, prev, true);
    }
    let tgid = next.tgid();
    (cpu.task, cpu.tgid) = (next.address(), tgid);
    let owner = if glance <= owner::LAST { glance as Owner } else { owner::of(next, tgid) };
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
    // Last, and passed through memory, so that the verifier meets it in one state.
    // SAFETY: a reference is valid to read.
    let blocking = unsafe { core::ptr::read_volatile(&raw const cpu.blocking) };
    if blocking != 0 {
        cpu.blocking = 0;
        waits::classify(blocking, prev);
    }
    if constant!(SETTINGS.wait_period_ns) != 0 {
        maps::lend(cpu);
        sampler::wait::consider(context.as_ptr());
    }
}
