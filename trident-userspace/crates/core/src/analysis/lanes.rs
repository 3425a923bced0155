//! Commands that ran side by side on one host, each under a collector of its own.
//!
//! `srun trident-bpf -- ./solver` gives a recording for each rank, all of a job named `command`.
//! Their counts must add up, whereas those of two collectors that watched the same processes must
//! not. So each run gets a lane: simultaneous runs count once within a lane, and lanes add up.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;

use super::{
    combine::{self, Piece},
    metrics::Metrics,
    spans::Spans,
};
use crate::model::{Header, Value};

const SHARED_CPUS: &str = "it adds up the CPUs of commands on one host, which may have shared some";
const SUMMED_PEAKS: &str = "it adds up the peaks of commands on one host";

struct Launch {
    extent: Spans,
    pids: BTreeSet<u32>,
    lane: usize,
}

/// The commands that were launched on each host.
#[derive(Default)]
pub struct Lanes(HashMap<String, Vec<Launch>>);

impl Lanes {
    /// Of a run that ends at `end`. One without `pids` may have seen anything, and gets lane 0.
    pub fn assign(&mut self, header: &Header, end: Timestamp, pids: BTreeSet<u32>) -> usize {
        if pids.is_empty() {
            return 0;
        }
        let extent = Spans::between(header.start, end);
        let launches = self.0.entry(header.host.name.clone()).or_default();
        let beside: Vec<_> =
            launches.iter().filter(|other| other.extent.coincides(&extent)).collect();
        if let Some(same) = beside.iter().find(|other| !other.pids.is_disjoint(&pids)) {
            return same.lane;
        }
        let taken: BTreeSet<_> = beside.iter().map(|other| other.lane).collect();
        let lane = (0..taken.len()).find(|lane| !taken.contains(lane)).unwrap_or(taken.len());
        launches.push(Launch { extent, pids, lane });
        lane
    }
}

pub(super) fn are_several(pieces: &[Piece]) -> bool {
    pieces.iter().any(|piece| piece.lane > 0)
}

/// Corrects the combined metrics that take each piece for a host of its own.
pub(super) fn share_hosts(pieces: &[Piece], metrics: &mut Metrics) {
    let mut estimate = |name: &str, number: Option<f64>, reason: &'static str| {
        if let Some((value, number)) = metrics.get_mut(name).zip(number) {
            *value = Value::Estimated(number, reason.into());
        }
    };
    let hosts = || pieces.chunk_by(|a, b| a.host.name == b.host.name);
    for name in ["memory_peak_bytes", "memory_peak_max_bytes"] {
        let highest = hosts().filter_map(|own| sum_of_peaks(own, name)).reduce(f64::max);
        estimate(name, highest, SUMMED_PEAKS);
    }
    let allocated: f64 = hosts().map(allocated_cpu_seconds).sum();
    if allocated > 0.0 {
        let used = combine::distinct(pieces, |piece| piece.figures.cpu_seconds);
        let used: f64 = used.iter().map(|(_, seconds)| seconds).sum();
        estimate("cpus_allocated", Some(allocated / combine::seconds(pieces.iter())), SHARED_CPUS);
        estimate("cpu_efficiency", Some(used / allocated), SHARED_CPUS);
    }
}

fn sum_of_peaks(of_host: &[Piece], name: &str) -> Option<f64> {
    let mut peaks: BTreeMap<usize, f64> = BTreeMap::new();
    for (piece, peak) in combine::distinct(of_host, |piece| piece.figures.number(name)) {
        let highest = peaks.entry(piece.lane).or_default();
        *highest = highest.max(peak);
    }
    peaks.into_values().reduce(|sum, peak| sum + peak)
}

/// Commands that may each run anywhere have the host once between them.
fn allocated_cpu_seconds(of_host: &[Piece]) -> f64 {
    let each = combine::distinct(of_host, |piece| piece.figures.number("cpus_allocated"));
    let sum: f64 = each.iter().map(|(piece, cpus)| cpus * piece.seconds).sum();
    match of_host[0].host.cpus {
        0 => sum,
        cpus => sum.min(f64::from(cpus) * combine::seconds(of_host.iter())),
    }
}
