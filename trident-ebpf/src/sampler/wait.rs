//! Samples waits in proportion to their length, at the switch that ends them.
//!
//! A wait's length is known only at that switch, when the waiter's memory is not yet mapped. So the
//! CPU interrupts itself, which takes effect in `finish_task_switch`, with the waiter current.

use core::ffi::c_void;

use trident_ebpf::stacks::{SampleWeight, kind};
use trident_ebpf::{Cpu, Owner};

use super::overflow;
use super::send::send_trace;
use crate::constants::constant;
use crate::kernel::{self, Task};
use crate::maps;

/// A thousand idle threads wait a thousand times as long as one. So a CPU halves its chance of
/// sampling for every so many waits that it is ahead of the sampling rate…
const WAITS_PER_HALVING: u64 = 8;
/// …up to this many times.
const MAX_HALVINGS: u64 = 24;

/// Call this after a switch to or from a watched task.
#[inline(always)]
pub fn consider(context: *mut c_void) {
    if needs_interrupt() != 0 && !super::interrupt_self(context) {
        lose_chosen();
    }
}

/// Call this in the interrupt.
#[inline(always)]
pub fn send_chosen(context: *mut c_void) {
    let task = Task::current();
    if let Some(state) = super::state().filter(|state| state.waiter == task.address())
        && let Some(trace) = super::scratch_trace(kind::WOKEN)
    {
        state.waiter = 0;
        super::describe(trace, kind::WOKEN, task, state.owner as Owner);
        trace.weight = state.wait;
        super::add_kernel_frames(trace, context);
        send_trace(kind::WOKEN);
    }
}

#[inline(always)]
fn lose_chosen() {
    if let Some(state) = super::state()
        && core::mem::take(&mut state.waiter) != 0
    {
        super::lose(state.owner as Owner, &state.wait);
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn needs_interrupt() -> i32 {
    // A wait is still pending here only if its interrupt never came.
    lose_chosen();
    let Some(cpu) = maps::this_cpu() else { return 0 };
    (choose(cpu) | overflow::has_late_sample(cpu)).into()
}

#[inline(always)]
fn choose(cpu: &mut Cpu) -> bool {
    let Some(state) = super::state() else { return false };
    let [blocked, queued] = core::mem::take(&mut cpu.waited);
    let (length, period) = (blocked + queued, u64::from(constant!(SETTINGS.wait_period_ns)));
    let chance = u64::from(kernel::random()) * period;
    if chance >> 32 >= length || !super::is_sampled(cpu.owner) {
        return false;
    }
    let now = kernel::monotonic_ns();
    let ahead = state.calm_at.saturating_sub(now);
    let halvings = ahead.checked_div(period * WAITS_PER_HALVING).unwrap_or(0).min(MAX_HALVINGS);
    // A random moment within the period.
    let draw = chance >> (32 - halvings);
    if draw >= length {
        return false;
    }
    state.calm_at = now + ahead + period;

    // A wait shorter than the period is chosen with the probability length / period, and then
    // stands for a whole period.
    state.wait = SampleWeight { samples: 0, events: 0, blocked_ns: blocked, run_queue_ns: queued };
    let period = period << halvings;
    if length < period {
        (state.wait.blocked_ns, state.wait.run_queue_ns) =
            if draw < blocked { (period, 0) } else { (0, period) };
    }
    (state.waiter, state.owner) = (cpu.task, cpu.owner.into());
    true
}
