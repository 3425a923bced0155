//! The node's sums at the end of a sample. The difference of two is what the node did during a
//! job's stay, so no job needs sums of the node that every sample would have to add to.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    cells::{Layout, Packed},
    ledger::{Ledger, Places},
};
use crate::model::Place;

#[derive(Default)]
pub(super) struct Mark {
    /// The number of samples so far.
    pub turn: u64,
    pub end: Timestamp,
    length: Duration,
    cpu_seconds: f64,
    /// In the order of the places.
    node: Box<[(Place, Packed)]>,
}

/// What the node did over a stretch of time.
#[derive(Clone, Default)]
pub(super) struct NodeDelta {
    pub length: Duration,
    pub node: Places,
    /// Of all its jobs.
    pub cpu_seconds: f64,
}

impl Mark {
    pub fn of(run: &Ledger, turn: u64) -> Self {
        let node = run.node.iter().map(|(place, cells)| (place.clone(), cells.pack())).collect();
        Self { turn, end: run.end, length: run.length, cpu_seconds: run.cpu_seconds, node }
    }

    pub fn since(&self, earlier: &Self, layout: &Layout) -> NodeDelta {
        let change = |(place, cells): &(Place, Packed)| {
            let mut cells = cells.unpack();
            if let Ok(at) = earlier.node.binary_search_by(|(known, _)| known.cmp(place)) {
                layout.subtract(&mut cells, &earlier.node[at].1.unpack());
            }
            (!cells.is_zero()).then(|| (place.clone(), cells))
        };
        NodeDelta {
            length: self.length.saturating_sub(earlier.length),
            node: self.node.iter().filter_map(change).collect(),
            cpu_seconds: self.cpu_seconds - earlier.cpu_seconds,
        }
    }
}
