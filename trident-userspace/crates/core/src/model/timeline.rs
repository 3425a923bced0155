//! What happened during a run, beside the counting.

use jiff::Timestamp;
use serde::Serialize;

/// A stretch of time for which there are no samples. Nothing is known of it: it is not zero.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Gap {
    pub start: Timestamp,
    pub end: Timestamp,
    pub reason: String,
}

impl Gap {
    /// Whether `next` is more of the same: a pause is marked an interval at a time.
    pub fn goes_on_in(&self, next: &Self) -> bool {
        self.end == next.start && self.reason == next.reason
    }
}

/// A moment that the user labelled.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Marker {
    pub time: Timestamp,
    pub label: String,
}
