//! When the next groups of counters get their turn.

use std::time::Duration;

use tokio::time::Instant;
use trident_collect::sources::tasks::Rotated;

const SHORTEST_TURN: Duration = Duration::from_millis(5);
const LONGEST_TURN: Duration = Duration::from_secs(1);
/// A rotation interrupts a CPU four times. This much of a turn for each busy CPU bounds that cost
/// on a large node, where the staggering has every group counting somewhere anyway.
const TURN_PER_CPU: Duration = Duration::from_millis(4);
/// The same for the short turns of new jobs, which soon end.
const SHORT_TURN_PER_CPU: Duration = Duration::from_micros(400);
/// After a sign of a new job, so many short turns pass in search of it.
const SEARCHES: u32 = 8;

/// The turn with which there are so many in an interval.
fn turn(interval: Duration, turns: usize) -> Option<Duration> {
    let turn = interval / u32::try_from(turns).ok().filter(|turns| *turns > 1)?;
    Some(turn.clamp(SHORTEST_TURN, LONGEST_TURN))
}

fn times(length: Duration, count: usize) -> Duration {
    length * u32::try_from(count).unwrap_or(u32::MAX)
}

/// Of the cores' groups. A CPU that runs a new job has short turns, so that a brief job meets every
/// group.
pub struct CoreRotation {
    /// `None` if nothing takes turns.
    turn: Option<Duration>,
    all_due: Instant,
    new_jobs_due: Instant,
    searches_left: u32,
}

impl CoreRotation {
    pub fn new(turns: usize, start: Instant, interval: Duration) -> Self {
        let turn = turn(interval, turns);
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

/// Of the uncore's groups. The first turns are short, so that a brief run meets every group.
pub struct UncoreRotation {
    start: Instant,
    turn: Option<Duration>,
    due: Instant,
}

impl UncoreRotation {
    /// An interval is one turn, unless it `is_round`.
    pub fn new(turns: usize, start: Instant, interval: Duration, is_round: bool) -> Self {
        let round = if is_round { interval } else { times(interval.min(LONGEST_TURN), turns) };
        Self { start, turn: turn(round, turns), due: start + SHORTEST_TURN }
    }

    pub fn due(&self) -> Option<Instant> {
        self.turn.map(|_| self.due)
    }

    /// Call after a rotation.
    pub fn advance(&mut self) {
        let now = Instant::now();
        self.due =
            now + ((now - self.start) / 2).max(SHORTEST_TURN).min(self.turn.unwrap_or_default());
    }
}
