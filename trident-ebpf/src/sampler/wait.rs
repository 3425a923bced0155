//! Chooses waits by their length, at the switch that ends them.
//!
//! A wait's length is known only then, and the waiter's memory is not yet mapped then. So the CPU
//! interrupts itself, which takes effect in `finish_task_switch`, with the waiter current.

use aya_ebpf::helpers::{bpf_get_prandom_u32, bpf_ktime_get_ns};
use trident_ebpf::{Owner, stacks::Worth};

use super::send::interrupt_self;
use crate::maps::{self, constant};

/// A thousand idle threads wait a thousand times as long as one. So for each so many waits that a
/// CPU has sampled ahead of the rate, it chooses half as often…
const WAITS_PER_HALVING: u64 = 8;
/// …but not without end.
const MOST_HALVINGS: u64 = 24;

/// Call after a switch that concerned a watched task.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn consider_wait() -> i32 {
    let (Some(cpu), Some(state)) = (maps::this_cpu(), super::state()) else { return 0 };
    // The interrupt was being sent to another CPU for the same ring, and so never came here.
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
    if interrupt_self() {
        (state.waiter, state.owner) = (cpu.task, cpu.owner.into());
    } else {
        super::lose(cpu.owner, &state.wait);
    }
    0
}
