//! Runs at each overflow of the sampled event, on any CPU and in any task.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::{perf_event, raw_tracepoint};
use aya_ebpf::programs::{PerfEventContext, RawTracePointContext};
use trident_ebpf::stacks::kind;

use crate::kernel::Task;
use crate::sampler::counts::count_since_last;
use crate::sampler::send::send_trace;
use crate::sampler::{self, burst, overflow, wait};
use crate::{maps, owner};

/// For a software event, which never comes in an NMI.
#[perf_event]
fn trident_sample(context: PerfEventContext) -> u32 {
    let (task, events) = (Task::current(), period(&context));
    burst::watch(events);
    let owner = owner::of(task, task.tgid());
    if sampler::is_sampled(owner)
        && let Some(trace) = sampler::scratch_trace(kind::RUNNING)
    {
        sampler::describe(trace, kind::RUNNING, task, owner);
        count_since_last();
        trace.weight = sampler::one_sample(events);
        sampler::add_kernel_frames(trace, context.as_ptr());
        send_trace(kind::RUNNING);
    }
    // Zero stops the kernel from writing a sample record.
    0
}

/// For a hardware event.
#[perf_event]
fn trident_overflow(context: PerfEventContext) -> u32 {
    let (task, events) = (Task::current(), period(&context));
    burst::watch(events);
    // Looking up the owner would double the time that this program takes.
    let owner = match maps::this_cpu() {
        Some(cpu) if cpu.task == task.address() => cpu.owner,
        _ => owner::of(task, task.tgid()),
    };
    if sampler::is_sampled(owner) {
        overflow::note(context.as_ptr(), task, owner, events);
    }
    0
}

/// The period that has just ended, even if the collector has since set another.
#[inline(always)]
fn period(context: &PerfEventContext) -> u64 {
    // SAFETY: the verifier checks the access.
    unsafe { (*context.ctx).sample_period }
}

/// Runs at the end of the interrupt that a CPU sends itself to sample a
/// [wait](crate::sampler::wait) or a [counter's overflow](crate::sampler::overflow).
///
/// It must run at the end. Until the kernel has begun the interrupt's work, it drops requests for
/// another interrupt (`irq_work_claim`), and an overflow can come at any time.
#[raw_tracepoint]
fn trident_interrupt(context: RawTracePointContext) -> i32 {
    overflow::send_noted(context.as_ptr());
    overflow::send_late(context.as_ptr());
    wait::send_chosen(context.as_ptr());
    0
}
