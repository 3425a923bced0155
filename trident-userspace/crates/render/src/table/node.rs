//! The node's lines: the bandwidth of memory and of devices, which belong to no one job.

use trident_core::{
    analysis::{Figures, Report},
    model::{Place, Value},
};

use super::{Detail, job, lines, page::Page, units};
use crate::text::clip;

/// A label, and the metrics for reading and writing.
const FLOWS: [(&str, [&str; 2]); 2] = [
    ("Memory", ["memory_read_bytes_per_second", "memory_write_bytes_per_second"]),
    ("PCIe", ["pcie_read_bytes_per_second", "pcie_write_bytes_per_second"]),
];

/// The most devices that the table shows.
const DEVICES: usize = 16;

pub fn write(page: &mut Page, report: &Report, detail: Detail, explain: bool) {
    traffic(page, report, detail, explain);
    if detail == Detail::Summary {
        lines::write(page, lines::NODE, &report.node);
    }
    job::levels(page, "Node", &report.node);
    let mut devices = report.places.iter().filter(|(_, place, figures)| {
        matches!(place, Place::Device { .. }) && !job::in_order(figures).is_empty()
            || !figures.gauges.is_empty()
    });
    for (host, place, figures) in devices.by_ref().take(DEVICES) {
        let host = if report.has_many_hosts() { format!(" on {host}") } else { String::new() };
        page.sentence("Device", &format!("{place}{host}"));
        job::brief_counts(page, "", job::in_order(figures).into_iter());
        job::levels(page, "", figures);
    }
    if let more @ 1.. = devices.count() {
        page.sentence("", &format!("and {more} more devices, which JSON and CSV list"));
    }
}

fn traffic(page: &mut Page, report: &Report, detail: Detail, explain: bool) {
    let node = &report.node;
    let whole = if report.has_many_hosts() { "all hosts" } else { "whole node" };
    let counters = job::in_order(node).into_iter();
    let counted = counters.clone().any(|counter| counter.counted.is_ok());
    if !counted && !explain {
        return;
    }
    let mut places = Vec::new();
    if detail == Detail::Summary {
        page.blank();
        places.extend(report.places.iter().filter(|_| !report.has_many_hosts()));
    }
    let mut shown = false;
    for (label, metrics) in FLOWS {
        if flow(page, label, whole, node, metrics) {
            shown = true;
        } else if label == "Memory"
            && let Some(total) = node.number("memory_total_bytes_per_second")
        {
            page.sentence(
                label,
                &format!("{whole}: about {} read and written", units::bandwidth(total)),
            );
            shown = true;
        } else if explain && let Some(Value::Absent(reason)) = node.metrics.get(metrics[0]) {
            page.sentence(label, &format!("not measured: {reason}"));
        }
        for (_, place, figures) in &places {
            let busy = |name: &&str| figures.metrics.get(*name).and_then(Value::number) > Some(0.0);
            let name = match place {
                Place::Socket(socket) if report.hosts[0].sockets > 1 => format!("socket {socket}"),
                Place::Stack { socket, stack } if metrics.iter().any(busy) => {
                    match report.hosts[0].devices_behind(place) {
                        [] => format!("socket {socket}, stack {stack}"),
                        names => clip(
                            &format!("socket {socket}, stack {stack}: {}", names.join(", ")),
                            38,
                        ),
                    }
                }
                _ => continue,
            };
            flow(page, "", &name, figures, metrics);
        }
    }
    // Events that the user chose have no line of their own above.
    match detail {
        _ if shown => {}
        Detail::Interval => job::brief_counts(page, "Node", counters),
        Detail::Summary => job::full_counts(page, "Node", counters, explain),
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
