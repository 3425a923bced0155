//! Rehearsals of two-socket servers: discovery, grouping, rotation, sockets and output, on real
//! descriptors. Every event is a clock, so they prove the plumbing and the encodings, not counts.

mod server;
mod vendor;

use std::{collections::BTreeMap, fs, path::Path, process::Command};

use server::{CPUS, Server};
use tempfile::NamedTempFile;
use trident_tests::{
    Cgroup, Process, Run, Workload, allowed_cpus, check, require_root, skip, trident, trident_path,
};
use vendor::{Definitions, number};

const LEVEL_1: [&str; 4] = ["frontend_bound", "bad_speculation", "retiring", "backend_bound"];

/// What `command` prints for a busy cgroup on `server`.
fn rehearse(server: &Server, command: &mut Command) -> String {
    let (sysfs, cgroup) = (server.sysfs(), Cgroup::unique());
    let mut job = Workload::held_in(&cgroup, "spin 60s");
    job.release();
    command.env("PERF_CPUID", server.cpu_id).arg("--sysfs").arg(sysfs.path());
    command.args(["--cgroup", cgroup.dir(), "-I", "250ms", "-d", "1500ms"]);
    Process::run(command).expect_status(0).stdout
}

fn has_both_sockets() -> bool {
    allowed_cpus().starts_with(&[0, 1])
}

fn check_json(server: &Server) {
    let run = Run::parse(&rehearse(server, &mut trident("--format json")));
    assert_eq!(run.header["host"]["model"], server.model);
    assert_eq!(run.header["host"]["sockets"], 2);
    assert!(run.summary.note("rehearsal").is_some(), "{}", run.summary.quality);
    assert_eq!(run.summary.note("no_pmu"), None);

    let metrics = &run.job().metrics;
    check::within("one clock over another", metrics["ipc"].unwrap(), 1.0, 0.05);
    assert!(LEVEL_1.iter().all(|name| metrics[*name].is_some()), "{metrics:?}");

    let node = &run.summary.node;
    let mut counting = server.uncore.iter().filter(|pmu| !pmu.events.is_empty());
    for source in ["memory", "pcie"] {
        let pmu = counting.next();
        for direction in ["read", "write"] {
            let name = format!("{source}_{direction}_bytes_per_second");
            let Some(pmu) = pmu else {
                assert_eq!(node["metrics"].get(&name), Some(&serde_json::Value::Null));
                continue;
            };
            // Each event counts 10^9 a second. Half of a PMU's are for each direction.
            let events = CPUS.len() * pmu.instances_per_socket() * pmu.event_names().count() / 2;
            let bytes = if pmu.name == "uncore_iio" { 4.0 } else { 64.0 };
            let rate = node["metrics"][&name].as_f64().expect(&name);
            check::within(&name, rate, events as f64 * bytes * 1e9, 0.1);
        }
    }
}

fn check_table(server: &Server) {
    let table = rehearse(server, &mut trident("--format table"));
    let line = |label: &str| {
        let found = table.lines().rfind(|line| line.trim_start().starts_with(label));
        found.unwrap_or_else(|| panic!("no {label} in:\n{table}"))
    };
    assert!(table.contains("rehearsal"), "{table}");
    assert!(!line("Top-Down").contains("not measured"), "{table}");
    for label in ["Memory", "PCIe"] {
        assert_eq!(line(label).contains("B/s"), !server.uncore.is_empty(), "{table}");
    }
}

/// How often each `config1` was opened on each CPU.
fn opened(trace: &str) -> BTreeMap<(u64, u64), usize> {
    let mut opened = BTreeMap::new();
    for line in trace.lines().filter(|line| line.contains("config1=")) {
        let config = line.split_once("config1=").unwrap().1.split(',').next().unwrap();
        // After the attribute come the pid and the CPU.
        let cpu = line.rsplit_once("}, ").unwrap().1.split(", ").nth(1).unwrap();
        if number(config) != 0 {
            *opened.entry((number(cpu), number(config))).or_default() += 1;
        }
    }
    opened
}

fn check_encodings(server: &Server, reference: &Path) {
    let trace = NamedTempFile::new().unwrap();
    let mut strace = Command::new("strace");
    strace.args(["-f", "-v", "-z", "-e", "perf_event_open", "-o"]).arg(trace.path());
    rehearse(server, strace.arg(trident_path()));
    let mut opened = opened(&fs::read_to_string(trace.path()).unwrap());

    let vendor = Definitions::read(reference, server);
    for cpu in CPUS {
        let mut times = |pmu, name: &str| opened.remove(&(cpu, vendor.config(pmu, name)));
        for name in server.core.event_names() {
            assert!(times(&server.core, &name).is_some(), "{name} was not opened on CPU {cpu}");
        }
        for pmu in server.uncore {
            for name in pmu.event_names() {
                assert_eq!(times(pmu, &name), Some(pmu.instances_per_socket()), "{name} on {cpu}");
            }
        }
    }
    assert!(opened.is_empty(), "encodings that are not the vendor's: {opened:x?}");
}

macro_rules! rehearsals {
    ($($name:ident: $server:expr),*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn shows_top_down_memory_and_pcie_together() {
                require_root!();
                if !has_both_sockets() {
                    skip!("needs CPUs 0 and 1");
                }
                check_json(&$server);
                check_table(&$server);
            }

            #[test]
            fn opens_the_vendors_encodings_and_each_uncore_event_once_per_socket() {
                require_root!();
                if !has_both_sockets() {
                    skip!("needs CPUs 0 and 1");
                }
                let Some(reference) = std::env::var_os("TRIDENT_REFERENCE") else {
                    skip!("TRIDENT_REFERENCE is not set");
                };
                check_encodings(&$server, reference.as_ref());
            }
        }
    )*};
}

rehearsals!(
    skylakex: server::SKYLAKE,
    sapphirerapids: server::SAPPHIRE_RAPIDS,
    amdzen4: server::GENOA,
    neoverse_n2: server::NEOVERSE_N2
);
