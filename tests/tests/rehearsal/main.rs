//! Rehearsals of the machines and PMUs that the rig cannot simulate: discovery, grouping, rotation,
//! sockets, recording and reports, on real descriptors. Every event is a clock, so they prove the
//! plumbing and the encodings, not counts.

/// Skips the test unless this machine can stand in for a server.
macro_rules! require_root_and_two_cpus {
    () => {
        trident_tests::require_root!();
        if !trident_tests::allowed_cpus().starts_with(&[0, 1]) {
            trident_tests::skip!("needs CPUs 0 and 1");
        }
    };
}

mod perfmon;
mod server;
mod servers;
mod vendor;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;
use server::{CPUS, Server};
use tempfile::TempDir;
use trident_tests::{Cgroup, Process, Run, Workload, check, skip, succeed, trident, trident_path};
use vendor::{Definitions, number};

const JOB_METRICS: [&str; 6] = [
    "frontend_bound",
    "bad_speculation",
    "retiring",
    "backend_bound",
    "frequency_hertz",
    "branch_miss_ratio",
];
const RECORDING: &str = "run.trident";
const TRACE: &str = "opened.txt";

/// Watches a busy cgroup on `server`, and leaves the recording and the trace in `folder`.
/// It ends once each metric of `wanted` has had a value.
fn rehearse(
    server: &Server,
    reference: &Path,
    folder: &Path,
    flags: &[&str],
    wanted: &[&str],
) -> String {
    let (sysfs, cgroup) = (server.sysfs(reference), Cgroup::unique());
    let mut job = Workload::held_in(&cgroup, "spin 60s");
    job.release();
    let mut command = Command::new("strace");
    // With -D the collector is our own child, and so gets our signal.
    command.args(["-D", "-f", "--seccomp-bpf", "-v", "-z", "-e", "perf_event_open", "-o", TRACE]);
    command.arg(trident_path()).current_dir(folder);
    command.env("PERF_CPUID", server.cpu_id).arg("--sysfs").arg(sysfs.path());
    command.args(["--cgroup", cgroup.dir(), "-I", "250ms", "--format", "json", "-o", RECORDING]);
    let process = Process::spawn(command.args(flags));
    process.wait_for("a turn of each group", || {
        let text = process.stdout();
        let lines: Vec<Value> = text.lines().filter_map(|l| serde_json::from_str(l).ok()).collect();
        let has = |name| lines.iter().any(|line| line["jobs"][0]["metrics"][name].is_number());
        lines.len() > 2 && wanted.iter().copied().all(has)
    });
    process.signal(Signal::INT);
    process.wait().expect_status(0).stdout
}

/// Checks the figures of a live summary, or of the report on its recording.
fn check_figures(server: &Server, report: &Value) {
    let metrics = &report["jobs"][0]["metrics"];
    check::within("one clock over another", metrics["ipc"].as_f64().unwrap(), 1.0, 0.05);
    for name in JOB_METRICS {
        assert!(metrics[name].is_number(), "no {name} in {metrics}");
    }
    let node = &report["node"]["metrics"];
    for (flow, bytes) in server.flows {
        let name = format!("{flow}_bytes_per_second");
        // Each event counts 10^9 a second.
        let expected = server.sockets() as f64 * f64::from(*bytes) * 1e9;
        check::within(&name, node[&name].as_f64().expect(&name), expected, 0.1);
    }
    assert_eq!(node["memory_utilization"].is_number(), !server.flows.is_empty(), "{node}");
}

fn report(folder: &Path, words: &str) -> String {
    succeed(trident(&format!("report {RECORDING} {words}")).current_dir(folder))
}

fn check_reports(server: &Server, folder: &Path) {
    check_figures(server, &serde_json::from_str(&report(folder, "--format json")).unwrap());

    let table = report(folder, "--format table");
    let line = |label: &str| table.lines().rfind(|line| line.trim_start().starts_with(label));
    assert!(table.contains("rehearsal"), "{table}");
    assert!(line("Top-Down").is_some_and(|line| !line.contains("not measured")), "{table}");
    for (label, flow) in [("Memory", "memory_read"), ("PCIe", "pcie_read")] {
        if server.flows.iter().any(|(name, _)| *name == flow) {
            let shows = |line: &str| line.trim_start().starts_with(label) && line.contains("B/s");
            assert!(table.lines().any(shows), "{table}");
        }
    }
}

