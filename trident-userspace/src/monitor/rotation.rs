//! When the next group of counters gets its turn.

use std::time::Duration;

use tokio::time::Instant;

const SHORTEST_TURN: Duration = Duration::from_millis(5);
const LONGEST_TURN: Duration = Duration::from_secs(1);
/// A rotation interrupts a CPU four times. This much of a turn for each busy CPU bounds that cost
/// on a large node, where the staggering has every group counting somewhere anyway.
const TURN_PER_CPU: Duration = Duration::from_millis(4);
/// A turn is at most this part of the run so far, so that a short command meets every group often.
const TURNS_SO_FAR: u32 = 32;

pub struct Rotation {
    start: Instant,
    /// The turn with which every group counts once in an interval.
    settled: Duration,
    due: Option<Instant>,
}

impl Rotation {
    pub fn new(groups: usize, start: Instant, interval: Duration) -> Self {
        let settled =
            (interval / u32::try_from(groups).unwrap_or(u32::MAX).max(1)).min(LONGEST_TURN);
        Self { start, settled, due: (groups > 1).then(|| start + SHORTEST_TURN) }
    }

    pub fn due(&self) -> Option<Instant> {
        self.due
    }

    /// Call after a rotation, with the number of CPUs that took part.
    pub fn advance(&mut self, cpus: usize) {
        let now = Instant::now();
        let affordable = TURN_PER_CPU * u32::try_from(cpus).unwrap_or(u32::MAX);
        self.due = Some(
            now + ((now - self.start) / TURNS_SO_FAR)
                .min(self.settled)
                .max(affordable)
                .max(SHORTEST_TURN),
        );
    }
}
