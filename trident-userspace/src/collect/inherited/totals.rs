//! The totals of a command, with the processes that nobody reaped.
//!
//! If a parent ignores `SIGCHLD`, the kernel drops its children's totals (`do_notify_parent`).
//! Inherited perf events keep theirs. Where those are refused, the sampler's last looks stand in.

use super::{
    amounts::{Amounts, CPU, DISK_WAIT, DISK_WAITS, FAULTS, REMOTE_FILE_WAIT, RUN_QUEUE, add},
    sampler::Sampled,
};
use crate::{
    collect::PAGE_FAULTS,
    host::perf::{Encoding, PerfGroup},
};

/// A user may count only user mode, which does not stop this clock in the kernel.
const TASK_CLOCK: Encoding = Encoding { config: [1, 0, 0], exclude_kernel: true, ..PAGE_FAULTS };
const USER_FAULTS: Encoding = Encoding { exclude_kernel: true, ..PAGE_FAULTS };

pub struct Totals(Option<PerfGroup>);

#[derive(Clone, Copy)]
pub struct Counted {
    cpu_ns: u64,
    faults: u64,
}

impl Totals {
    /// Call on the thread that will start the command.
    pub fn open() -> Self {
        Self(PerfGroup::inherited([TASK_CLOCK, USER_FAULTS]).ok())
    }

    pub fn read_counters(&mut self) -> Option<Counted> {
        let [cpu_ns, faults] = self.0.as_mut()?.read().ok()?.values[..] else { return None };
        Some(Counted { cpu_ns, faults })
    }

    /// `known` are the kernel's totals of the live and the reaped processes.
    pub fn combine(known: Amounts, sampled: &Sampled, counted: Option<Counted>) -> Amounts {
        let mut all = known;
        add(&mut all, &sampled.lost);
        // If a parent went with its child, nothing tells whether it reaped that.
        all[CPU] = all[CPU].max(sampled.all[CPU]);
        for at in [RUN_QUEUE, DISK_WAIT, REMOTE_FILE_WAIT, DISK_WAITS] {
            all[at] = sampled.all[at];
        }
        // The clock also runs while a hypervisor has the CPU, so it serves only if there is a loss.
        if let Some(counted) = counted
            && (sampled.has_lost || counted.faults > known[FAULTS])
        {
            // It stops at a set-user-id program.
            let is_whole = counted.cpu_ns >= known[CPU];
            all[CPU] = if is_whole { counted.cpu_ns } else { all[CPU] };
            all[FAULTS] = all[FAULTS].max(counted.faults);
        }
        all
    }
}
