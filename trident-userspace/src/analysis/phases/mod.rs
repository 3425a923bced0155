//! The stages of a job.

use jiff::Timestamp;
use serde::Serialize;

use super::Verdict;

/// A stretch of a job in which it behaved alike.
#[derive(Clone, Debug, Serialize)]
pub struct Phase<'a> {
    /// Only in a report of several hosts, each of which has its own phases.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<&'a str>,
    pub start: Timestamp,
    pub end: Timestamp,
    /// The time measured, which leaves out gaps.
    pub seconds: f64,
    pub cpu_seconds: Option<f64>,
    pub verdict: Verdict,
}