fn check_doctor(server: &Server, reference: &Path) {
    let (sysfs, mut doctor) = (server.sysfs(reference), trident("doctor --format json --sysfs"));
    let found = Process::run(doctor.arg(sysfs.path()).env("PERF_CPUID", server.cpu_id));
    let found: Value = serde_json::from_str(&found.expect_status(0).stdout).unwrap();
    let mut checks = found["checks"].as_array().unwrap().iter();
    let memory = checks.find(|check| check["name"] == "memory").unwrap();
    assert_eq!(memory["status"] == "ok", !server.flows.is_empty(), "{memory}");
}

/// How often each pair of `config1` and `config2` was opened on `cpu`.
fn opened(trace: &str, cpu: u64) -> BTreeMap<[u64; 2], usize> {
    let mut opened = BTreeMap::new();
    for line in trace.lines().filter(|line| line.contains("config1=")) {
        let field = |name| number(line.split_once(name).unwrap().1.split(',').next().unwrap());
        // After the attribute come the pid and the CPU.
        if number(line.rsplit_once("}, ").unwrap().1.split(", ").nth(1).unwrap()) == cpu {
            *opened.entry(["config1=", "config2="].map(field)).or_default() += 1;
        }
    }
    opened
}

fn check_encodings(server: &Server, reference: &Path, trace: &str) {
    let vendor = Definitions::read(reference, server);
    for (cpu, core) in CPUS.into_iter().zip(server.cores.iter().cycle()) {
        let mut opened = opened(trace, cpu);
        for name in core.event_names() {
            assert!(
                opened.contains_key(&[vendor.config(core, &name), 0]),
                "no {name} on CPU {cpu}"
            );
        }
        for pmu in server.uncore {
            for name in pmu.event_names() {
                let times = opened.remove(&[0, vendor.config(pmu, &name)]);
                assert_eq!(times, Some(pmu.instances_per_socket()), "{name} on CPU {cpu}");
            }
        }
        for ([_, config], times) in opened.into_iter().filter(|([_, config], _)| *config != 0) {
            let once = server.uncore.iter().any(|pmu| pmu.instances_per_socket() == times);
            assert!(once, "{config:#x} was opened {times} times on CPU {cpu}");
        }
    }
}

fn check(server: &Server) {
    require_root_and_two_cpus!();
    let reference = std::env::var_os("TRIDENT_REFERENCE").map(PathBuf::from);
    if reference.is_none() && server.listing.is_some() {
        skip!("TRIDENT_REFERENCE is not set");
    }
    let folder = TempDir::new().unwrap();
    let live =
        rehearse(server, &reference.clone().unwrap_or_default(), folder.path(), &[], &JOB_METRICS);
    let run = Run::parse(&live);
    assert_eq!(run.header["host"]["model"], server.model);
    assert_eq!(run.header["host"]["sockets"], server.sockets());
    assert!(run.summary.note("rehearsal").is_some(), "{}", run.summary.quality);
    assert_eq!(run.summary.note("no_pmu"), None);
    check_figures(server, &serde_json::from_str(live.lines().last().unwrap()).unwrap());
    check_reports(server, folder.path());
    check_doctor(server, &reference.clone().unwrap_or_default());

    let Some(reference) = reference else {
        skip!("the encodings, as TRIDENT_REFERENCE is not set");
    };
    check_encodings(server, &reference, &fs::read_to_string(folder.path().join(TRACE)).unwrap());
}

macro_rules! rehearsals {
    ($($name:ident: $server:ident),*) => {$(
        mod $name {
            #[test]
            fn opens_each_uncore_event_once_per_socket_and_gives_the_whole_report() {
                crate::check(&crate::servers::$server);
            }
        }
    )*};
}

rehearsals!(
    broadwell: BROADWELL,
    sapphire_rapids: SAPPHIRE_RAPIDS,
    granite_rapids: GRANITE_RAPIDS,
    alder_lake: ALDER_LAKE,
    milan: MILAN,
    neoverse_n2: NEOVERSE_N2
);
