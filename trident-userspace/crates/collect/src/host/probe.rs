//! Learns what a core PMU can do by trying it.
//!
//! The kernel validates a group against an empty PMU (`validate_group`), so only running one shows
//! what the watchdog, a hypervisor or another tool has left. The group is pinned: it displaces
//! other users' ordinary groups for the moment that it runs, and cannot lose to them.

use std::{hint::black_box, io, thread, time::Duration};

use perf_event::Counter;
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

use super::perf::{Encoding, PerfGroup};

/// More than any PMU has that the kernel side could read.
const MAX_EVENTS: usize = 16;
/// Each turn of the loop takes several instructions.
const LOOP_TURNS: u64 = 20_000;
const ATTEMPTS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding {
    Runs {
        /// This many ran together: `cycles`, and the rest `instructions`.
        events: u32,
        /// One of those that are never zero was.
        is_filtered: bool,
    },
    /// The kernel has a driver that cannot count even these two.
    Refused,
    /// It runs but counts almost nothing, as some hypervisors' PMUs do.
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
) -> Finding {
    let allowed = sched_getaffinity(None).unwrap_or_default();
    let current = sched_getcpu();
    // The current CPU if possible, and never one that this process is kept off.
    let usable = cpus.iter().map(|cpu| *cpu as usize);
    let usable = usable.filter(|cpu| *cpu < CpuSet::MAX_CPU && allowed.is_set(*cpu));
    let Some(cpu) = usable.min_by_key(|cpu| *cpu != current) else { return Finding::Unknown };
    let run = move || {
        let mut only = CpuSet::new();
        only.set(cpu);
        sched_setaffinity(None, &only).ok()?;
        (0..ATTEMPTS).find_map(|_| match widest_group(cycles, instructions, cpu) {
            Err(error) if is_unsupported(&error) => Some(Finding::Refused),
            Err(_) => Some(Finding::Unknown),
            Ok(Some(counts)) => Some(counting(&counts).map_or(Finding::Dead, |events| {
                let is_filtered = never_zero.iter().any(|event| stays_zero(*event, cpu));
                Finding::Runs { events, is_filtered }
            })),
            // Another collector may be probing this CPU.
            Ok(None) => {
                thread::sleep(Duration::from_millis(2));
                None
            }
        })
    };
    // A thread of its own, so that the caller's affinity stays as it is.
    let finding = thread::Builder::new().spawn(run).ok().and_then(|thread| thread.join().ok());
    finding.flatten().unwrap_or(Finding::Unknown)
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

/// The counts of the largest group that runs, over a loop on `cpu`, which must be the caller's.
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

fn spin() {
    for turn in 0..LOOP_TURNS {
        black_box(turn);
    }
}

/// Whether it runs over a loop on `cpu`, which must be the caller's, and counts nothing.
fn stays_zero(event: Encoding, cpu: usize) -> bool {
    let count = || {
        let mut group = PerfGroup::pinned([event], cpu.try_into().ok()?).ok()?;
        group.enable().ok()?;
        spin();
        group.read().ok()
    };
    count().is_some_and(|counts| counts.running_ns > 0 && counts.values == [0])
}

/// How many counters work, if two do. `counts` holds cycles, and then instructions on each further
/// counter.
fn counting(counts: &[u64]) -> Option<u32> {
    // A hypervisor may offer more counters than it backs, so only those that counted are trusted.
    let counted = |count: &&u64| **count >= LOOP_TURNS / 10;
    let events = u32::try_from(counts.iter().filter(counted).count()).ok()?;
    (events >= 2 && counted(&&counts[0])).then_some(events)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pmu_that_counts_almost_nothing_is_dead() {
        assert_eq!(counting(&[3, 1, 1, 1]), None);
        assert_eq!(counting(&[90_000, 0, 0]), None);
        assert_eq!(counting(&[0, 90_000, 90_000]), None);
    }

    #[test]
    fn only_counters_that_counted_are_trusted() {
        assert_eq!(counting(&[40_000, 90_000, 90_000, 90_000]), Some(4));
        assert_eq!(counting(&[40_000, 90_000, 90_000, 0]), Some(3));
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
            assert_eq!(found, Finding::Runs { events: 16, is_filtered });
        }
        assert_eq!(probe(dummy, dummy, vec![], &cpus), Finding::Dead);
        assert_eq!(probe(unknown, unknown, vec![], &cpus), Finding::Refused);
        assert!(supports(clock, cpus[0]) && !supports(unknown, cpus[0]));
    }
}
