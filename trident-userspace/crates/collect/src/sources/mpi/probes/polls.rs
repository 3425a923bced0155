//! Decides when probes on polls cost too much.

use std::time::Duration;

/// Polls keep their probes up to this many calls a second, which take about 0.5 % of a rank's time…
const RATE: f64 = 2000.0;
/// …and this many more in a burst.
const BURST: f64 = 5000.0;

/// A leaky bucket.
#[derive(Default)]
pub struct PollBudget {
    seen: u64,
    owed: f64,
}

impl PollBudget {
    /// `calls` is the number of polls so far, and `passed` the time since the last check.
    pub fn is_spent(&mut self, calls: u64, passed: Duration) -> bool {
        let new = calls - std::mem::replace(&mut self.seen, calls);
        self.owed = (self.owed + new as f64 - RATE * passed.as_secs_f64()).max(0.0);
        self.owed > BURST
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_of_polls_keeps_its_probes_and_a_loop_does_not() {
        let (mut budget, second) = (PollBudget::default(), Duration::from_secs(1));
        assert!(!budget.is_spent(4000, second / 20));
        assert!((1..100).all(|seconds| !budget.is_spent(4000 + 1900 * seconds, second)));
        assert!(budget.is_spent(4000 + 1900 * 99 + 15_000, second / 20));
    }
}
