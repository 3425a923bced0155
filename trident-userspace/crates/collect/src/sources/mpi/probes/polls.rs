//! Decides when probes on polls cost too much.

use std::time::Duration;

/// So many calls a second keep their probes: about 0.5 % of a rank's time…
const RATE: f64 = 2000.0;
/// …and so many more at once.
const BURST: f64 = 5000.0;

/// A leaky bucket.
#[derive(Default)]
pub struct Allowance {
    seen: u64,
    owed: f64,
}

impl Allowance {
    /// `calls` is their number so far, and `passed` the time since the last look.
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
        let (mut allowance, second) = (Allowance::default(), Duration::from_secs(1));
        assert!(!allowance.is_spent(4000, second / 20));
        assert!((1..100).all(|seconds| !allowance.is_spent(4000 + 1900 * seconds, second)));
        assert!(allowance.is_spent(4000 + 1900 * 99 + 15_000, second / 20));
    }
}
