//! The totals of a command, with the processes that nobody reaped.
//!
//! If a parent ignores `SIGCHLD`, the kernel drops its children's totals (`do_notify_parent`).
//! Inherited perf events keep their CPU time, their faults and, where a user may count in the
//! kernel, their switches. For the rest, the command's cgroup and the sampler's last looks stand in,
//! and a series says so.

use trident_core::model::sched;

use super::{
    amounts::{
        Amounts, CPU, DISK_WAIT, DISK_WAITS, FAULTS, READ_BYTES, REMOTE_FILE_WAIT, RUN_QUEUE,
        SWITCHES, WRITTEN_BYTES, add, tick_ns,
    },
    cgroup::OwnCgroup,
    family::Census,
    sampler::Sampled,
};
use crate::{
    host::perf::{Encoding, PerfGroup},
    sources::PAGE_FAULTS,
};

/// A user may count only user mode, which does not stop this clock in the kernel.
const TASK_CLOCK: Encoding = Encoding { config: [1, 0, 0], exclude_kernel: true, ..PAGE_FAULTS };
const USER_FAULTS: Encoding = Encoding { exclude_kernel: true, ..PAGE_FAULTS };
/// They happen in the kernel, so user mode has none.
const ALL_SWITCHES: Encoding = Encoding { config: [3, 0, 0], ..PAGE_FAULTS };

/// The inherited events, unless they are refused.
pub struct Events(Option<PerfGroup>);

#[derive(Clone, Copy)]
pub struct Counted {
    cpu_ns: u64,
    pub faults: u64,
    switches: Option<u64>,
}

impl Events {
    /// Call on the thread that will start the command.
    pub fn open() -> Self {
        let all = PerfGroup::inherited([TASK_CLOCK, USER_FAULTS, ALL_SWITCHES]);
        Self(all.or_else(|_| PerfGroup::inherited([TASK_CLOCK, USER_FAULTS])).ok())
    }

    pub fn read(&mut self) -> Option<Counted> {
        let values = self.0.as_mut()?.read().ok()?.values;
        let [cpu_ns, faults, ..] = values[..] else { return None };
        Some(Counted { cpu_ns, faults, switches: values.get(2).copied() })
    }

    /// The series that mark what these events cannot make up for.
    pub fn markers(&mut self) -> Vec<&'static str> {
        let [io, switches, cpu] = sched::UNREAPED.map(|(marker, _)| marker);
        match self.read() {
            Some(Counted { switches: Some(_), .. }) => vec![io],
            Some(_) => vec![io, switches],
            None => vec![io, switches, cpu],
        }
    }
}

#[derive(Default)]
pub struct Totals {
    /// The most that the events have been ahead of the processes' own totals.
    missing_faults: u64,
    missing_cpu_ns: u64,
    has_lost: bool,
    cgroup: Option<OwnCgroup>,
    /// Read and written: by its account, and the most that this has been ahead.
    cgroup_bytes: [u64; 2],
    missing_bytes: [u64; 2],
}

impl Totals {
    pub fn new(cgroup: Option<OwnCgroup>) -> Self {
        Self { cgroup, ..Self::default() }
    }

    /// Call before the processes are read.
    pub fn read_cgroup(&mut self) {
        match self.cgroup.as_mut().and_then(OwnCgroup::read) {
            Some(bytes) => self.cgroup_bytes = bytes,
            None => self.cgroup = None,
        }
    }

    /// Whether a process may have ended unreaped since the last call.
    pub fn find_loss(&mut self, census: &Census, sampled: &Sampled) -> bool {
        let mut is_lost = sampled.has_lost;
        match sampled.counted {
            None => is_lost |= sampled.ignoring_parent_ran,
            Some(counted) if census.is_whole => {
                let faults = counted.faults.saturating_sub(census.totals[FAULTS]);
                is_lost |= faults > self.missing_faults;
                self.missing_faults = self.missing_faults.max(faults);
                // Faults in the kernel, which the event leaves out, can hide those. Each of a
                // process's four times is rounded down.
                let rounding = 4 * tick_ns() * census.members.len() as u64;
                let cpu_ns = counted.cpu_ns.saturating_sub(census.totals[CPU] + rounding);
                is_lost |= sampled.ignoring_parent_ran && cpu_ns > self.missing_cpu_ns;
                self.missing_cpu_ns = self.missing_cpu_ns.max(cpu_ns);
            }
            // The next census tells.
            Some(_) => {}
        }
        self.has_lost |= is_lost;
        is_lost
    }

    /// The totals so far.
    pub fn combine(&mut self, census: &Census, sampled: &Sampled) -> Amounts {
        let (known, mut all) = (census.totals, census.totals);
        add(&mut all, &sampled.lost);
        // If a parent went with its child, nothing tells whether it reaped that.
        for at in [CPU, SWITCHES] {
            all[at] = all[at].max(sampled.all[at]);
        }
        for at in [RUN_QUEUE, DISK_WAIT, REMOTE_FILE_WAIT, DISK_WAITS] {
            all[at] = sampled.all[at];
        }
        for (index, at) in [READ_BYTES, WRITTEN_BYTES].into_iter().enumerate() {
            let missing = &mut self.missing_bytes[index];
            if self.has_lost && census.is_whole {
                *missing = self.cgroup_bytes[index].saturating_sub(all[at]).max(*missing);
            }
            all[at] += *missing;
        }
        // The clock also runs while a hypervisor has the CPU, so it serves only if there is a loss.
        if let Some(counted) = sampled.counted
            && (self.has_lost || counted.faults > known[FAULTS])
        {
            // It stops at a set-user-id program.
            let is_whole = counted.cpu_ns >= known[CPU];
            all[CPU] = if is_whole { counted.cpu_ns } else { all[CPU] };
            all[FAULTS] = all[FAULTS].max(counted.faults);
            all[SWITCHES] = all[SWITCHES].max(counted.switches.unwrap_or(0));
        }
        all
    }
}
