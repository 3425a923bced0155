//! The share of the core that went to its other hardware thread.

use std::io::{Read, Write};
use std::net::TcpStream;

use trident_tests::{Cgroup, Collector, Process, check, skip, succeed, trident};

use super::{Cpu, LEVEL_1, Profile, require_rig, simload};

const SIBLING: Profile =
    Profile { name: "sibling", ipc: 1.6, level_1: [0.4, 0.1, 0.05, 0.2], memory_bound: 0.04 };
/// Nothing else listens in the guest.
const ADDRESS: &str = "127.0.0.1:9464";

#[test]
#[ignore = "needs the rig"]
fn smt_contention_is_a_fifth_share_in_the_summary_the_table_and_prometheus() {
    if require_rig() != Cpu::Genoa {
        skip!("only Zen 4 and later count smt_contention");
    }
    let cgroup = Cgroup::unique();
    let collector = Collector::watch(&cgroup, &format!("--listen {ADDRESS}"));
    succeed(simload("spin sibling 1").arg(cgroup.dir()));
    collector.wait_intervals(1);
    let (mut server, mut page) = (TcpStream::connect(ADDRESS).unwrap(), String::new());
    server.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    server.read_to_string(&mut page).unwrap();
    let run = collector.stop();

    let job = run.job();
    SIBLING.check(job, 0.005);
    check::within("smt_contention", job.metrics["smt_contention"].unwrap(), 0.25, 0.01);

    let seconds = |category: &str| -> f64 {
        let series = format!("trident_all_jobs_topdown_seconds_total{{category=\"{category}\"}} ");
        let found = page.lines().find_map(|line| line.strip_prefix(&series));
        found.unwrap_or_else(|| panic!("no {category} in {page}")).parse().unwrap()
    };
    let all = LEVEL_1.map(seconds).iter().sum::<f64>() + seconds("smt_contention");
    check::within("the five categories", all, job.cpu_seconds, 0.01);
    check::within("its category", seconds("smt_contention") / all, 0.25, 0.01);

    let table = Process::run(&mut trident("-- simload spin sibling 1.5")).expect_status(0).stderr;
    let table = table.split_whitespace().collect::<Vec<_>>().join(" ");
    // The share appears in the first interval, and in the summary.
    assert!(table.matches("25% shared core").count() >= 2, "{table}");
    assert!(table.contains("25% went to its other hardware thread"), "{table}");
}
