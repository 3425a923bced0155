//! The node's sums at the end of a sample. The difference of two snapshots is what the node did
//! during a job's lifetime, so a sample need not be added to a copy of the node's sums for each
//! job.

use std::time::Duration;

use jiff::Timestamp;

use super::{Layout, PackedCounts, Places, Totals};
use crate::model::Place;

#[derive(Default)]
pub struct Snapshot {
    /// The number of samples so far.
    pub number: u64,
    pub end: Timestamp,
    length: Duration,
    cpu_seconds: f64,
    /// Sorted by place.
    node: Box<[(Place, PackedCounts)]>,
}

/// What the node did over a stretch of time.
#[derive(Clone, Default)]
pub struct NodeDelta {
    pub length: Duration,
    pub node: Places,
    /// The CPU time of all the node's jobs.
    pub cpu_seconds: f64,
}

impl Snapshot {
    pub fn of(run: &Totals, number: u64) -> Self {
        let node = run.node.iter().map(|(place, counts)| (place.clone(), counts.pack())).collect();
        Self { number, end: run.end, length: run.length, cpu_seconds: run.cpu_seconds, node }
    }

    pub fn since(&self, earlier: &Self, layout: &Layout) -> NodeDelta {
        let change = |(place, counts): &(Place, PackedCounts)| {
            let mut counts = counts.unpack();
            if let Ok(at) = earlier.node.binary_search_by(|(known, _)| known.cmp(place)) {
                layout.subtract(&mut counts, &earlier.node[at].1.unpack());
            }
            (!counts.is_zero()).then(|| (place.clone(), counts))
        };
        NodeDelta {
            length: self.length.saturating_sub(earlier.length),
            node: self.node.iter().filter_map(change).collect(),
            cpu_seconds: self.cpu_seconds - earlier.cpu_seconds,
        }
    }
}
