//! Chooses waits by their length, at the switch that ends them.
//!
//! A wait's length is known only then, and the waiter's memory is not yet mapped then. So the CPU
//! interrupts itself, which takes effect in `finish_task_switch`, with the waiter current.

use core::ffi::c_void;

use aya_ebpf::{
    bindings::BPF_F_CURRENT_CPU,
    helpers::{bpf_get_prandom_u32, bpf_ktime_get_ns, generated::bpf_perf_event_output},
    macros::map,
    maps::PerfEventArray,
};
use trident_ebpf::{Owner, stacks::Worth};

use crate::{constants::constant, maps};

/// A thousand idle threads wait a thousand times as long as one. So for each so many waits that a
/// CPU has sampled ahead of the rate, it chooses half as often…
const WAITS_PER_HALVING: u64 = 8;
/// …but not without end.
const MOST_HALVINGS: u64 = 24;

/// Each CPU's ring of news, which wakes its reader at every output, and so interrupts that CPU.
#[map]
static WATCHES: PerfEventArray<u32> = PerfEventArray::new(0);

/// Call after a switch that concerned a watched task.
#[inline(always)]
pub fn consider(context: *mut c_void) {
    if choose_wait() != 0 {
        let (map, mut nothing) = ((&raw const WATCHES).cast_mut().cast(), 0_u32);
        // SAFETY: the map is a perf event array, and the data has the size given.
        unsafe {
            bpf_perf_event_output(context, map, BPF_F_CURRENT_CPU, (&raw mut nothing).cast(), 4)
        };
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn choose_wait() -> i32 {
    let (Some(cpu), Some(state)) = (maps::this_cpu(), super::state()) else { return 0 };
    // The interrupt for the last one never came.
    if core::mem::take(&mut state.waiter) != 0 {
        super::lose(state.owner as Owner, &state.wait);
    }
    let [blocked, queued] = core::mem::take(&mut cpu.waited);
    let (length, period) = (blocked + queued, u64::from(constant!(SETTINGS.wait_period_ns)));
    // SAFETY: the helper has no preconditions.
    let chance = u64::from(unsafe { bpf_get_prandom_u32() }) * period;
    if chance >> 32 >= length || !super::is_sampled(cpu.owner) {
        return 0;
    }
    // SAFETY: as above.
    let now = unsafe { bpf_ktime_get_ns() };
    let ahead = state.calm_at.saturating_sub(now);
    let halvings = ahead.checked_div(period * WAITS_PER_HALVING).unwrap_or(0).min(MOST_HALVINGS);
    // A moment within the period.
    let draw = chance >> (32 - halvings);
    if draw >= length {
        return 0;
    }
    state.calm_at = now + ahead + period;

    // A wait shorter than the period is chosen with the chance of its share, and stands for all of it.
    state.wait = Worth { samples: 0, events: 0, blocked_ns: blocked, run_queue_ns: queued };
    let period = period << halvings;
    if length < period {
        (state.wait.blocked_ns, state.wait.run_queue_ns) =
            if draw < blocked { (period, 0) } else { (0, period) };
    }
    (state.waiter, state.owner) = (cpu.task, cpu.owner.into());
    1
}
