//! Reads the job's counters around stretches between calls, for a Top-Down without MPI.
//!
//! Reading every counter at every call would cost more than the probes do. So a *window* opens at a
//! tick that falls in the application, or where the wrapper marks a stretch that it has chosen.
//! This code reads the switch program's baselines, but never changes them.

use trident_ebpf::mpi::{Key, TICK_NS, UNKNOWN, total};
use trident_ebpf::{MAX_COUNTERS, SOFTWARE};

use super::{Caller, global_method};
use crate::constants::constant;
use crate::kernel::{self, Task};
use crate::{counters, maps};

/// A special weight: the window stands for the CPU time of the tick that opened it, however soon a
/// call ends it. Otherwise short stretches would weigh less than their share of the time.
pub const BY_LENGTH: u64 = u64::MAX;

global_method! {
    mpi_open fn open_window(caller, weight) {
        let (cpu, window) = (maps::this_cpu()?, &mut caller.thread.window);
        window.opened_ns = kernel::monotonic_ns();
        (window.weight, window.switches) = (weight, Task::current().switches());
        for position in 0..u64::from(counters::max_in_set()) {
            window.counts[position as usize % MAX_COUNTERS] = counters::peek(cpu, position as u32);
        }
        None
    }
}

global_method! {
    /// If this CPU has made a cut since the window opened, only the counts after the cut are kept.
    mpi_close fn close_window(caller) {
        let (cpu, task) = (maps::this_cpu()?, Task::current());
        let weight = core::mem::take(&mut caller.thread.window.weight);
        let (read_at, row, opened_ns) = (cpu.read_at, cpu.counter_set.row, caller.thread.window.opened_ns);
        let was_cut = read_at > opened_ns;
        if read_at == 0
            || cpu.task != task.address()
            || cpu.hotplug_steps != cpu.opened_at_step
            || !was_cut && task.switches() != caller.thread.window.switches
        {
            return None;
        }
        let ns = kernel::monotonic_ns() - read_at.max(opened_ns);
        let random = u64::from(kernel::random());
        // The weight is rounded up or down at random, so that it is right on average.
        let weight = if weight == BY_LENGTH { (TICK_NS + random.checked_rem(ns)?).checked_div(ns)? } else { weight };
        if weight == 0 {
            return None;
        }
        let members = u64::from(cpu.counter_set.steady) + u64::from(cpu.counter_set.rotating);
        let count = u64::from(constant!(SETTINGS.max_counters[SOFTWARE])) + members;
        for position in 0..u64::from(counters::max_in_set()) {
            if position < count && caller.subtract(position, was_cut.into()) == UNKNOWN {
                return None;
            }
        }
        maps::mark_shared(cpu);
        if cpu.read_at != read_at {
            return None;
        }
        for position in 0..u64::from(counters::max_in_set()) {
            caller.add_count(position, row.into(), if position < count { weight } else { 0 });
        }
        let key = Key { operation: row, ..caller.key(total::WINDOWS, 0) };
        caller.add_totals(&key, [ns * weight, ns]);
        None
    }
}

global_method! {
    /// Replaces one counter's value in the window by its increase.
    mpi_subtract fn subtract(caller, position, was_cut) {
        let (cpu, at) = (maps::this_cpu()?, position as usize % MAX_COUNTERS);
        let count = &mut caller.thread.window.counts[at];
        let before = if was_cut == 0 { *count } else { cpu.baselines[at] };
        let value = counters::peek(cpu, position as u32);
        *count = value.checked_sub(before)?;
        // An error is a negative value.
        (value.cast_signed() >= 0).then_some(0)
    }
}

global_method! {
    mpi_add_count fn add_count(caller, position, row, weight) {
        let count = caller.thread.window.counts[position as usize % MAX_COUNTERS] * weight;
        if count != 0 {
            let key = Key { operation: row as u16, ..caller.key(total::COUNT, position as u32) };
            caller.add_totals(&key, [count, 0]);
        }
        None
    }
}
