use std::{collections::HashSet, fmt::Write};

use serde_json::json;

use super::{
    Kernel, Listing, kernels,
    trial::Trial,
    validate::{Status, judge},
};
use crate::catalog::Catalog;

/// The columns of the table in `docs/cpus.md`, and the metrics of each.
const COLUMNS: [(&str, &[&str]); 11] = [
    ("IPC", &["ipc"]),
    ("Level 1", &["frontend_bound", "bad_speculation", "retiring", "backend_bound"]),
    (
        "Level 2",
        &[
            "fetch_latency",
            "fetch_bandwidth",
            "branch_mispredicts",
            "machine_clears",
            "light_operations",
            "heavy_operations",
            "memory_bound",
            "core_bound",
        ],
    ),
    ("Ports", &["arithmetic_port_utilization", "memory_port_utilization"]),
    ("Branches", &["branch_miss_ratio", "branch_misses_per_kilo_instruction"]),
    (
        "Caches",
        &[
            "l1_misses_per_kilo_instruction",
            "l2_misses_per_kilo_instruction",
            "last_level_misses_per_kilo_instruction",
        ],
    ),
    ("Floating point", &["flops_per_second", "vector_share"]),
    (
        "Memory",
        &[
            "memory_read_bytes_per_second",
            "memory_write_bytes_per_second",
            "memory_total_bytes_per_second",
        ],
    ),
    ("DRAM pages", &["dram_page_hit", "dram_page_empty", "dram_page_miss"]),
    ("NUMA", &["remote_memory_share", "memory_remote_share"]),
    ("PCIe", &["pcie_read_bytes_per_second", "pcie_write_bytes_per_second"]),
];

#[test]
fn the_manual_says_what_each_table_rests_on() {
    let catalog = Catalog::builtin();
    let titles = COLUMNS.map(|(title, _)| title).join(" | ");
    let mut text = format!("| Model | {titles} |\n|{}\n", "---|".repeat(COLUMNS.len() + 1));
    for (model, cpu_id) in catalog.examples() {
        assert_eq!(catalog.identify(&cpu_id), Some(model));
        let listing = Listing::of(&catalog, &cpu_id, false, true).unwrap();
        assert!(listing.groups.len() > 1, "{model} has no hardware group");
        let cell = |(_, names): (_, &[&str])| {
            let metrics = listing.tables[0].metrics.iter();
            let metrics = metrics.filter(|metric| names.contains(&metric.name.as_str()));
            let bases: HashSet<_> = metrics.map(|metric| metric.basis).collect();
            let marks = [("recording", "R"), ("emulated", "E"), ("vendor", "V")]
                .map(|(basis, mark)| (Some(basis), mark));
            let marks = marks.into_iter().chain([(None, "–")]);
            let marks = marks.filter(|(basis, _)| bases.contains(basis)).map(|(_, mark)| mark);
            marks.collect::<Vec<_>>().join("/")
        };
        writeln!(text, "| `{model}` | {} |", COLUMNS.map(cell).join(" | ")).unwrap();
    }
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/cpus.md"));
    assert!(manual.unwrap().contains(&format!("\n\n{text}\n")), "docs/cpus.md needs:\n{text}");
}

#[test]
fn the_chase_visits_every_line_before_it_repeats() {
    let links = kernels::cycle(4096);
    let visits = std::iter::successors(Some(0), |at| Some(links[*at])).take(4096);
    assert_eq!(visits.collect::<HashSet<_>>().len(), 4096);
}

#[test]
fn the_random_branches_follow_marsaglia_s_generator() {
    // The first number that his paper's xor64 gives from its seed.
    assert_eq!(crate::sys::branch_at_random(88_172_645_463_325_252, 1), 8_748_534_153_485_358_512);
}

#[test]
fn a_figure_passes_fails_or_is_not_measurable() {
    let statuses = |kernel, metrics, node| {
        let task = json!({"comm": "kernel", "counters": {"instructions": 1}, "metrics": metrics,
                          "estimates": {"instructions": 10_000}});
        let summary = json!({"seconds": 2, "jobs": [{"tasks": [task]}], "node": {"metrics": node}});
        let trial = Trial { header: json!({}), summary, said: "1000\n".to_owned() };
        judge(kernel, &trial).unwrap().iter().map(|check| check.status).collect::<Vec<_>>()
    };
    // 500 misses in 1000 branches, on a core whose table sees no waste in that.
    let metrics = json!({"branch_misses_per_kilo_instruction": 50, "bad_speculation": 0.01});
    assert_eq!(statuses(Kernel::Branches, metrics, json!({})), [Status::Pass, Status::Fail]);
    // Writes that are counted twice.
    let node = json!({"memory_read_bytes_per_second": 500, "memory_write_bytes_per_second": 1000});
    let expected = [Status::Pass, Status::Fail, Status::NotMeasurable];
    assert_eq!(statuses(Kernel::Copy, json!({}), node), expected);
    // Reads and writes together, and then with half of the channels missing.
    for (total, status) in [(1000, Status::Pass), (500, Status::Fail)] {
        let node = json!({"memory_total_bytes_per_second": total});
        assert_eq!(statuses(Kernel::Copy, json!({}), node)[0], status);
    }
}
