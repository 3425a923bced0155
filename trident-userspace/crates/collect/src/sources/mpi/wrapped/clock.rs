//! Turns the ticks of the CPU's clock, by which the wrapper times calls, into nanoseconds.

use std::time::Duration;

use jiff::Timestamp;
use trident_mpi::shared_totals::ticks;

use crate::sources::scaled;

#[derive(Clone, Copy)]
pub struct Moment {
    pub ticks: u64,
    time: Duration,
}

impl Moment {
    /// Takes a few tries, and keeps the one that was interrupted the least.
    pub fn now() -> Self {
        let try_once = || {
            let (before, time, after) = (ticks(), sys::monotonic(), ticks());
            (after.wrapping_sub(before), Self { ticks: before.midpoint(after), time })
        };
        (0..4).map(|_| try_once()).fold(try_once(), |a, b| if a.0 <= b.0 { a } else { b }).1
    }
}

pub struct Clock {
    pub now: u64,
    time_of_day: Timestamp,
    ns_per_tick: f64,
}

impl Clock {
    /// Measures the clock's rate over the time since `start`.
    pub fn since(start: Moment) -> Self {
        let (now, time_of_day) = (Moment::now(), Timestamp::now());
        let ticks = now.ticks.saturating_sub(start.ticks).max(1);
        let ns_per_tick = now.time.saturating_sub(start.time).as_nanos() as f64 / ticks as f64;
        Self { now: now.ticks, time_of_day, ns_per_tick }
    }

    pub fn ns(&self, ticks: u64) -> u64 {
        scaled(ticks, self.ns_per_tick)
    }

    pub fn time_of(&self, ticks: u64) -> Timestamp {
        let ago = Duration::from_nanos(self.ns(self.now.saturating_sub(ticks)));
        self.time_of_day.saturating_sub(ago).unwrap_or(self.time_of_day)
    }
}
