//! When the cores' next group of counters gets its turn.

use std::time::Duration;

use tokio::time::Instant;
use trident_collect::sources::tasks::Rotated;
use trident_collect::sources::{SHORTEST_TURN, turn_length};

/// A rotation interrupts each busy CPU four times. To bound that cost on a large node, a turn lasts
/// at least this long for each such CPU. CPUs are staggered, so every group counts somewhere anyway.
const TURN_PER_CPU: Duration = Duration::from_millis(4);
/// The same for the short turns of new jobs, which soon end.
const SHORT_TURN_PER_CPU: Duration = Duration::from_micros(400);
/// After a sign of a new job, this many short turns look for a CPU that runs it.
const SEARCHES: u32 = 8;

fn times(length: Duration, count: usize) -> Duration {
    length * u32::try_from(count).unwrap_or(u32::MAX)
}

/// A CPU that runs a new job has short turns, so that even a brief job is counted by every group.
pub struct CoreRotation {
    /// `None` if nothing takes turns.
    turn: Option<Duration>,
    all_due: Instant,
    new_jobs_due: Instant,
    searches_left: u32,
}

impl CoreRotation {
    pub fn new(turns: usize, start: Instant, interval: Duration) -> Self {
        let turn = turn_length(interval, turns);
        Self {
            turn,
            all_due: start + turn.unwrap_or_default(),
            new_jobs_due: start + SHORTEST_TURN,
            searches_left: SEARCHES,
        }
    }

    pub fn due(&self) -> Option<Instant> {
        let short = (self.searches_left > 0).then_some(self.new_jobs_due);
        self.turn.map(|_| short.map_or(self.all_due, |short| short.min(self.all_due)))
    }

    /// Whether the turn is over on every CPU, and not only where a new job runs.
    pub fn is_for_all(&self) -> bool {
        self.all_due <= Instant::now()
    }

    /// Call when a job may be about to start.
    pub fn expect_job(&mut self) {
        if std::mem::replace(&mut self.searches_left, SEARCHES) == 0 {
            self.new_jobs_due = Instant::now() + SHORTEST_TURN;
        }
    }

    /// Call after a rotation.
    pub fn advance(&mut self, for_all: bool, Rotated { cpus, new_jobs }: Rotated) {
        let now = Instant::now();
        if for_all {
            self.all_due = now + self.turn.unwrap_or_default().max(times(TURN_PER_CPU, cpus));
        }
        self.new_jobs_due = now + SHORTEST_TURN.max(times(SHORT_TURN_PER_CPU, new_jobs));
        self.searches_left =
            if new_jobs > 0 { SEARCHES } else { self.searches_left.saturating_sub(1) };
    }
}
