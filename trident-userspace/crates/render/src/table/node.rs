//! The node's lines: the bandwidth of memory and of devices, which belong to no one job.

use trident_core::analysis::{Figures, Report};
use trident_core::catalog::{Block, Show, When};
use trident_core::model::{Place, Value};

use super::page::Page;
use super::{Detail, job, lines};
use crate::text::clip;

/// The most devices that the table shows.
const MAX_DEVICES: usize = 16;

pub fn write(page: &mut Page, report: &Report, detail: Detail, explain: bool) {
    traffic(page, report, detail, explain);
    if detail == Detail::Summary {
        lines::write(page, report.presentation.lines_in(Block::Node), &report.node);
    }
    job::levels(page, "Node", &report.node);
    let mut devices = report.places.iter().filter(|(_, place, figures)| {
        matches!(place, Place::Device { .. }) && !job::listed_counters(figures).is_empty()
            || !figures.gauges.is_empty()
    });
    for (host, place, figures) in devices.by_ref().take(MAX_DEVICES) {
        let host = if report.has_many_hosts() { format!(" on {host}") } else { String::new() };
        page.sentence("Device", &format!("{place}{host}"));
        job::brief_counts(page, "", job::listed_counters(figures).into_iter());
        job::levels(page, "", figures);
    }
    if let more @ 1.. = devices.count() {
        page.sentence("", &format!("and {more} more devices, which JSON and CSV list"));
    }
}

fn traffic(page: &mut Page, report: &Report, detail: Detail, explain: bool) {
    let node = &report.node;
    let whole = if report.has_many_hosts() { "all hosts" } else { "whole node" };
    let counters = job::listed_counters(node).into_iter();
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
    for line in report.presentation.lines_in(Block::Traffic) {
        let is_fallback = |show: &&Show| {
            show.line.as_ref().is_some_and(|item| item.when == When::InsteadOfOthers)
        };
        let (label, metrics) = (&line.name, line.metrics.iter().map(|show| &**show));
        let (fallbacks, metrics): (Vec<_>, Vec<_>) = metrics.partition(is_fallback);
        let measured =
            |show: &&Show| Some(lines::item(show, &lines::spell(show, node.number(&show.name)?)));
        let first = metrics.first().and_then(|show| node.metrics.get(&*show.name));
        if bandwidths(page, label, whole, node, &metrics) {
            shown = true;
        } else if let Some(fallback) = fallbacks.iter().find_map(measured) {
            page.sentence(label, &format!("{whole}: {fallback}"));
            shown = true;
        } else if explain && let Some(Value::Absent(reason)) = first {
            page.sentence(label, &format!("not measured: {reason}"));
        }
        for (_, place, figures) in &places {
            let busy = |show: &&Show| figures.number(&show.name) > Some(0.0);
            let name = match place {
                Place::Socket(socket) if report.hosts[0].sockets > 1 => format!("socket {socket}"),
                Place::PcieStack { socket, stack } if metrics.iter().any(busy) => {
                    let name = format!("socket {socket}, stack {stack}");
                    match report.hosts[0].devices_behind(place) {
                        [] => name,
                        devices => clip(&format!("{name}: {}", devices.join(", ")), 38),
                    }
                }
                _ => continue,
            };
            bandwidths(page, "", &name, figures, &metrics);
        }
    }
    // If no bandwidth was shown, the user chose other events, so their raw counts are listed.
    match detail {
        _ if shown => {}
        Detail::Interval => job::brief_counts(page, "Node", counters),
        Detail::Summary => job::full_counts(page, "Node", counters, explain),
    }
}

/// Writes one line if any of the `metrics` is measured, and returns whether it did.
fn bandwidths(
    page: &mut Page,
    label: &str,
    place: &str,
    figures: &Figures,
    metrics: &[&Show],
) -> bool {
    let measured = metrics.iter().any(|show| figures.number(&show.name).is_some());
    if measured {
        let item = |show: &&Show| {
            let rate = page.metric(figures.metrics.get(&*show.name), |n| lines::spell(show, n));
            lines::item(show, &format!("{:>10}", rate.as_deref().unwrap_or("-")))
        };
        let items: Vec<_> = metrics.iter().map(item).chain([place.to_owned()]).collect();
        page.items(label, items);
    }
    measured
}
