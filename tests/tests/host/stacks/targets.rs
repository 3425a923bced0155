//! Which jobs get samples, and which events can trigger them.

use std::process::Command;

use serde_json::Value;
use trident_tests::{
    CallPaths, Cgroup, Collector, Process, Workload, check, require_root, trident, wait_until,
    workload_path,
};

use super::{Bench, SAMPLING, burns_in};

#[test]
fn each_job_gets_its_own_paths_in_its_summary_and_bystanders_get_none() {
    require_root!();
    let (bench, top) = (Bench::with_ways(), Cgroup::unique());
    let _bystander = Process::spawn(&mut trident_tests::workload("spin 20s"));
    let (recording, summaries) = (bench.path("run.trident"), bench.path("summaries"));
    let collector = Collector::start(&format!(
        r"{SAMPLING} --jobs -I 100ms --job-pattern {}/run-(?<id>\d+) -o {} --summary-dir {}",
        top.name(),
        recording.display(),
        summaries.display(),
    ));
    for (id, way) in [("1", "callback"), ("2", "recursion")] {
        let cgroup = top.child(&format!("run-{id}"));
        bench.shell(&format!(
            "echo $$ >{}/cgroup.procs; PMI_RANK={id} exec ./ways {way}",
            cgroup.dir()
        ));
        cgroup.remove();
        let mut report = trident(&format!("report --format json --job {id} --summary-dir"));
        report.arg(&summaries);
        wait_until("the job's paths", || {
            let json = serde_json::from_str::<Value>(&Process::run(&mut report).stdout);
            json.is_ok_and(|json| json["jobs"][0]["profile"]["places"][0]["function"] == "burn")
        });
    }
    collector.stop();
    let paths = CallPaths::of(&recording);
    for (rank, way) in [(1, "by_callback"), (2, "by_recursion")] {
        let own = paths.through(&[way]);
        burns_in(&own.filter(|path| path.rank == Some(rank)), &["burn"]);
        assert!(own.0.iter().all(|path| path.job.ends_with(&rank.to_string())), "{own:?}");
    }
    assert!(paths.0.iter().all(|path| path.comm != "workload" && path.job != "other"));
}

#[test]
fn a_crowd_of_short_compilers_loses_no_samples() {
    require_root!();
    let file = super::source("programs/split.c");
    let script = format!("seq 96 | xargs -P24 -I% gcc -O2 -c {} -o %.o", file.display());
    let (paths, _) = Bench::new().sample(&script);
    let whole = paths.filter(|path| path.whole).samples();
    assert!(whole > 0.97 * paths.samples(), "{}", paths.filter(|path| !path.whole).folded());
}

#[test]
fn past_the_limit_on_paths_a_sample_keeps_its_function() {
    require_root!();
    let bench = Bench::new();
    let mut command = trident("--stacks --sample-rate 1999 -o run.trident --");
    bench.run(command.arg(workload_path()).args(["wander", "2s"]));
    let database = rusqlite::Connection::open(bench.path("run.trident")).unwrap();
    let paths: u32 =
        database.query_row("SELECT count(*) FROM stored_paths", [], |row| row.get(0)).unwrap();
    assert!((90_000..=110_010).contains(&paths), "{paths}");
    let others = bench.paths().filter(|path| path.frames[0] == "[other paths]");
    let kept = others.filter(|path| path.frames.len() == 2 && path.module == "workload").samples();
    assert!(kept > 0.9 * others.samples(), "{}", others.folded());
}

#[test]
fn samples_of_another_event_add_up_to_its_count() {
    require_root!();
    let (bench, cgroup) = (Bench::new(), Cgroup::unique());
    let job = Workload::held_in(&cgroup, "--cpu 0 --urgent faults 50000");
    let recording = bench.path("run.trident");
    let words = format!(
        "--stacks --sample-event page-faults --sample-period 250 -o {}",
        recording.display()
    );
    let collector = Collector::watch(&cgroup, &words);
    job.finish();
    collector.stop();
    // The sampling period also counts other tasks' faults, hence the tolerance.
    let sampled = bench.paths().through(&["_start", "workload::faults::"]).sum(|path| path.events);
    check::within("sampled faults", sampled, 50_000.0, 0.1);
}

#[test]
fn a_function_has_the_counts_that_it_made() {
    require_root!();
    let bench = Bench::with_ways();
    bench.sample(&format!("./ways callback; {} faults 100000", workload_path().display()));
    let faults = |comm: &str| {
        let sql = format!(
            "SELECT sum(value) FROM path_counters JOIN call_paths USING (path_id, tid) \
             WHERE path_counters.event = 'page-faults' AND comm = '{comm}'"
        );
        let database = rusqlite::Connection::open(bench.path("run.trident")).unwrap();
        database.query_row(&sql, [], |row| row.get::<_, f64>(0)).unwrap()
    };
    // A sample gets no counts from before its thread's last switch.
    assert!((50_000.0..101_000.0).contains(&faults("workload")), "{}", faults("workload"));
    assert!(faults("ways") < 300.0, "{}", faults("ways"));
}

#[test]
fn what_cannot_be_sampled_is_refused_with_the_reason() {
    require_root!();
    for (words, reason) in [
        ("--sample-rate 10", "--stacks"),
        ("--stacks --sample-period 1000", "--sample-event"),
        ("--stacks --sample-rate 0", "1..=10000"),
        ("--stacks --sample-event page-faults,cpu-clock", "takes one event"),
        ("--stacks --sample-event context-switches", "samples waits already"),
        ("--stacks --sample-event cpu-clock --sample-period 5", "at least 100000"),
    ] {
        let ended = Process::run(&mut trident(&format!("{words} -- true"))).expect_status(2);
        assert!(ended.stderr.contains(reason), "{words}: {}", ended.stderr);
    }
    let copy = crate::confined::public_copy();
    let mut command = Command::new(copy.path().join("trident-bpf"));
    command.args(["--stacks", "--", "true"]);
    let ids = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"];
    let ended = Process::run(&mut crate::confined::under(&ids, &command)).expect_status(1);
    assert!(ended.stderr.contains("--stacks") && ended.stderr.contains("sudo"), "{}", ended.stderr);
}
