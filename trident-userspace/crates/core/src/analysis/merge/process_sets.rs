//! Commands that ran side by side on one host, each under a collector of its own.
//!
//! `srun trident-bpf -- ./solver` gives a recording for each rank, all of a job named `command`.
//! Their counts must be summed, whereas those of two collectors that watched the same processes
//! must not. So each run gets the number of a *process set*: simultaneous runs in one set count
//! once, and different sets are summed.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;

use super::Spans;
use crate::model::Header;

struct Launch {
    extent: Spans,
    pids: BTreeSet<u32>,
    process_set: usize,
}

/// The commands that were launched on each host.
#[derive(Default)]
pub struct ProcessSets(HashMap<String, Vec<Launch>>);

impl ProcessSets {
    /// Returns the process set of a run that ends at `end`. A run without `pids` may have seen any
    /// process, and is in set 0.
    pub fn assign(&mut self, header: &Header, end: Timestamp, pids: BTreeSet<u32>) -> usize {
        if pids.is_empty() {
            return 0;
        }
        let extent = Spans::between(header.start, end);
        let launches = self.0.entry(header.host.name.clone()).or_default();
        let beside: Vec<_> =
            launches.iter().filter(|other| other.extent.coincides(&extent)).collect();
        if let Some(same) = beside.iter().find(|other| !other.pids.is_disjoint(&pids)) {
            return same.process_set;
        }
        let taken: BTreeSet<_> = beside.iter().map(|other| other.process_set).collect();
        let process_set = (0..taken.len()).find(|set| !taken.contains(set)).unwrap_or(taken.len());
        launches.push(Launch { extent, pids, process_set });
        process_set
    }
}
