//! Tests every query of the dashboard: on a real run, or on invented series if it needs hardware
//! counters.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use serde_json::json;
use trident_tests::{Cgroup, Outcome, Workload, require_root, skip, succeed};

use super::Served;
use super::server::{Prometheus, dashboard, filled, programs, shipped};

/// The window of the rates.
const WINDOW: f64 = 300.0;
const USER: &str = "54321";

/// A query's name, the instance to ask, a label that selects one series, and the range of its
/// value.
type Expected<'a> = (&'a str, &'a str, Option<(&'a str, &'a str)>, RangeInclusive<f64>);

/// Prometheus extrapolates a rate by up to one scrape at each end of its few seconds of data.
fn about(value: f64) -> RangeInclusive<f64> {
    value * 0.93 - 1e-6..=value * 1.07 + 1e-6
}

/// Waits until the answers are right, and removes their queries from `left`.
fn expect(server: &Prometheus, left: &mut BTreeMap<String, String>, all: &[Expected]) {
    let (queries, deadline) = (dashboard(), Instant::now() + Duration::from_secs(40));
    for (name, instance, label, range) in all {
        left.remove(*name);
        loop {
            let mut found = server.ask(&filled(&queries[*name], instance, USER));
            found.retain(|(labels, _)| label.is_none_or(|(key, value)| labels[key] == value));
            if matches!(found[..], [(_, value)] if range.contains(&value)) {
                break;
            }
            assert!(Instant::now() < deadline, "{name} of {instance}: {found:?}, not {range:?}");
            thread::sleep(Duration::from_millis(100));
        }
    }
}

