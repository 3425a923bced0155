//! Corrects the combined figures of commands that ran side by side on one host.

use std::collections::BTreeMap;

use super::pieces::{Piece, by_host, covered_seconds, without_overlaps};
use crate::{analysis::metrics::Metrics, model::Value};

const SHARED_CPUS: &str = "it adds up the CPUs of commands on one host, which may have shared some";
const SUMMED_PEAKS: &str = "it adds up the peaks of commands on one host";

pub fn has_several_sets(pieces: &[Piece]) -> bool {
    pieces.iter().any(|piece| piece.process_set > 0)
}

/// Corrects the metrics that were combined as if each piece were a host of its own.
pub fn correct(pieces: &[Piece], metrics: &mut Metrics) {
    let mut estimate = |name: &str, number: Option<f64>, reason: &'static str| {
        if let Some((value, number)) = metrics.get_mut(name).zip(number) {
            *value = Value::Estimated(number, reason.into());
        }
    };

    for name in ["memory_peak_bytes", "memory_peak_max_bytes"] {
        let highest =
            by_host(pieces).filter_map(|of_host| sum_of_peaks(of_host, name)).reduce(f64::max);
        estimate(name, highest, SUMMED_PEAKS);
    }
    let allocated: f64 = by_host(pieces).map(allocated_cpu_seconds).sum();
    if allocated > 0.0 {
        let used = without_overlaps(pieces, |piece| piece.figures.cpu_seconds);
        let used: f64 = used.iter().map(|(_, seconds)| seconds).sum();
        estimate("cpus_allocated", Some(allocated / covered_seconds(pieces.iter())), SHARED_CPUS);
        estimate("cpu_efficiency", Some(used / allocated), SHARED_CPUS);
    }
}

fn sum_of_peaks(of_host: &[Piece], name: &str) -> Option<f64> {
    let mut peaks: BTreeMap<usize, f64> = BTreeMap::new();
    for (piece, peak) in without_overlaps(of_host, |piece| piece.figures.number(name)) {
        let highest = peaks.entry(piece.process_set).or_default();
        *highest = highest.max(peak);
    }
    peaks.into_values().reduce(|sum, peak| sum + peak)
}

/// Commands that may each run on any CPU share the host, so the sum is capped at its CPUs.
fn allocated_cpu_seconds(of_host: &[Piece]) -> f64 {
    let each = without_overlaps(of_host, |piece| piece.figures.number("cpus_allocated"));
    let sum: f64 = each.iter().map(|(piece, cpus)| cpus * piece.seconds).sum();
    match of_host[0].host.cpus {
        0 => sum,
        cpus => sum.min(f64::from(cpus) * covered_seconds(of_host.iter())),
    }
}
