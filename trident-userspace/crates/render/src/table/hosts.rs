//! A job's hosts, and how evenly they shared its work.

use trident_core::analysis::{HostReport, Imbalance};

use super::page::{DIM, Page, row};
use super::units;
use crate::IPC;

/// A long list of hosts shows only this many from each end.
const EACH_END: usize = 5;
const NAME_WIDTH: usize = 18;

pub fn write(page: &mut Page, hosts: &[HostReport]) {
    let Some(imbalance) = Imbalance::of(hosts) else {
        return hosts.iter().for_each(|host| page.sentence("Host", host.name));
    };
    page.blank();
    let spread = match (imbalance.max_over_mean, imbalance.figures.get("cpu_seconds")) {
        (Some(ratio), Some(cpu)) if ratio < 1.005 && cpu.min > 0.995 * cpu.mean => {
            "all with the same CPU time.".to_owned()
        }
        (Some(ratio), Some(cpu)) => format!(
            "imbalance {ratio:.2} (most CPU time over the mean; 1 is even). Slowest: {}, with {}. \
             Idlest: {}, with {}.",
            cpu.max_host,
            units::seconds(cpu.max),
            cpu.min_host,
            units::seconds(cpu.min),
        ),
        _ => "with no CPU time to compare.".to_owned(),
    };
    page.sentence("Hosts", &format!("{} hosts, {spread}", hosts.len()));

    let headings = ["Time", "CPUs busy", "CPU time", "CPU wait", "I/O wait", "IPC"];
    page.aside(&row("Host", NAME_WIDTH, &headings.map(Some)));
    let mut hosts: Vec<_> = hosts.iter().collect();
    let cpu = |host: &HostReport| host.figures.cpu_seconds.unwrap_or(-1.0);
    hosts.sort_by(|a, b| cpu(b).total_cmp(&cpu(a)));
    let hidden = EACH_END..hosts.len().saturating_sub(EACH_END);
    for (rank, HostReport { name, seconds, figures }) in hosts.into_iter().enumerate() {
        if hidden.len() > 1 && hidden.contains(&rank) {
            if rank == hidden.start {
                page.line(&page.paint(DIM, &format!("  … {} more hosts", hidden.len())));
            }
            continue;
        }
        let cells = [
            Some(units::seconds(*seconds)),
            figures.cpu_seconds.filter(|_| *seconds > 0.0).map(|cpu| units::ratio(cpu / seconds)),
            figures.cpu_seconds.map(units::seconds),
            figures.run_queue_seconds.map(units::seconds),
            figures.io_wait_seconds.map(units::seconds),
            page.metric(figures.metrics.get(IPC), units::ratio),
        ];
        page.line(&row(name, NAME_WIDTH, &cells).into());
    }
}
