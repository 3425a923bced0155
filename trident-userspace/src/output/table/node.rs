//! The node's lines: the bandwidth of memory and of devices, which belong to no one job.

use super::{Detail, job, page::Page, units};
use crate::{
    analysis::{Figures, Summary},
    model::{Place, Value},
};

/// A label, and the metrics for reading and writing.
const FLOWS: [(&str, [&str; 2]); 2] = [
    ("Memory", ["memory_read_bytes_per_second", "memory_write_bytes_per_second"]),
    ("PCIe", ["pcie_read_bytes_per_second", "pcie_write_bytes_per_second"]),
];

pub fn write(page: &mut Page, summary: Summary, detail: Detail, explain: bool) {
    let node = summary.node();
    traffic(page, summary, &node, detail, explain);
    job::levels(page, "Node", &node);
    for (place, figures) in summary.places() {
        if matches!(place, Place::Device { .. }) || !figures.gauges.is_empty() {
            page.sentence("Device", &place.to_string());
            job::brief_counts(page, "", figures.counters.iter());
            job::levels(page, "", &figures);
        }
    }
}

fn traffic(page: &mut Page, summary: Summary, node: &Figures, detail: Detail, explain: bool) {
    let counted = node.counters.iter().any(|counter| counter.counted.is_ok());
    if !counted && !explain {
        return;
    }
    let mut places = Vec::new();
    if detail == Detail::Summary {
        page.blank();
        places.extend(summary.places());
    }
    let mut shown = false;
    for (label, metrics) in FLOWS {
        if flow(page, label, "whole node", node, metrics) {
            shown = true;
        } else if explain && let Some(Value::Absent(reason)) = node.metrics.get(metrics[0]) {
            page.sentence(label, &format!("not measured: {reason}"));
        }
        for (place, figures) in &places {
            let busy = |name: &&str| figures.metrics.get(*name).and_then(Value::number) > Some(0.0);
            let name = match place {
                Place::Socket(socket) if summary.host().sockets > 1 => format!("socket {socket}"),
                Place::Stack { socket, stack } if metrics.iter().any(busy) => {
                    format!("socket {socket}, stack {stack}")
                }
                _ => continue,
            };
            flow(page, "", &name, figures, metrics);
        }
    }
    // Events that the user chose have no line of their own above.
    match detail {
        _ if shown => {}
        Detail::Interval => job::brief_counts(page, "Node", node.counters.iter()),
        Detail::Summary => job::full_counts(page, "Node", node.counters.iter(), explain),
    }
}

/// Writes one line, if either direction is measured, and says whether it did.
fn flow(page: &mut Page, label: &str, place: &str, figures: &Figures, metrics: [&str; 2]) -> bool {
    let rates = metrics.map(|name| page.metric(figures.metrics.get(name), units::bandwidth));
    let measured = rates.iter().any(Option::is_some);
    if measured {
        let [read, written] = rates.map(|rate| rate.unwrap_or_else(|| "-".to_owned()));
        let items =
            [format!("{read:>10} read"), format!("{written:>10} written"), place.to_owned()];
        page.items(label, items);
    }
    measured
}
