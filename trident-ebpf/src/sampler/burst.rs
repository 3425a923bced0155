//! Wakes the collector when an event has become much more frequent than its period allows for.

use aya_ebpf::macros::map;
use aya_ebpf::maps::{PerCpuArray, RingBuf};
use trident_ebpf::stacks::Burst;

use crate::constants::constant;
use crate::kernel;
use crate::maps::entry;

/// This many overflows are a burst…
const OVERFLOWS: u64 = 32;
/// …if they come within the time that the sampling rate allows for this many.
const EXPECTED: u64 = 8;

/// A CPU's overflows since it last read the clock.
#[repr(C)]
struct Window {
    start_ns: u64,
    overflows: u64,
    events: u64,
}

#[map]
static WINDOWS: PerCpuArray<Window> = PerCpuArray::with_max_entries(1, 0);
#[map]
static BURSTS: RingBuf = RingBuf::with_byte_size(1 << 16, 0);

/// Call this at every overflow, since the interrupts disturb unwatched tasks too.
#[inline(always)]
pub fn watch(events: u64) {
    let Some(window) = entry(WINDOWS.get_ptr_mut(0)) else { return };
    window.overflows += 1;
    window.events += events;
    if window.overflows < OVERFLOWS {
        return;
    }
    let (now, cpu) = (kernel::monotonic_ns(), kernel::cpu_number());
    let burst = Burst { cpu: cpu.into(), events: window.events, length_ns: now - window.start_ns };
    *window = Window { start_ns: now, overflows: 0, events: 0 };
    if burst.length_ns < EXPECTED * u64::from(constant!(SETTINGS.wait_period_ns)) {
        let _ = BURSTS.output::<Burst>(burst, 0);
    }
}
