//! Limits on how far a figure may move between two runs.

use serde::Serialize;

use super::Comparison;

#[derive(Clone, Debug, Serialize)]
pub struct Threshold {
    pub name: String,
    pub direction: Direction,
    /// The allowed change, as a fraction of A's value.
    pub limit: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    Above,
    Below,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Passed,
    Crossed,
    NotMeasured,
}

/// The result of checking a threshold for one job or the node.
#[derive(Serialize)]
pub struct Check<'a> {
    #[serde(flatten)]
    pub threshold: &'a Threshold,
    pub job: Option<&'a str>,
    pub fraction: Option<f64>,
    pub outcome: Outcome,
}

impl Threshold {
    /// The result is never empty: a threshold that cannot be checked gives `NotMeasured`.
    pub fn check<'a>(&'a self, comparison: &Comparison<'a>) -> Vec<Check<'a>> {
        let missing =
            |job| Check { threshold: self, job, fraction: None, outcome: Outcome::NotMeasured };
        let mut named: Vec<_> =
            comparison.all().filter(|(_, c)| c.name.eq_ignore_ascii_case(&self.name)).collect();
        // If jobs and the node share the name, it means the jobs' figure if they measured it.
        let of_jobs =
            named.iter().any(|(job, change)| job.is_some() && change.a.or(change.b).is_some());
        if named.iter().any(|(job, _)| job.is_none()) {
            named.retain(|(job, _)| job.is_some() == of_jobs);
        }
        let mut checks = Vec::new();
        for (job, change) in named {
            let (Some(a), Some(rise)) = (change.a, change.difference) else {
                checks.push(missing(job));
                continue;
            };
            let moved = if self.direction == Direction::Above { rise } else { -rise };
            // The margin keeps rounding from failing a change of exactly the limit.
            let crossed = moved > self.limit * a.abs() * (1.0 + 1e-12);
            let outcome = if crossed { Outcome::Crossed } else { Outcome::Passed };
            checks.push(Check { threshold: self, job, fraction: change.fraction, outcome });
        }
        if of_jobs {
            checks.extend(comparison.only_in_a.iter().map(|job| missing(Some(job))));
        }
        if checks.is_empty() {
            checks.push(missing(None));
        }
        checks
    }
}
