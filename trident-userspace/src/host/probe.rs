//! Learns what a core PMU can do by trying it.
//!
//! The kernel validates a group against an empty PMU (`validate_group`), so only running one shows
//! what the watchdog, a hypervisor or another tool has left. The group is pinned: it displaces
//! other users' ordinary groups for the moment that it runs, and cannot lose to them.

use std::{hint::black_box, io, thread, time::Duration};

use perf_event::Counter;
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

use super::perf::Encoding;

/// More than any PMU has that the kernel side could read.
const MAX_EVENTS: usize = 16;
/// Each turn of the loop takes several instructions.
const LOOP_TURNS: u64 = 20_000;
const ATTEMPTS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding {
    /// This many events ran together: `cycles`, and the rest `instructions`.
    Runs(u32),
    /// The kernel has a driver that cannot count even these two.
    Refused,
    /// It runs but counts almost nothing, as some hypervisors' PMUs do.
    Dead,
    /// Nothing was learnt: no privilege, or other pinned events hold the counters.
    Unknown,
}

/// Tries the PMU on one of `cpus`.
pub fn probe(cycles: Encoding, instructions: Encoding, cpus: &[u32]) -> Finding {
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
            Ok(Some(counts)) => Some(judge(&counts)),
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
        for turn in 0..LOOP_TURNS {
            black_box(turn);
        }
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

/// `counts` holds cycles, and then instructions on each further counter.
fn judge(counts: &[u64]) -> Finding {
    // A hypervisor may offer more counters than it backs, so only those that counted are trusted.
    let counted = |count: &&u64| **count >= LOOP_TURNS / 10;
    match u32::try_from(counts.iter().filter(counted).count()) {
        Ok(events @ 2..) if counted(&&counts[0]) => Finding::Runs(events),
        _ => Finding::Dead,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pmu_that_counts_almost_nothing_is_dead() {
        assert_eq!(judge(&[3, 1, 1, 1]), Finding::Dead);
        assert_eq!(judge(&[90_000, 0, 0]), Finding::Dead);
        assert_eq!(judge(&[0, 90_000, 90_000]), Finding::Dead);
    }

    #[test]
    fn only_counters_that_counted_are_trusted() {
        assert_eq!(judge(&[40_000, 90_000, 90_000, 90_000]), Finding::Runs(4));
        assert_eq!(judge(&[40_000, 90_000, 90_000, 0]), Finding::Runs(3));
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
        assert_eq!(probe(clock, clock, &cpus), Finding::Runs(16));
        assert_eq!(probe(dummy, dummy, &cpus), Finding::Dead);
        assert_eq!(probe(unknown, unknown, &cpus), Finding::Refused);
        assert!(supports(clock, cpus[0]) && !supports(unknown, cpus[0]));
    }
}
