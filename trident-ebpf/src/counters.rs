//! Reads this CPU's counters, and charges what they counted since the last read.

use aya_ebpf::bindings::bpf_perf_event_value;
use aya_ebpf::helpers::{bpf_perf_event_read, bpf_perf_event_read_value};
use trident_ebpf::{Cpu, MAX_COUNTERS, ROTATING, SOFTWARE, STEADY, pool_slot};

use crate::constants::constant;
use crate::kernel;
use crate::maps::{self, COUNTERS, add};

/// Shares are fixed-point fractions of this.
pub const WHOLE: u64 = 1 << 16;

/// `part` as a fraction of `whole`, which must be at least as large.
#[inline(always)]
pub fn share(part: u64, whole: u64) -> u64 {
    (part * WHOLE).checked_div(whole).unwrap_or(0)
}

/// How the counts of one read are charged.
pub struct Charge {
    /// The CPU time that the counts cover. Zero if the read only resets the baselines.
    pub cpu_ns: u64,
    /// The share that goes to the job's pool. The running task gets the rest.
    pub pooled: u64,
    /// If this is false, the counts are discarded.
    pub watched: bool,
    pub sampled: bool,
}

impl Charge {
    pub const NOBODY: Self = Self { cpu_ns: 0, pooled: 0, watched: false, sampled: false };
}

#[inline(always)]
pub fn read_all(cpu: &mut Cpu, charge: &Charge) {
    mark_unread(cpu);
    read::<SOFTWARE>(cpu, charge);
    read::<STEADY>(cpu, charge);
    read::<ROTATING>(cpu, charge);
    mark_read(cpu);
}

/// Tells a sample that interrupts this program not to trust the baselines.
#[inline(always)]
pub fn mark_unread(cpu: &mut Cpu) {
    if constant!(SETTINGS.shares_counters) != 0 {
        cpu.read_at = 0;
        maps::mark_shared(cpu);
    }
}

#[inline(always)]
pub fn mark_read(cpu: &mut Cpu) {
    if constant!(SETTINGS.shares_counters) != 0 {
        cpu.read_at = kernel::monotonic_ns();
    }
}

/// No counter set has more counters than this.
#[inline(always)]
pub fn max_in_set() -> u32 {
    constant!(SETTINGS.max_counters[SOFTWARE])
        + constant!(SETTINGS.max_counters[STEADY])
        + constant!(SETTINGS.max_counters[ROTATING])
}

/// The current value of the counter at this index of the baselines, or a negative error.
#[inline(always)]
pub fn peek(cpu: &Cpu, position: u32) -> u64 {
    let steady = constant!(SETTINGS.max_counters[SOFTWARE]) + u32::from(cpu.counter_set.steady);
    let entry = match position.checked_sub(steady) {
        None => position,
        Some(member) if member < cpu.counter_set.rotating.into() => {
            u32::from(cpu.counter_set.first_rotating) + member
        }
        Some(_) => return u64::MAX,
    };
    let entry = cpu.cpu * constant!(SETTINGS.counters_per_cpu) + entry;
    // SAFETY: the map is a perf event array.
    unsafe { bpf_perf_event_read(counters(), entry.into()) }
}

/// Reads one group of counters: `SOFTWARE`, `STEADY` or `ROTATING`.
#[inline(always)]
pub fn read<const GROUP: usize>(cpu: &mut Cpu, charge: &Charge) {
    if constant!(SETTINGS.max_counters[GROUP]) != 0 {
        let entry = match GROUP {
            SOFTWARE => read_software,
            STEADY => read_steady,
            _ => read_rotating,
        };
        maps::mark_shared(cpu);
        entry(charge.cpu_ns, charge.pooled, charge.watched.into(), charge.sampled.into());
    }
}

macro_rules! global_read {
    ($name:ident, $group:expr) => {
        #[unsafe(no_mangle)]
        #[inline(never)]
        extern "C" fn $name(cpu_ns: u64, pooled: u64, watched: u64, sampled: u64) -> i32 {
            if let Some(cpu) = maps::this_cpu() {
                read_group::<$group>(
                    cpu,
                    &Charge { cpu_ns, pooled, watched: watched != 0, sampled: sampled != 0 },
                );
            }
            0
        }
    };
}
global_read!(read_software, SOFTWARE);
global_read!(read_steady, STEADY);
global_read!(read_rotating, ROTATING);

