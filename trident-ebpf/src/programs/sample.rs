//! At each overflow of the sampled event, on any CPU and in any task.

use aya_ebpf::{EbpfContext, macros::perf_event, programs::PerfEventContext};
use trident_ebpf::{
    MAX_COUNTERS, ROTATING, SOFTWARE, STEADY,
    stacks::{UNCOUNTED, Worth, kind},
};

use crate::{
    constants::constant,
    counters,
    kernel::Task,
    maps, owner,
    sampler::{self, send::send_trace},
};

#[perf_event]
#[expect(clippy::needless_pass_by_value, reason = "the macro fixes the signature")]
fn trident_sample(context: PerfEventContext) -> u32 {
    let task = Task::current();
    let owner = owner::of(task, task.tgid());
    if sampler::is_sampled(owner)
        && let Some(trace) = sampler::draft(kind::RUNNING)
    {
        sampler::describe(trace, kind::RUNNING, task, owner);
        count_since_last();
        // SAFETY: the verifier checks the access.
        let events = unsafe { (*context.ctx).sample_period };
        trace.worth = Worth { samples: 1, events, blocked_ns: 0, run_queue_ns: 0 };
        sampler::add_kernel_frames(trace, context.as_ptr());
        send_trace(kind::RUNNING);
    }
    // The kernel is to write no sample of its own.
    0
}

/// Fills in the draft's counts. Those from before the last cut were another thread's.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn count_since_last() -> i32 {
    let (Some(cpu), Some(state), Some(trace)) =
        (maps::this_cpu(), sampler::state(), sampler::draft(kind::RUNNING))
    else {
        return 0;
    };
    trace.counted_ns = 0;
    if cpu.read_at == 0
        || cpu.task != Task::current().address()
        || cpu.owner != trace.owner
        || cpu.hotplug_steps != cpu.opened_at_step
    {
        return 0;
    }
    let counters = constant!(SETTINGS.most_counters[SOFTWARE])
        + constant!(SETTINGS.most_counters[STEADY])
        + constant!(SETTINGS.most_counters[ROTATING]);
    let mut position = 0;
    while position < counters {
        count_one(position);
        position += 1;
    }
    trace.row = cpu.phase.row.into();
    trace.counted_ns = trace.time_ns.saturating_sub(cpu.read_at.max(state.sampled_at));
    state.sampled_at = trace.time_ns;
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn count_one(position: u32) -> i32 {
    let (Some(cpu), Some(state), Some(trace)) =
        (maps::this_cpu(), sampler::state(), sampler::draft(kind::RUNNING))
    else {
        return 0;
    };
    let (value, at) = (counters::peek(cpu, position), position as usize % MAX_COUNTERS);
    let last = core::mem::replace(&mut state.values[at], value);
    let before = if state.sampled_at > cpu.read_at { last } else { cpu.baselines[at] };
    // An error is a negative value.
    trace.counts[at] =
        if value.cast_signed() < 0 || value < before { UNCOUNTED } else { value - before };
    0
}
