//! Divides a thread's time and instructions between the application and MPI.

use aya_ebpf::helpers::{bpf_ktime_get_ns, bpf_perf_event_read};
use trident_ebpf::mpi::{CODE_RANGES, Key, SAMPLED_POLLS, stage, total};

use super::{Caller, MPI_COUNTERS, MPI_ENLISTED, checked_once};
use crate::maps::add;

/// Why a thread's accounts are settled.
pub mod at {
    pub const ENTRY: u64 = 0;
    pub const RETURN: u64 = 1;
    pub const TICK: u64 = 2;
    /// One that fell into a poll without a probe.
    pub const POLLING_TICK: u64 = 3;
}

checked_once! {
    /// Charges what has passed to the call that it is in, or else to the application.
    mpi_settle fn settle(caller, moment) {
        // SAFETY: the helper has no preconditions.
        let now = unsafe { bpf_ktime_get_ns() };
        let before = core::mem::replace(&mut caller.thread.settled_ns, now);
        let (ns, mut instructions) = (now - before, caller.instructions());
        let is_running = caller.rank.stage == stage::RUNNING;
        let is_timed = is_running && caller.rank.first_thread == caller.thread.tid.into();
        caller.thread.was_running = is_running.into();
        if caller.thread.stack != 0 || moment == at::POLLING_TICK {
            let mut key = caller.key(total::CALLS, 0, 0);
            if moment == at::POLLING_TICK {
                key = Key { operation: SAMPLED_POLLS, ..key };
            }
            if is_timed {
                caller.rank.mpi_ns += ns;
            }
            let totals = caller.totals(&key)?;
            add(&mut totals[0], (moment == at::RETURN).into());
            add(&mut totals[1], if before == 0 { 0 } else { ns });
            add(&mut totals[2], instructions);
        } else if is_running {
            if is_timed {
                caller.rank.application_ns += ns;
            }
            if moment == at::ENTRY {
                instructions = instructions.saturating_sub(caller.rank.probe_instructions);
            }
            add(&mut caller.rank.application_instructions, instructions);
            caller.thread.between += instructions;
        }
        None
    }
}

checked_once! {
    /// Since it was last asked. A thread's counter starts at zero.
    mpi_instructions fn instructions(caller) {
        let thread = &mut *caller.thread;
        if caller.rank.is_counted != 0 && thread.counter == 0 {
            // SAFETY: an entry that is removed meanwhile stays readable.
            thread.counter = unsafe { MPI_ENLISTED.get(thread.tid) }.map_or(0, |own| own.counter);
        }
        if thread.counter == 0 {
            return Some(0);
        }
        let counters = (&raw const MPI_COUNTERS).cast_mut().cast();
        // SAFETY: the map is a perf event array.
        let value = unsafe { bpf_perf_event_read(counters, thread.counter.into()) };
        if value.cast_signed() < 0 {
            add(&mut caller.rank.failed_reads, 1);
            // Its next counter is another.
            (thread.counter, thread.settled_instructions) = (0, 0);
            return Some(0);
        }
        Some(value.saturating_sub(core::mem::replace(&mut thread.settled_instructions, value)))
    }
}

checked_once! {
    /// Non-zero if code at this address is taken to be run by a poll.
    mpi_is_polling fn is_polling(caller, address) {
        for index in 0..CODE_RANGES {
            let code = &caller.rank.code[index];
            if code.start <= address && address < code.end {
                caller.thread.was_polling |= code.is_mpi;
                return Some(caller.thread.was_polling);
            }
        }
        caller.thread.was_polling = 0;
        Some(0)
    }
}
