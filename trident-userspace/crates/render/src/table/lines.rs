//! Lines of metrics in plain words. An item is shown if it is measured and worth saying.

use trident_core::{
    analysis::Figures,
    model::{sched, usage},
};

use super::{
    page::{BODY, Page},
    units::{self, bandwidth, percent, ratio, seconds},
};
use crate::text::clip;

/// A metric, how to spell it, its words with `#` for the number, and the least worth showing.
type Item = (&'static str, fn(f64) -> String, &'static str, f64);
pub type Line = (&'static str, &'static [Item]);

const ANY: f64 = 0.0;
const KILOBYTE: f64 = 1e3;
const PERCENT: f64 = 0.01;

fn bytes(number: f64) -> String {
    units::quantity(number, "bytes")
}

fn whole(number: f64) -> String {
    if number < 1000.0 { format!("{number:.0}") } else { ratio(number) }
}

fn flops(number: f64) -> String {
    if number < 1e8 { format!("{} M", ratio(number / 1e6)) } else { format!("{} G", giga(number)) }
}

fn giga(number: f64) -> String {
    ratio(number / 1e9)
}

const DISK: &[Item] = &[
    ("disk_read_bytes_per_second", bandwidth, "# read", KILOBYTE),
    ("disk_write_bytes_per_second", bandwidth, "# written", KILOBYTE),
    ("disk_reads_per_second", whole, "# reads/s", 1.0),
    ("disk_writes_per_second", whole, "# writes/s", 1.0),
    ("disk_latency_seconds", seconds, "# latency", ANY),
    ("disk_utilization", percent, "busiest disk # busy", PERCENT),
];

pub const JOB_BRIEFLY: &[Line] = &[("Disk", DISK)];

#[rustfmt::skip]
pub const JOB: &[Line] = &[
    ("Disk", DISK),
    ("Files", &[
        ("file_read_bytes_per_second", bandwidth, "# read", 100.0 * KILOBYTE),
        ("file_write_bytes_per_second", bandwidth, "# written", 100.0 * KILOBYTE),
    ]),
    ("Use", &[
        ("cpu_efficiency", percent, "# of its CPUs", ANY),
        ("memory_peak_bytes", bytes, "# of memory at the peak", ANY),
        ("memory_peak_share", percent, "# of its memory limit", ANY),
        ("oom_kills", whole, "# killed for lack of memory", 1.0),
        ("major_faults_per_second", whole, "# major faults/s", 1.0),
        ("throttled_seconds", seconds, "# throttled", 0.001),
        ("energy_joules", ratio, "# joules", ANY),
    ]),
    ("Stalled", &[
        ("cpu_pressure", percent, "# of the time for CPU", PERCENT),
        ("memory_pressure", percent, "# of the time for memory", PERCENT),
        ("io_pressure", percent, "# of the time for I/O", PERCENT),
    ]),
];

#[rustfmt::skip]
pub const LEVEL_2: &[Line] = &[
    ("Level 2", &[
        ("light_operations", percent, "# simple instructions", PERCENT),
        ("heavy_operations", percent, "# complex instructions", PERCENT),
        ("branch_mispredicts", percent, "# wrong branches", PERCENT),
        ("machine_clears", percent, "# restarts", PERCENT),
        ("fetch_latency", percent, "# no code arriving", PERCENT),
        ("fetch_bandwidth", percent, "# too little code arriving", PERCENT),
        ("memory_bound", percent, "# waiting for data", PERCENT),
        ("core_bound", percent, "# busy units", PERCENT),
    ]),
];

#[rustfmt::skip]
pub const CORE: &[Line] = &[
    ("Core", &[
        ("frequency_hertz", giga, "# GHz", ANY),
        ("arithmetic_port_utilization", percent, "arithmetic ports # busy", ANY),
        ("memory_port_utilization", percent, "memory ports # busy", ANY),
        ("dispatch_stall_share", percent, "# of cycles stalled", ANY),
        ("flops_per_second", flops, "#FLOP/s", 1e5),
        ("vector_share", percent, "# in vectors", PERCENT),
    ]),
    ("Misses", &[
        ("branch_misses_per_kilo_instruction", ratio, "# branch", ANY),
        ("l1_misses_per_kilo_instruction", ratio, "# L1", ANY),
        ("l2_misses_per_kilo_instruction", ratio, "# L2", ANY),
        ("last_level_misses_per_kilo_instruction", ratio, "# last-level", ANY),
    ]),
    ("Traffic", &[
        ("memory_bytes_per_second", bandwidth, "# to and from memory", ANY),
        ("memory_traffic_share", percent, "# of the node's", ANY),
        ("remote_memory_share", percent, "# remote", PERCENT),
    ]),
];

#[rustfmt::skip]
pub const NODE: &[Line] = &[
    ("DRAM", &[
        ("memory_utilization", percent, "# of peak", ANY),
        ("dram_page_hit", percent, "# page hit", ANY),
        ("dram_page_empty", percent, "# empty", ANY),
        ("dram_page_miss", percent, "# miss", ANY),
        ("memory_remote_share", percent, "# remote", PERCENT),
    ]),
    ("All disks", DISK),
    ("Network", &[
        ("ethernet_received_bytes_per_second", bandwidth, "# in", KILOBYTE),
        ("ethernet_sent_bytes_per_second", bandwidth, "# out", KILOBYTE),
        ("infiniband_received_bytes_per_second", bandwidth, "# in by InfiniBand", KILOBYTE),
        ("infiniband_sent_bytes_per_second", bandwidth, "# out by InfiniBand", KILOBYTE),
    ]),
    ("Power", &[
        ("package_watts", ratio, "# W processors", ANY),
        ("dram_watts", ratio, "# W memory", ANY),
        ("platform_watts", ratio, "# W whole machine", ANY),
    ]),
];

pub fn write(page: &mut Page, lines: &[Line], figures: &Figures) {
    for (label, items) in lines {
        let mut texts = Vec::new();
        for (name, show, words, least) in *items {
            // The latency of next to no requests says nothing.
            let lone = *name == "disk_latency_seconds" && texts.is_empty();
            let value = figures.metrics.get(*name).filter(|v| !lone && v.number() >= Some(*least));
            let number = match figures.memory_peak_range().filter(|_| *name == "memory_peak_bytes")
            {
                Some([least, most]) => Some(format!("{} to {}", show(least), show(most))),
                None => page.metric(value, *show),
            };
            texts.extend(number.map(|number| clip(&words.replace('#', &number), BODY)));
        }
        if *label == "Misses" && !texts.is_empty() {
            texts.push("in 1,000 instructions".to_owned());
        }
        page.items(label, texts);
    }
}

/// Whether `series` is the operating system's accounting, which these lines put into words.
pub fn is_accounting(figures: &Figures, series: &str) -> bool {
    const SOURCES: [&str; 8] = [
        sched::WAIT_PMU,
        sched::IO_PMU,
        sched::UNREAPED_PMU,
        usage::PMU,
        "disk",
        "ethernet",
        "infiniband",
        "hwmon",
    ];
    const ENERGY: [&str; 3] = ["power/energy-pkg/", "power/energy-ram/", "power/energy-psys/"];
    ENERGY.contains(&series)
        || (figures.totals.iter().filter(|total| SOURCES.contains(&&*total.group.pmu)))
            .any(|total| total.group.series.iter().any(|own| own.event == series))
}
