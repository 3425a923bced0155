//! Learns what a core PMU can do by trying it.
//!
//! The kernel validates a group against an empty PMU (`validate_group`), so only running one shows
//! what the watchdog, a hypervisor or another tool has left. The group is pinned: it displaces
//! other users' ordinary groups for the moment that it runs, and cannot lose to them.

use std::hint::black_box;
use std::time::Duration;
use std::{io, thread};

use perf_event::Counter;
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

use super::perf::{Encoding, PerfGroup};

/// More events than any PMU can count at once for the kernel programs.
const MAX_EVENTS: usize = 16;
/// The length of [`spin`]. Each iteration takes several instructions.
const ITERATIONS: u64 = 20_000;
/// A counter of cycles or instructions that counts less over [`spin`] does not work.
pub const MIN_SPIN_COUNT: u64 = ITERATIONS / 10;
const ATTEMPTS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PmuState {
    Runs {
        /// How many events ran together: one `cycles`, and the rest `instructions`.
        events: u32,
        /// An event that is never zero on a running core stayed at zero.
        is_filtered: bool,
    },
    /// The kernel has a driver, but it cannot open even cycles and instructions.
    Refused,
    /// The PMU runs but counts almost nothing, as under some hypervisors.
    Dead,
    /// Nothing was learnt: no privilege, or other pinned events hold the counters.
    Unknown,
}

/// Tries the PMU on one of `cpus`.
pub fn probe(
    cycles: Encoding,
    instructions: Encoding,
    never_zero: Vec<Encoding>,
    cpus: &[u32],
) -> PmuState {
    let allowed = sched_getaffinity(None).unwrap_or_default();
    let current = sched_getcpu();
    // Prefer the current CPU, and never take one that this process may not use.
    let usable = cpus.iter().map(|cpu| *cpu as usize);
    let usable = usable.filter(|cpu| *cpu < CpuSet::MAX_CPU && allowed.is_set(*cpu));
    let Some(cpu) = usable.min_by_key(|cpu| *cpu != current) else { return PmuState::Unknown };
    let run = move || {
        pin_to(cpu).ok()?;
        (0..ATTEMPTS).find_map(|_| match widest_group(cycles, instructions, cpu) {
            Err(error) if is_unsupported(&error) => Some(PmuState::Refused),
            Err(_) => Some(PmuState::Unknown),
            Ok(Some(counts)) => Some(working_counters(&counts).map_or(PmuState::Dead, |events| {
                let is_filtered = never_zero.iter().any(|event| stays_zero(*event, cpu));
                PmuState::Runs { events, is_filtered }
            })),
            // Another collector may be probing this CPU.
            Ok(None) => {
                thread::sleep(Duration::from_millis(2));
                None
            }
        })
    };
    // Use a new thread, so that the caller's affinity stays as it is.
    let state = thread::Builder::new().spawn(run).ok().and_then(|thread| thread.join().ok());
    state.flatten().unwrap_or(PmuState::Unknown)
}

/// Whether the events can all have a counter on `cpu` at once. False only if the kernel says no.
pub fn run_together(events: impl IntoIterator<Item = Encoding>, cpu: u32) -> bool {
    match PerfGroup::pinned(events, cpu) {
        Ok(mut group) => group.enable().and_then(|()| group.read()).is_ok(),
        Err(error) => !is_unsupported(&error.cause),
    }
}

/// False only if the kernel says that this CPU has no such event.
pub fn supports(encoding: Encoding, cpu: u32) -> bool {
    let opened = encoding.builder().any_pid().one_cpu(cpu as usize).build();
    !opened.is_err_and(|error| is_unsupported(&error))
}

fn is_unsupported(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ENOENT | libc::EOPNOTSUPP | libc::EINVAL))
}

/// Runs the largest group that fits over [`spin`], and gives its counts. The caller runs on `cpu`.
fn widest_group(
    cycles: Encoding,
    instructions: Encoding,
    cpu: usize,
) -> io::Result<Option<Vec<u64>>> {
    let mut leader = cycles.builder().any_pid().one_cpu(cpu).pinned(true).build()?;
    let mut member = instructions.builder();
    member.any_pid().one_cpu(cpu).enabled(true);
    let mut members: Vec<Counter> = vec![member.build_with_group(&mut leader)?];
    let more = std::iter::from_fn(|| member.build_with_group(&mut leader).ok());
    members.extend(more.take(MAX_EVENTS - 2));
    while !members.is_empty() {
        leader.enable()?;
        spin();
        // A pinned group that does not fit reads as the end of a file, until it is enabled again.
        let counts = leader.read_group();
        leader.disable()?;
        match counts {
            Ok(counts) if counts.time_running().is_some_and(|time| !time.is_zero()) => {
                return Ok(Some(counts.iter().map(|entry| entry.value()).collect()));
            }
            _ => members.pop(),
        };
    }
    Ok(None)
}

/// Keeps the calling thread on `cpu`.
pub fn pin_to(cpu: usize) -> rustix::io::Result<()> {
    let mut only = CpuSet::new();
    only.set(cpu);
    sched_setaffinity(None, &only)
}

/// A short loop, for counters to count.
pub fn spin() {
    for iteration in 0..ITERATIONS {
        black_box(iteration);
    }
}

/// Whether `event` runs over [`spin`] and counts nothing. The caller runs on `cpu`.
fn stays_zero(event: Encoding, cpu: usize) -> bool {
    let count = || {
        let mut group = PerfGroup::pinned([event], cpu.try_into().ok()?).ok()?;
        group.enable().ok()?;
        spin();
        group.read().ok()
    };
    count().is_some_and(|counts| counts.running_ns > 0 && counts.values == [0])
}

/// How many counters work, if at least two do. `counts` has cycles, and then instructions.
fn working_counters(counts: &[u64]) -> Option<u32> {
    // A hypervisor may offer more counters than it backs, so only those that counted are trusted.
    let counted = |count: &&u64| **count >= MIN_SPIN_COUNT;
    let events = u32::try_from(counts.iter().filter(counted).count()).ok()?;
    (events >= 2 && counted(&&counts[0])).then_some(events)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_counters_that_counted_are_trusted_and_a_pmu_needs_two() {
        assert_eq!(working_counters(&[3, 1, 1, 1]), None);
        assert_eq!(working_counters(&[90_000, 0, 0]), None);
        assert_eq!(working_counters(&[0, 90_000, 90_000]), None);
        assert_eq!(working_counters(&[40_000, 90_000, 90_000, 90_000]), Some(4));
        assert_eq!(working_counters(&[40_000, 90_000, 90_000, 0]), Some(3));
    }

    #[test]
    fn real_events_are_told_from_silent_and_unknown_ones() {
        if !rustix::process::geteuid().is_root() {
            return eprintln!("skipped: opening events on a CPU needs root");
        }
        let software =
            |config| Encoding { pmu_type: 1, config: [config, 0, 0], ..Encoding::default() };
        let (clock, dummy, unknown) = (software(0), software(9), software(999));
        let cpus = crate::host::topology::online_cpus("/sys".as_ref()).unwrap();
        for (never_zero, is_filtered) in [(vec![clock, unknown], false), (vec![clock, dummy], true)]
        {
            let found = probe(clock, clock, never_zero, &cpus);
            assert_eq!(found, PmuState::Runs { events: 16, is_filtered });
        }
        assert_eq!(probe(dummy, dummy, vec![], &cpus), PmuState::Dead);
        assert_eq!(probe(unknown, unknown, vec![], &cpus), PmuState::Refused);
        assert!(supports(clock, cpus[0]) && !supports(unknown, cpus[0]));
    }
}
