//! Finds how much each counter has counted since a CPU's last sample.

use trident_ebpf::MAX_COUNTERS;
use trident_ebpf::stacks::{UNCOUNTED, kind};

use crate::kernel::Task;
use crate::{counters, maps};

/// Fills in the counts of the scratch trace. Those before the last cut were another thread's.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn count_since_last() -> i32 {
    let (Some(cpu), Some(state), Some(trace)) =
        (maps::this_cpu(), super::state(), super::scratch_trace(kind::RUNNING))
    else {
        return 0;
    };
    if cpu.read_at == 0
        || cpu.task != Task::current().address()
        || cpu.owner != trace.owner
        || cpu.hotplug_steps != cpu.opened_at_step
    {
        return 0;
    }
    let counters = counters::max_in_set();
    let mut position = 0;
    while position < counters {
        count_one(position);
        position += 1;
    }
    trace.row = cpu.counter_set.row.into();
    trace.counted_ns = trace.time_ns.saturating_sub(cpu.read_at.max(state.sampled_at));
    state.sampled_at = trace.time_ns;
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn count_one(position: u32) -> i32 {
    let (Some(cpu), Some(state), Some(trace)) =
        (maps::this_cpu(), super::state(), super::scratch_trace(kind::RUNNING))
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
