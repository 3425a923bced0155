//! A month of a busy node's jobs in minutes: nothing may pile up.

use std::fs;
use std::process::Command;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::Value;
use trident_tests::json::Report;
use trident_tests::{
    Folder, Hierarchy, Process, Workload, figure, require_root, sql, succeed, trident, wait_until,
    workload,
};

use crate::prometheus::{free_port, get, token_file};

const ROUNDS: u32 = 100;
const JOBS_IN_A_ROUND: u32 = 1000;
const THREADS_IN_A_JOB: u32 = 10;

#[derive(Clone, Copy, Debug)]
struct Resources {
    resident_kib: u64,
    descriptors: usize,
    /// Entries of the kernel's maps.
    threads: usize,
    cgroups: usize,
}

fn resources(pid: u32) -> Resources {
    let number = |text: &str, key: &str| {
        text.lines()
            .find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok())
    };
    let infos: Vec<_> = (fs::read_dir(format!("/proc/{pid}/fdinfo")).unwrap())
        .filter_map(|entry| fs::read_to_string(entry.ok()?.path()).ok())
        .collect();
    let bpftool = |verb: &str, id: u64| -> Value {
        let mut command = Command::new("bpftool");
        command.args(["--json", "map", verb, "id", &id.to_string()]);
        serde_json::from_str(&succeed(&mut command)).unwrap()
    };
    let entries = |name: &str| {
        let mut ids = infos.iter().filter_map(|info| number(info, "map_id:"));
        let id = ids.find(|id| bpftool("show", *id)["name"] == name).expect(name);
        bpftool("dump", id).as_array().unwrap().len()
    };
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    Resources {
        resident_kib: number(&status, "VmRSS:").unwrap(),
        descriptors: infos.len(),
        threads: entries("TASKS"),
        cgroups: entries("TARGETS"),
    }
}

#[test]
#[ignore = "takes minutes, and needs an optimised build"]
fn after_100_000_jobs_and_a_million_tasks_nothing_has_piled_up_and_the_totals_are_exact() {
    require_root!();
    let top = Hierarchy::v2().expect("cgroup v2 is mounted").cgroup();
    let scope = top.child("slurmstepd.scope");
    let folder = Folder::new();
    let path = |name: &str| folder.path(name);
    let (port, token) = (free_port(), token_file());
    let mut command = trident("--jobs --quiet -I 20ms --keep-for 20s");
    command.arg("--listen").arg(format!("127.0.0.1:{port}"));
    command.arg("--summary-dir").arg(path("summaries"));
    command.arg("--listen-token").arg(token.path());
    command.arg("--summary").arg(path("all.json")).arg("-o").arg(path("all.trident"));
    let collector = Process::spawn(command.arg("--control-dir").arg(path("control")));
    let scrape = || get(port, "/metrics").ok().map(|(_, page)| page);
    wait_until("the collector to count", || scrape().is_some_and(|page| page.contains("other")));

    let (mut faults, mut readings) = (0, Vec::new());
    for round in 0..ROUNDS {
        let first = round * JOBS_IN_A_ROUND;
        let words =
            format!("jobs --first {first} --count {JOBS_IN_A_ROUND} --threads {THREADS_IN_A_JOB}");
        let outcome = Workload::hold(workload(&words).arg(scope.dir())).finish();
        faults += outcome.reported.iter().map(|job| job.faults).sum::<i64>();
        assert!(scrape().is_some_and(|page| page.contains("trident_job_cpu_seconds_total")));
        if round % 10 == 9 {
            std::thread::sleep(Duration::from_secs(2));
            readings.push(resources(collector.pid()));
            figure!("after {} jobs: {:?}", first + JOBS_IN_A_ROUND, readings[readings.len() - 1]);
        }
    }
    collector.signal(Signal::INT);
    collector.wait().expect_status(0);

    // By the third reading every bounded list has filled.
    let (early, late) = (readings[2], readings[9]);
    assert!(late.resident_kib <= early.resident_kib + early.resident_kib / 10);
    assert!(late.descriptors <= early.descriptors + 4 && late.cgroups == early.cgroups);
    assert!(late.threads <= early.threads + 100, "the host's own threads come and go too");

    let summary: Report = serde_json::from_slice(&fs::read(path("all.json")).unwrap()).unwrap();
    let jobs = summary.jobs.iter().filter(|job| job.name != "other");
    assert_eq!(jobs.map(|job| job.faults()).sum::<i64>(), faults, "in the summary");
    let ask = |sql: &str| sql::value::<i64>(&path("all.trident"), sql);
    assert_eq!(
        ask("SELECT count(*) FROM jobs WHERE name != 'other'"),
        i64::from(ROUNDS * JOBS_IN_A_ROUND)
    );
    let stored = "SELECT CAST(sum(value) AS INTEGER) FROM job_counters WHERE event = 'page-faults' AND job != 'other'";
    assert_eq!(ask(stored), faults, "in the recording");
    figure!("{faults} faults in the summary and the recording, as the kernel says");
}
