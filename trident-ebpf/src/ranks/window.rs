//! Reads the job's counters around stretches between calls, for a Top-Down without MPI.
//!
//! Reading every counter at every call would cost more than the probes do. So a window opens at a
//! tick that falls in the application, or where the wrapper marks a stretch that it has chosen. The
//! baselines of the switch program are only read.

use aya_ebpf::helpers::{bpf_get_prandom_u32, bpf_ktime_get_ns};
use trident_ebpf::{
    MAX_COUNTERS, ROTATING, SOFTWARE, STEADY,
    mpi::{Key, TICK_NS, UNKNOWN, total},
};

use super::{Caller, checked_once};
use crate::{constants::constant, counters, kernel::Task, maps};

/// As a weight: the window stands for the CPU time of the tick that opened it, however soon a call
/// ends it. Otherwise short stretches would weigh less than their share of the time.
pub const BY_LENGTH: u64 = u64::MAX;

#[inline(always)]
fn positions() -> u64 {
    let most = constant!(SETTINGS.most_counters[SOFTWARE])
        + constant!(SETTINGS.most_counters[STEADY])
        + constant!(SETTINGS.most_counters[ROTATING]);
    most.into()
}

checked_once! {
    mpi_open fn open_window(caller, weight) {
        let (cpu, window) = (maps::this_cpu()?, &mut caller.thread.window);
        // SAFETY: the helper has no preconditions.
        window.opened_ns = unsafe { bpf_ktime_get_ns() };
        (window.weight, window.switches) = (weight, Task::current().switches());
        for position in 0..positions() {
            window.counts[position as usize % MAX_COUNTERS] = counters::peek(cpu, position as u32);
        }
        None
    }
}

checked_once! {
    /// If this CPU has made a cut meanwhile, only what came after that is kept.
    mpi_close fn close_window(caller) {
        let (cpu, task) = (maps::this_cpu()?, Task::current());
        let weight = core::mem::take(&mut caller.thread.window.weight);
        let (read_at, row, opened_ns) = (cpu.read_at, cpu.phase.row, caller.thread.window.opened_ns);
        let was_cut = read_at > opened_ns;
        if read_at == 0
            || cpu.task != task.address()
            || cpu.hotplug_steps != cpu.opened_at_step
            || !was_cut && task.switches() != caller.thread.window.switches
        {
            return None;
        }
        // SAFETY: the helper has no preconditions.
        let ns = unsafe { bpf_ktime_get_ns() } - read_at.max(opened_ns);
        // SAFETY: as above.
        let random = u64::from(unsafe { bpf_get_prandom_u32() });
        // Rounded up or down at random, so that it is right on average.
        let weight = if weight == BY_LENGTH { (TICK_NS + random.checked_rem(ns)?).checked_div(ns)? } else { weight };
        if weight == 0 {
            return None;
        }
        let members = u64::from(cpu.phase.steady) + u64::from(cpu.phase.rotating);
        let count = u64::from(constant!(SETTINGS.most_counters[SOFTWARE])) + members;
        for position in 0..positions() {
            if position < count && caller.subtract(position, was_cut.into()) == UNKNOWN {
                return None;
            }
        }
        maps::lend(cpu);
        if cpu.read_at != read_at {
            return None;
        }
        for position in 0..positions() {
            caller.keep(position, row.into(), if position < count { weight } else { 0 });
        }
        let key = Key { operation: row, ..caller.key(total::WINDOWS, 0) };
        caller.tally(&key, [ns * weight, ns]);
        None
    }
}

checked_once! {
    /// Leaves what one counter has counted in the window.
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

checked_once! {
    mpi_keep fn keep(caller, position, row, weight) {
        let count = caller.thread.window.counts[position as usize % MAX_COUNTERS] * weight;
        if count != 0 {
            let key = Key { operation: row as u16, ..caller.key(total::COUNT, position as u32) };
            caller.tally(&key, [count, 0]);
        }
        None
    }
}