#[test]
#[ignore = "slow"]
fn a_real_prometheus_answers_the_dashboard_with_the_workloads_sizes() {
    require_root!();
    let Some(programs) = programs() else { skip!("TRIDENT_PROMETHEUS is not set") };
    let top = Cgroup::unique();
    let owner = top.child(&format!("u{USER}-atlas"));
    let pattern =
        format!(r"--jobs --job-pattern {}/u(?<uid>\d+)-(?<account>\w+)/(?<id>\w+)", top.name());
    let [by_job, by_user, by_account] =
        ["job", "user", "account"].map(|by| Served::start(&format!("{pattern} --listen-by {by}")));
    // This collector's totals hold only our jobs. It keeps running, as the third cgroup never
    // comes.
    let awaited = ["faults", "spin", "never"].map(|name| format!("{}/{name}", owner.path()));
    let own = Served::start(&format!("--wait --cgroup {}", awaited.join(" ")));
    let all = [("job", &by_job), ("user", &by_user), ("account", &by_account), ("own", &own)];
    let server = Prometheus::start(&programs, &all.map(|(name, served)| (name, served.port)));
    let mut left = dashboard();

    let born = Instant::now();
    let cgroups = ["faults", "spin"].map(|name| owner.child(name));
    let held = [(0, "faults 30000"), (1, "spin 700ms")];
    let held = held.map(|(index, work)| Workload::held_in(&cgroups[index], work));
    let idle = Some(("bottleneck", "idle"));
    let name = |name| Some(("name", name));
    expect(
        &server,
        &mut left,
        &[
            ("Running jobs by verdict A", "own", idle, 2.0..=2.0),
            ("Verdicts A", "job", name("spin"), 1.0..=1.0),
            ("Busy CPUs by user A", "user", Some(("user", USER)), 0.0..=0.0),
            ("Busy CPUs by account A", "account", Some(("account", "atlas")), 0.0..=0.0),
        ],
    );

    let [faults, spin] = held.map(Workload::finish);
    cgroups.into_iter().for_each(Cgroup::remove);
    let cpus = server.ask("trident_node_cpus")[0].1;
    assert!(cpus >= trident_tests::allowed_cpus().len() as f64);
    let allocated = 2.0 * cpus * born.elapsed().as_secs_f64();
    let sum = |figure: fn(&Outcome) -> f64| figure(&faults) + figure(&spin);
    let busy = sum(|outcome| outcome.own.cpu_seconds);
    let queued = sum(|outcome| outcome.own.run_queue_seconds) / WINDOW;
    let (user, account) = (Some(("user", USER)), Some(("account", "atlas")));
    let mut expected = vec![
        ("CPUs A", "own", None, about(busy / WINDOW)),
        ("Waiting threads A", "own", None, queued * 0.9 - 1e-4..=queued * 1.1 + 1e-4),
        ("Waiting threads B", "own", None, 0.0..=1e-4),
        ("Busy CPUs by job A", "job", name("spin"), about(spin.own.cpu_seconds / WINDOW)),
        ("Page faults by job A", "job", name("faults"), about(30_000.0 / WINDOW)),
    ];
    for (name, instance, label) in [
        ("Busy CPUs by user A", "job", user),
        ("Busy CPUs by user A", "user", user),
        ("Busy CPUs by account A", "job", account),
        ("Busy CPUs by account A", "account", account),
    ] {
        expected.push((name, instance, label, about(busy / WINDOW)));
    }
    // The jobs were already running at the first scrape, and no rate includes that time.
    let unseen = |label: &str| server.ask(&format!("sum(min_over_time({label}[5m]))"))[0].1;
    let seen = |metric, labels| {
        allocated - unseen(&format!("trident_{metric}_allocated_cpu_seconds_total{{{labels}}}"))
    };
    let loosely = |value: f64| value * 0.8..=value * 1.2;
    let of_jobs = seen("job", r#"instance="job",name=~"faults|spin""#);
    let of_all = seen("all_jobs", r#"instance="own""#);
    expected.extend([
        ("CPUs B", "own", None, loosely(of_all / WINDOW)),
        ("CPU efficiency A", "own", None, loosely(busy / of_all)),
        ("CPU efficiency by user A", "job", user, loosely(busy / of_jobs)),
        ("CPU efficiency by account A", "job", account, loosely(busy / of_jobs)),
        ("Coverage A", "own", None, about(1.0)),
    ]);
    expect(&server, &mut left, &expected);
    let total = server.ask(r#"trident_all_jobs_allocated_cpu_seconds_total{instance="own"}"#);
    assert!(about(allocated).contains(&total[0].1), "{total:?}, not {allocated}");

    let (cpu_seconds, resident) = own.cost();
    let maps = server.ask(r#"trident_collector_map_bytes{instance="own"}"#)[0].1;
    expect(
        &server,
        &mut left,
        &[
            ("Collector's CPU A", "own", None, 1e-9..=(cpu_seconds + 0.1) / WINDOW),
            ("Collector's memory A", "own", None, loosely(resident + maps)),
        ],
    );
    expect_of_written_series(&programs, &mut left);
    assert!(left.is_empty(), "untested: {:?}", left.keys());
}

/// Node `a` does three times the work of node `b`, so a mean of their shares would be wrong.
fn expect_of_written_series(programs: &Path, left: &mut BTreeMap<String, String>) {
    let rates = [
        (r#"all_jobs_topdown_seconds_total{category="retiring","#, [1.5, 0.25]),
        (r#"all_jobs_topdown_seconds_total{category="backend_bound","#, [0.25, 0.5]),
        (r#"all_jobs_topdown_seconds_total{category="smt_contention","#, [0.5, 0.0]),
        (r#"all_jobs_topdown_seconds_total{category="frontend_bound","#, [0.5, 0.25]),
        (r#"all_jobs_topdown_seconds_total{category="bad_speculation","#, [0.25, 0.0]),
        ("all_jobs_instructions_total{", [6e9, 1e9]),
        ("all_jobs_cycles_total{", [3e9, 1e9]),
        ("node_memory_read_bytes_total{", [4e9, 1e9]),
        ("node_memory_write_bytes_total{", [2e9, 1e9]),
        ("node_package_joules_total{", [300.0, 100.0]),
        ("node_dram_joules_total{", [30.0, 10.0]),
    ];
    let series = |name: &str, node: &str, values: String| json!({"series": format!(r#"trident_{name}instance="{node}"}}"#), "values": values});
    let mut input = vec![
        series(r#"job_memory_bytes{name="job_1","#, "a", "4096+0x10".into()),
        series(r#"job_info{name="job_1",user="ann","#, "a", "1+0x10".into()),
        series(r#"job_memory_bytes{name="job_2","#, "a", "8192+0x10".into()),
        series(r#"job_info{name="job_2",user="bob","#, "a", "1+0x10".into()),
    ];
    for (name, [a, b]) in rates {
        let nodes = [("a", a), ("b", b)];
        input.extend(nodes.map(|(node, rate)| series(name, node, format!("0+{}x10", rate * 60.0))));
    }
    let one = |value: f64| json!([{"labels": "{}", "value": value}]);
    let share = |name: &str, value: f64| json!({"labels": format!(r#"{{category="{name}"}}"#), "value": value});
    let shares = json!([
        share("retiring", 0.4375),
        share("backend_bound", 0.1875),
        share("smt_contention", 0.125),
        share("frontend_bound", 0.1875),
        share("bad_speculation", 0.0625),
    ]);
    let memory = r#"{instance="a",name="job_1"}"#;
    let tests = [
        ("Top-Down A", shares),
        ("Instructions per cycle A", one(1.75)),
        ("Memory traffic A", one(5e9)),
        ("Memory traffic B", one(3e9)),
        ("Power A", one(400.0)),
        ("Power B", one(40.0)),
        ("Memory by job A", json!([{"labels": memory, "value": 4096}])),
    ];
    let tests = tests.map(|(name, samples)| {
        let query = filled(&left.remove(name).unwrap(), ".*", "ann");
        // promtool compares to the last bit.
        let query = format!("round(({query}) * 1024) / 1024");
        json!({"expr": query, "eval_time": "10m", "exp_samples": samples})
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    let test = json!({"interval": "1m", "input_series": input, "promql_expr_test": tests});
    let all = json!({"rule_files": [shipped("rules.yml")], "tests": [test]});
    fs::write(&file, all.to_string()).unwrap();
    let mut promtool = Command::new(programs.join("promtool"));
    succeed(promtool.args(["test", "rules"]).arg(file.path()));
}
