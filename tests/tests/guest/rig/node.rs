//! Memory, PCIe and power, through the uncore's counters and RAPL.

use std::fs;
use std::process::Command;

use serde_json::Value;
use trident_tests::{Cgroup, Collector, check, figure, succeed, trident};

use super::jobs::service;
use super::{Cpu, require_rig, simload};

/// What `tests/rig/rates.txt` gives for one socket.
fn known(cpu: Cpu) -> Vec<(&'static str, f64)> {
    let memory = [
        ("memory_read_bytes_per_second", 6.4e9),
        ("memory_write_bytes_per_second", 3.2e9),
        ("dram_page_hit", 0.8),
    ];
    let pcie = |rate| [("pcie_read_bytes_per_second", rate), ("pcie_write_bytes_per_second", rate)];
    let (package, dram) = ([("package_watts", 100.0)], [("dram_watts", 10.0)]);
    match cpu {
        Cpu::Genoa => [&memory[..], &pcie(512e6), &package].concat(),
        Cpu::Skylake => [&memory[..], &pcie(6.0 * 16e6), &package, &dram].concat(),
        Cpu::SapphireRapids => [package, dram].concat(),
    }
}

fn check_node(cpu: Cpu, header: &Value, node: &Value) {
    let sockets = header["host"]["sockets"].as_f64().unwrap();
    for (name, value) in known(cpu) {
        let value = if name == "dram_page_hit" { value } else { value * sockets };
        let shown = node["metrics"][name].as_f64().unwrap_or_else(|| panic!("no {name} in {node}"));
        check::within(name, shown, value, 0.02);
    }
}

#[test]
#[ignore = "needs the rig"]
fn bandwidth_and_power_are_the_known_ones() {
    let cpu = require_rig();
    let run = Collector::watch(&Cgroup::unique(), "-d 3s").finish();
    check_node(cpu, &run.header, &run.summary.node);
    if cpu == Cpu::SapphireRapids {
        let reason = &run.summary.quality["absent"]["memory_read_bytes_per_second"];
        assert!(reason.as_str().unwrap().contains("no uncore_imc PMU, which takes bare metal"));
    }
}

#[test]
#[ignore = "needs the rig"]
fn an_idle_nodes_uncore_is_quiet_and_its_bandwidth_whole() {
    let cpu = require_rig();
    let service = service();
    service.wait_intervals(3);
    let tallies = succeed(&mut simload("idle 5"));
    let run = service.stop();
    let words: Vec<_> = tallies.split_whitespace().collect();
    let uncore = words.windows(2).filter(|pair| pair[0].starts_with("uncore-"));
    let accesses: f64 = uncore.map(|pair| pair[1].parse::<f64>().unwrap()).sum();
    figure!("{accesses:.0} uncore accesses a second");
    assert!(0.0 < accesses && accesses < 500.0, "{tallies}");

    for report in run.intervals.iter().chain([&run.summary]) {
        for (name, _) in known(cpu).iter().filter(|(name, _)| name.contains("bytes")) {
            assert!(report.node["metrics"][name].is_number(), "{name}");
            let events = report.node["estimates"].as_object().into_iter().flatten();
            let scaled: Vec<_> = events.map(|(event, _)| event.to_lowercase()).collect();
            let is_bandwidth = |event: &String| {
                ["cas_c", "iio", "upstream"].iter().any(|part| event.contains(part))
            };
            assert!(!scaled.iter().any(is_bandwidth), "{scaled:?}");
        }
    }
}

#[test]
#[ignore = "needs the rig"]
fn a_pause_closes_every_counter_and_no_rate_suffers() {
    let cpu = require_rig();
    let control = "--control-dir /tmp/pause";
    let collector = Collector::start(&format!("--all --per job -I 250ms {control}"));
    let open = collector.process().perf_events();
    succeed(&mut trident(&format!("pause {control}")));
    assert_eq!(collector.process().perf_events(), 0);
    let paused = collector.intervals() + 2;
    collector.wait_intervals(4);
    succeed(&mut trident(&format!("resume {control}")));
    assert_eq!(collector.process().perf_events(), open);
    collector.wait_intervals(8);
    let run = collector.stop();
    check_node(cpu, &run.header, &run.summary.node);
    assert_eq!(run.intervals[paused].only_job().metrics["ipc"], None);
    assert!(run.intervals[paused].node["metrics"]["package_watts"].is_null());
}

#[test]
#[ignore = "needs the rig"]
fn a_users_perf_stat_counts_beside_the_service() {
    require_rig();
    let service = service();
    let mut perf = Command::new("perf");
    perf.args("stat -x, -o /tmp/counts -e cycles,instructions simload spin compute 1".split(' '));
    succeed(&mut perf);
    service.stop();
    let text = fs::read_to_string("/tmp/counts").unwrap();
    let count = |event: &str| -> f64 {
        let line = text.lines().find(|line| line.split(',').nth(2) == Some(event));
        line.and_then(|line| line.split(',').next()?.parse().ok()).expect(&text)
    };
    check::within("perf's cycles", count("cycles"), 2e9, 0.05);
    check::within("perf's IPC", count("instructions") / count("cycles"), 2.4, 0.05);
}
