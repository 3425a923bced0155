//! A found job and its parts, in every output and in the recording.

use serde_json::{Value, json};
use trident_tests::{
    Cgroup, Collector, Folder, Workload, check, require_root, sql, succeed, trident,
};

#[test]
fn a_recording_gives_back_who_a_job_was_and_its_parts() {
    require_root!();
    let (folder, top) = (Folder::new(), Cgroup::unique());
    let (path, scope) = (folder.path("a.trident"), top.child("slurmstepd.scope"));
    let collector = Collector::spawn(trident("--jobs -I 50ms --format json -o").arg(&path));
    collector.wait_intervals(2);
    let id = (700_000_000 + std::process::id()).to_string();
    let job = scope.child(&format!("job_{id}"));
    let mut used = Vec::new();
    for (name, words) in [("step_0", "tree 20"), ("step_1", "tree 60")] {
        let step = job.child(name);
        Workload::held_in(&step, words).finish();
        used.push(step.cpu_seconds());
        step.remove();
    }
    job.remove();
    collector.wait_intervals(3);
    let run = collector.stop();
    let live = run.summary.job(&format!("job_{id}"));

    let read = |command: &str, last: &[&str]| {
        let mut command = trident(command);
        succeed(command.args(["--job", &id]).arg(&path).args(last))
    };
    let stored: Value = serde_json::from_str(&read("report --format json", &[])).unwrap();
    let [job] = &stored["jobs"].as_array().unwrap()[..] else { panic!("not one job: {stored}") };
    assert_eq!([&job["scheduler"], &job["id"]], [&json!("slurm"), &json!(id)]);
    assert_eq!(job["seconds"].as_f64(), live.seconds);
    assert!(live.seconds < Some(run.summary.seconds - 0.1));
    assert_eq!(live.parts.len(), 2);
    for (at, (part, used)) in live.parts.iter().zip(used).enumerate() {
        check::within("a step's CPU seconds", part.cpu_seconds, used, 0.05);
        assert_eq!(job["parts"][at]["counters"]["page-faults"], part.faults());
    }
    for view in ["job_counters", "part_counters"] {
        let sql = format!(
            "SELECT sum(value) FROM {view} WHERE event = 'page-faults' AND job = 'job_{id}'"
        );
        assert_eq!(sql::value::<i64>(&path, &sql), live.faults(), "{view}");
        assert!(read("query --format csv", &[&sql]).ends_with(&format!("\n{}\n", live.faults())));
    }
    let sql = "SELECT sum(seconds) AS lived FROM job_metrics WHERE metric = 'cpu_seconds'";
    let row: Value = serde_json::from_str(&read("query --format json", &[sql])).unwrap();
    check::within("seconds", row["lived"].as_f64().unwrap(), live.seconds.unwrap(), 1e-6);
    let table = read("report", &[]);
    assert!(table.contains(&format!("slurm {id}")) && table.contains("  step_1 "), "{table}");
    assert!(read("report --format csv", &[]).contains(",total:part:step_0:cpu_seconds,"));
}
