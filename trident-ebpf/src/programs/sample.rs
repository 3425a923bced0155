//! At each overflow of the sampled event, on any CPU and in any task.

use aya_ebpf::{EbpfContext, macros::perf_event, programs::PerfEventContext};
use trident_ebpf::stacks::kind;

use crate::{
    kernel::Task,
    maps, owner,
    sampler::{self, burst, counts::count_since_last, overflow, send::send_trace},
};

/// For a software event, which never comes in an NMI.
#[perf_event]
fn trident_sample(context: PerfEventContext) -> u32 {
    let (task, events) = (Task::current(), period(&context));
    burst::watch(events);
    let owner = owner::of(task, task.tgid());
    if sampler::is_sampled(owner)
        && let Some(trace) = sampler::draft(kind::RUNNING)
    {
        sampler::describe(trace, kind::RUNNING, task, owner);
        count_since_last();
        trace.worth = sampler::one_sample(events);
        sampler::add_kernel_frames(trace, context.as_ptr());
        send_trace(kind::RUNNING);
    }
    // The kernel is to write no sample of its own.
    0
}

/// For a hardware event.
#[perf_event]
fn trident_overflow(context: PerfEventContext) -> u32 {
    let (task, events) = (Task::current(), period(&context));
    burst::watch(events);
    // Finding the owner anew would take as long as all the rest.
    let owner = match maps::this_cpu() {
        Some(cpu) if cpu.task == task.address() => cpu.owner,
        _ => owner::of(task, task.tgid()),
    };
    if sampler::is_sampled(owner) {
        overflow::note(context.as_ptr(), task, owner, events);
    }
    0
}

/// The one that has just ended, whatever the collector has set since.
#[inline(always)]
fn period(context: &PerfEventContext) -> u64 {
    // SAFETY: the verifier checks the access.
    unsafe { (*context.ctx).sample_period }
}
