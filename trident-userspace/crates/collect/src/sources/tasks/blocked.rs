//! Blocked time: reporting a wait while it lasts, and telling a job's workers from its helpers.
//!
//! A framework keeps dozens of threads parked on futexes and sockets. Added up, their waits would
//! outvote the few threads that do the work, so they are counted as sleep.

use trident_ebpf::{Sched, wait};

use super::slots::Change;

/// A thread with less than this share of the busiest one's activity is a helper.
const HELPER_BELOW: f64 = 0.02;
/// Less on a socket: a client library's poller only passes data on, yet the job waits for it.
const SOCKET_HELPER_BELOW: f64 = 0.002;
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
            wait::SOCKET | wait::FUTEX => !is_helper(wait.kind, self.activity, busiest),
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

/// Cuts the waits of a thread down to the `room_ns` that the run has had for them. The kernel
/// charges a wait whole when it ends, though a thread's first may have begun before the run.
/// Returns their length.
pub fn limit_waits(own: &mut Sched, room_ns: u64) -> u64 {
    let total = own.run_queue_ns + own.blocked_ns.iter().sum::<u64>();
    let mut excess = total.saturating_sub(room_ns);
    while excess != 0
        && let Some(longest) = own.blocked_ns.iter_mut().chain([&mut own.run_queue_ns]).max()
    {
        let cut = excess.min(*longest);
        (*longest, excess) = (*longest - cut, excess - cut);
    }
    own.io_wait_ns = own.io_wait_ns.min(room_ns);
    total.min(room_ns)
}

fn is_helper(kind: u32, activity: f64, busiest: f64) -> bool {
    activity < busiest * if kind == wait::SOCKET { SOCKET_HELPER_BELOW } else { HELPER_BELOW }
}

/// Turns the waits of a job's helpers for sockets and futexes into sleep.
pub fn excuse_helpers(changes: &mut [Change], busiest: f64, passed_ns: f64) {
    let busiest = changes.iter().map(|change| change.activity).fold(busiest, f64::max);
    // Where nobody works, a futex that is no contended mutex is an event that has yet to come.
    let busiest = |kind| if kind == wait::FUTEX { busiest.max(passed_ns / 4.0) } else { busiest };
    for change in changes {
        let activity = change.activity;
        let blocked = &mut change.counts.sched_mut().blocked_ns;
        for kind in [wait::SOCKET, wait::FUTEX]
            .into_iter()
            .filter(|kind| is_helper(*kind, activity, busiest(*kind)))
        {
            blocked[wait::SLEEP as usize] += std::mem::take(&mut blocked[kind as usize]);
        }
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;

    const DISK: Wait = Wait { kind: wait::DISK, in_iowait: true };

    #[test]
    fn a_long_wait_shows_in_each_interval_and_is_counted_once() {
        // It runs for 200 of the first 1000, and the kernel charges 2300 halfway through the third.
        let mut waiter = Waiter::default();
        let mut interval = |cpu_ns, charged, ongoing| {
            let mut own = Sched::zeroed();
            (own.blocked_ns[wait::DISK as usize], own.io_wait_ns) = (charged, charged);
            waiter.correct(&mut own, cpu_ns, ongoing);
            (own.blocked_ns[wait::DISK as usize], own.io_wait_ns)
        };
        assert_eq!(interval(200, 0, Some((DISK, 1000))), (800, 800));
        assert_eq!(interval(0, 0, Some((DISK, 1000))), (1000, 1000));
        assert_eq!(interval(500, 2300, None), (500, 500));
    }

    #[test]
    fn the_time_that_a_worker_was_parked_is_sleep_when_it_wakes() {
        let (mut waiter, mut own) = (Waiter::default(), Sched::zeroed());
        (0..60).for_each(|_| waiter.defer(1000));
        own.blocked_ns[wait::FUTEX as usize] = 60_100;
        waiter.correct(&mut own, 900, None);
        assert_eq!(own.blocked_ns, [60_000, 0, 0, 0, 100, 0]);
    }
}