#[inline(always)]
fn read_group<const GROUP: usize>(cpu: &mut Cpu, charge: &Charge) {
    let software = constant!(SETTINGS.max_counters[SOFTWARE]);
    let steady = u32::from(cpu.counter_set.steady);
    // The group's first index in the baselines and tallies, its first in the map, and its size.
    let (position, entry, count) = match GROUP {
        SOFTWARE => (0, 0, software),
        STEADY => (software, software, steady),
        _ => (
            software + steady,
            u32::from(cpu.counter_set.first_rotating),
            u32::from(cpu.counter_set.rotating),
        ),
    };
    let entry = cpu.cpu * constant!(SETTINGS.counters_per_cpu) + entry;

    // After a CPU has been offline, its counters can still be read but no longer count.
    let dead = cpu.hotplug_steps != cpu.opened_at_step;
    let mut missed = if dead { WHOLE } else { 0 };
    let mut member = 0;
    while !dead && member < constant!(SETTINGS.max_counters[GROUP]) && member < count {
        let value = if GROUP != SOFTWARE && member == 0 && constant!(SETTINGS.timed_reads) != 0 {
            read_leader(entry, &mut cpu.times[GROUP], &mut missed)
        } else {
            // SAFETY: the map is a perf event array.
            unsafe { bpf_perf_event_read(counters(), u64::from(entry + member)) }
        };
        // An error is a negative value. It becomes the baseline, and so voids the next read too.
        let baseline = core::mem::replace(
            &mut cpu.baselines[(position + member) as usize % MAX_COUNTERS],
            value,
        );
        if value.cast_signed() < 0 || value < baseline {
            missed = WHOLE;
        } else if charge.watched && value != baseline {
            credit(cpu, charge, position + member, value - baseline);
        }
        member += 1;
    }
    if missed != 0 && charge.watched {
        let missed_ns = charge.cpu_ns * missed / WHOLE;
        let pooled = missed_ns * charge.pooled / WHOLE;
        if let (Some(thread), Some(pool)) =
            (maps::row(cpu.slot, cpu), maps::row(pool_slot(cpu.owner), cpu))
        {
            add(&mut thread.missed_ns[GROUP], missed_ns - pooled);
            add(&mut pool.missed_ns[GROUP], pooled);
        }
    }
}

#[inline(always)]
fn counters() -> *mut core::ffi::c_void {
    (&raw const COUNTERS).cast_mut().cast()
}

/// Reads a group's first counter, and sets `missed` to the share of the time during which the
/// kernel had the group off the PMU. The other members are read without times, which cost a clock
/// read.
#[inline(always)]
fn read_leader(entry: u32, times: &mut [u64; 2], missed: &mut u64) -> u64 {
    let mut value = bpf_perf_event_value { counter: 0, enabled: 0, running: 0 };
    // SAFETY: the buffer has the size given.
    let status = unsafe {
        bpf_perf_event_read_value(
            counters(),
            u64::from(entry),
            &raw mut value,
            size_of_val(&value) as u32,
        )
    };
    if status != 0 {
        return u64::MAX;
    }
    // `enabled` can step backwards on EL 8 and 9.0.
    let enabled = value.enabled.saturating_sub(times[0]);
    let running = value.running.saturating_sub(times[1]);
    *times = [value.enabled, value.running];
    if running < enabled {
        *missed = share(enabled - running, enabled);
    }
    value.counter
}

#[inline(never)]
fn credit(cpu: &Cpu, charge: &Charge, position: u32, count: u64) {
    let column = u32::from(cpu.counter_set.first_tally) + position;
    let pooled = count * charge.pooled / WHOLE;
    if pooled != 0
        && let Some(pool) = maps::tally(pool_slot(cpu.owner), column)
    {
        add(&mut pool.count, pooled);
    }
    if let Some(thread) = maps::tally(cpu.slot, column) {
        add(&mut thread.count, count - pooled);
        if charge.sampled {
            thread.sampled += count;
        }
    }
}
