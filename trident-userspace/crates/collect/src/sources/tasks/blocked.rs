//! Blocked time: reporting a wait while it lasts, and telling a job's workers from its helpers.
//!
//! A framework keeps dozens of threads parked on futexes and sockets. Added up, their waits would
//! outweigh the few threads that do the work, so they are counted as sleep.

use trident_ebpf::{Sched, wait};

/// A thread with less than this share of the busiest thread's activity is a helper.
const HELPER_BELOW: f64 = 0.02;
/// The share is lower for sockets: a client library's poller does little, yet the job waits for it.
const SOCKET_HELPER_BELOW: f64 = 0.002;
/// Each interval multiplies a thread's activity by this, so that old behaviour is soon forgotten.
const FADING: f64 = 0.125;

/// What userspace remembers about a thread's waits.
#[derive(Default)]
pub struct Waiter {
    /// The thread's CPU time in the last interval in which it ran, decayed since.
    pub activity: f64,
    /// For the current wait: the time that has been reported, the part of that which was reported
    /// as I/O wait, and the time that has not been reported.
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
    /// Call this once an interval, before [`Self::correct`].
    pub fn fade(&mut self) {
        self.activity *= FADING;
    }

    /// Whether `wait` should be reported in this interval though the thread has not run. Sleep does
    /// not limit a job, and most of a node's threads are asleep, so it is reported when it ends.
    pub fn is_held_up(&self, wait: Wait, busiest: f64) -> bool {
        match wait.kind {
            wait::SLEEP => false,
            // The thread has been parked for so long that a nanosecond of work would outweigh it.
            wait::FUTEX if self.activity < 1.0 => false,
            wait::SOCKET | wait::FUTEX => !is_helper(wait.kind, self.activity, busiest),
            _ => true,
        }
    }

    /// Notes an interval in which the thread was blocked and nothing is reported.
    pub fn defer(&mut self, passed_ns: u64) {
        self.pending_ns += passed_ns;
    }

    /// The kernel programs charge a whole wait when it ends. This subtracts what earlier intervals
    /// reported of it, and adds the `ongoing` wait, which comes with the length of the interval.
    pub fn correct(&mut self, sched: &mut Sched, cpu_ns: u64, ongoing: Option<(Wait, u64)>) {
        self.activity = self.activity.max(cpu_ns as f64);
        if let Some(longest) = sched.blocked_ns.iter_mut().max().filter(|longest| **longest != 0) {
            *longest = longest.saturating_sub(std::mem::take(&mut self.advanced_ns));
            sched.io_wait_ns =
                sched.io_wait_ns.saturating_sub(std::mem::take(&mut self.advanced_io_ns));
            // Time in earlier intervals that was not worth reporting then counts as sleep.
            let earlier = std::mem::take(&mut self.pending_ns).min(*longest);
            *longest -= earlier;
            sched.blocked_ns[wait::SLEEP as usize] += earlier;
        }
        if let Some((wait, passed_ns)) = ongoing {
            let rest = passed_ns
                .saturating_sub(cpu_ns + sched.run_queue_ns + sched.blocked_ns.iter().sum::<u64>());
            let (earlier, io_ns) =
                (std::mem::take(&mut self.pending_ns), if wait.in_iowait { rest } else { 0 });
            sched.blocked_ns[wait::SLEEP as usize] += earlier;
            sched.blocked_ns[wait.kind as usize % wait::KINDS] += rest;
            sched.io_wait_ns += io_ns;
            self.advanced_ns += earlier + rest;
            self.advanced_io_ns += io_ns;
        }
    }
}

/// Cuts a thread's waits down to `room_ns`, the time that the run has had for them, and returns
/// their sum. A thread's first wait is charged whole, though it may have begun before the run.
pub fn limit_waits(sched: &mut Sched, room_ns: u64) -> u64 {
    let total = sched.run_queue_ns + sched.blocked_ns.iter().sum::<u64>();
    let mut excess = total.saturating_sub(room_ns);
    while excess != 0
        && let Some(longest) = sched.blocked_ns.iter_mut().chain([&mut sched.run_queue_ns]).max()
    {
        let cut = excess.min(*longest);
        (*longest, excess) = (*longest - cut, excess - cut);
    }
    sched.io_wait_ns = sched.io_wait_ns.min(room_ns);
    total.min(room_ns)
}

fn is_helper(kind: u32, activity: f64, busiest: f64) -> bool {
    activity < busiest * if kind == wait::SOCKET { SOCKET_HELPER_BELOW } else { HELPER_BELOW }
}

/// Turns a thread's waits for sockets and futexes into sleep, if it is a helper.
pub fn count_helper_as_asleep(sched: &mut Sched, activity: f64, busiest: f64, passed_ns: f64) {
    // If no thread works, a futex that is not a contended mutex awaits an event that has not come.
    for (kind, busiest) in [(wait::SOCKET, busiest), (wait::FUTEX, busiest.max(passed_ns / 4.0))] {
        if is_helper(kind, activity, busiest) {
            sched.blocked_ns[wait::SLEEP as usize] +=
                std::mem::take(&mut sched.blocked_ns[kind as usize]);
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
        // The thread runs for 200 of the first 1000 ns. Its wait of 2300 ends in interval 3.
        let mut waiter = Waiter::default();
        let mut interval = |cpu_ns, charged, ongoing| {
            let mut sched = Sched::zeroed();
            (sched.blocked_ns[wait::DISK as usize], sched.io_wait_ns) = (charged, charged);
            waiter.correct(&mut sched, cpu_ns, ongoing);
            (sched.blocked_ns[wait::DISK as usize], sched.io_wait_ns)
        };
        assert_eq!(interval(200, 0, Some((DISK, 1000))), (800, 800));
        assert_eq!(interval(0, 0, Some((DISK, 1000))), (1000, 1000));
        assert_eq!(interval(500, 2300, None), (500, 500));
    }

    #[test]
    fn the_time_that_a_worker_was_parked_is_sleep_when_it_wakes() {
        let (mut waiter, mut sched) = (Waiter::default(), Sched::zeroed());
        (0..60).for_each(|_| waiter.defer(1000));
        sched.blocked_ns[wait::FUTEX as usize] = 60_100;
        waiter.correct(&mut sched, 900, None);
        assert_eq!(sched.blocked_ns, [60_000, 0, 0, 0, 100, 0]);
    }

    #[test]
    fn parked_time_that_was_reported_during_a_wait_is_not_reported_again_at_its_end() {
        let (mut waiter, mut during, mut end) =
            (Waiter::default(), Sched::zeroed(), Sched::zeroed());
        waiter.defer(5000);
        during.run_queue_ns = 300;
        waiter.correct(&mut during, 0, Some((DISK, 1000)));
        end.blocked_ns[wait::DISK as usize] = 5900;
        waiter.correct(&mut end, 0, None);
        assert_eq!(
            [during, end].map(|sched| sched.blocked_ns[..2].to_vec()),
            [[5000, 700], [0, 200]]
        );
    }

    #[test]
    fn a_wait_from_before_the_run_is_cut_and_a_helpers_wait_becomes_sleep() {
        let mut sched = Sched { blocked_ns: [1, 0, 0, 20, 9000, 0], ..Sched::zeroed() };
        assert_eq!(limit_waits(&mut sched, 321), 321);
        count_helper_as_asleep(&mut sched, 10.0, 1000.0, 1000.0);
        assert_eq!(sched.blocked_ns, [301, 0, 0, 20, 0, 0]);
    }
}
