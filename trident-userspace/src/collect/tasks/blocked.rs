//! Blocked time: reporting a wait while it lasts, and telling a job's workers from its helpers.
//!
//! A framework keeps dozens of threads parked on futexes and sockets. Added up, their waits would
//! outvote the few threads that do the work, so they are counted as sleep.

use trident_ebpf::{Sched, wait};

use super::slots::Change;

/// A thread with less than this share of the busiest one's activity is a helper.
const HELPER_BELOW: f64 = 0.02;
/// What is left of a thread's activity after an interval: little, to follow a job's stages.
const FADING: f64 = 0.125;

/// What userspace remembers of a thread's waiting.
#[derive(Default)]
pub struct Waiter {
    /// Its CPU time in the last interval in which it ran, faded since.
    pub activity: f64,
    /// Of the wait that it is in: what has been reported, what of that as I/O wait, and what not.
    advanced_ns: u64,
    advanced_io_ns: u64,
    pending_ns: u64,
}

/// The wait that a thread is in.
#[derive(Clone, Copy)]
pub struct Wait {
    pub kind: u32,
    pub in_iowait: bool,
}

impl Waiter {
    /// Call once an interval, before [`Self::correct`].
    pub fn fade(&mut self) {
        self.activity *= FADING;
    }

    /// Whether `wait` should show in this interval though the thread has not run. Sleep does not
    /// limit a job, and most of a node's threads are in it, so that can be left until it ends.
    pub fn is_held_up(&self, wait: Wait, busiest: f64) -> bool {
        match wait.kind {
            wait::SLEEP => false,
            // Parked for so long that a nanosecond of work would outweigh it.
            wait::FUTEX if self.activity < 1.0 => false,
            wait::SOCKET | wait::FUTEX => !is_helper(self.activity, busiest),
            _ => true,
        }
    }

    /// Notes an interval in which the thread was blocked and nothing is reported.
    pub fn defer(&mut self, passed_ns: u64) {
        self.pending_ns += passed_ns;
    }

    /// Corrects what the kernel has charged, which is each wait whole when it ends. `ongoing` is
    /// the wait that the thread is still in, with the length of the interval that it lived through.
    pub fn correct(&mut self, own: &mut Sched, cpu_ns: u64, ongoing: Option<(Wait, u64)>) {
        self.activity = self.activity.max(cpu_ns as f64);
        if let Some(longest) = own.blocked_ns.iter_mut().max().filter(|longest| **longest != 0) {
            *longest = longest.saturating_sub(std::mem::take(&mut self.advanced_ns));
            own.io_wait_ns =
                own.io_wait_ns.saturating_sub(std::mem::take(&mut self.advanced_io_ns));
            // What lay in earlier intervals and was not worth reporting then was sleep.
            let earlier = std::mem::take(&mut self.pending_ns).min(*longest);
            *longest -= earlier;
            own.blocked_ns[wait::SLEEP as usize] += earlier;
        }
        if let Some((wait, passed_ns)) = ongoing {
            let rest = passed_ns
                .saturating_sub(cpu_ns + own.run_queue_ns + own.blocked_ns.iter().sum::<u64>());
            let (earlier, io_ns) =
                (std::mem::take(&mut self.pending_ns), if wait.in_iowait { rest } else { 0 });
            own.blocked_ns[wait::SLEEP as usize] += earlier;
            own.blocked_ns[wait.kind as usize % wait::KINDS] += rest;
            own.io_wait_ns += io_ns;
            self.advanced_ns += earlier + rest;
            self.advanced_io_ns += io_ns;
        }
    }
}

fn is_helper(activity: f64, busiest: f64) -> bool {
    activity < HELPER_BELOW * busiest
}

/// Turns the waits of a job's helpers for sockets and futexes into sleep.
pub fn excuse_helpers(changes: &mut [Change], busiest: f64) {
    let busiest = changes.iter().map(|change| change.activity).fold(busiest, f64::max);
    for change in changes.iter_mut().filter(|change| is_helper(change.activity, busiest)) {
        let blocked = &mut change.counts.sched_mut().blocked_ns;
        for kind in [wait::SOCKET, wait::FUTEX] {
            blocked[wait::SLEEP as usize] += std::mem::take(&mut blocked[kind as usize]);
        }
    }
}
