//! Gaps and markers: the events of a run that are not counts.

use jiff::Timestamp;
use serde::Serialize;

/// A stretch of time without samples. Its counts are unknown, not zero.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Gap {
    pub start: Timestamp,
    pub end: Timestamp,
    pub reason: String,
}

impl Gap {
    /// Whether `next` continues this gap. A pause is recorded one interval at a time.
    pub fn is_continued_by(&self, next: &Self) -> bool {
        self.end == next.start && self.reason == next.reason
    }
}

/// A moment that the user labelled.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Marker {
    pub time: Timestamp,
    pub label: String,
}
