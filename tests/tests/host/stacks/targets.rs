//! Which jobs get samples, in which namespaces, and which events can trigger them.

use std::path::Path;
use std::process::Command;

use serde_json::Value;
use trident_tests::{
    CallStacks, Cgroup, Collector, Folder, Process, Run, Workload, check, require_root, skip,
    source, sql, trident, wait_until, workload_path,
};

use super::{SAMPLING, burns_in, recorded, sample, with_ways};
use crate::confined::under;

#[test]
fn each_job_gets_its_own_stacks_in_its_summary_and_bystanders_get_none() {
    require_root!();
    let (folder, top) = (with_ways(), Cgroup::unique());
    let mut bystander = Workload::held("spin 2m");
    bystander.release();
    let (recording, summaries) = (folder.path("run.trident"), folder.path("summaries"));
    let collector = Collector::start(&format!(
        r"{SAMPLING} --jobs -I 100ms --job-pattern {}/run-(?<id>\d+) -o {} --summary-dir {}",
        top.name(),
        recording.display(),
        summaries.display(),
    ));
    for (id, way) in [("1", "callback"), ("2", "recursion")] {
        let cgroup = top.child(&format!("run-{id}"));
        folder.shell(&format!(
            "echo $$ >{}/cgroup.procs; PMI_RANK={id} exec ./ways {way}",
            cgroup.dir()
        ));
        cgroup.remove();
        let mut report = trident(&format!("report --format json --job {id} --summary-dir"));
        report.arg(&summaries);
        wait_until("the job's stacks", || {
            let json = serde_json::from_str::<Value>(&Process::run(&mut report).stdout);
            json.is_ok_and(|json| json["jobs"][0]["profile"]["places"][0]["function"] == "burn")
        });
    }
    collector.stop();
    let stacks = CallStacks::of(&recording);
    for (rank, way) in [(1, "by_callback"), (2, "by_recursion")] {
        let found = stacks.through(&[way]);
        burns_in(&found.filter(|stack| stack.rank == Some(rank)), &["burn"]);
        assert!(found.0.iter().all(|stack| stack.job.ends_with(&rank.to_string())), "{found:?}");
    }
    assert!(stacks.0.iter().all(|stack| stack.comm != "workload" && stack.job != "other"));
}

#[test]
#[ignore = "slow"]
fn a_crowd_of_short_compilers_loses_no_samples() {
    require_root!();
    let file = source("programs/split.c");
    let script = format!("seq 96 | xargs -P24 -I% gcc -O2 -c {} -o %.o", file.display());
    let (stacks, _) = sample(&Folder::new(), &script);
    let whole = stacks.filter(|stack| stack.whole).samples();
    assert!(whole > 0.97 * stacks.samples(), "{}", stacks.filter(|stack| !stack.whole).folded());
}

#[test]
#[ignore = "slow"]
fn past_the_limit_on_stacks_a_sample_keeps_its_function() {
    require_root!();
    let folder = Folder::new();
    let mut command = trident("--stacks --sample-rate 1999 -o run.trident --");
    folder.succeed(command.arg(workload_path()).args(["wander", "2s"]));
    let stacks: u32 = sql::value(&folder.path("run.trident"), "SELECT count(*) FROM stored_paths");
    assert!((90_000..=110_010).contains(&stacks), "{stacks}");
    let others = recorded(&folder).filter(|stack| stack.frames[0] == "[other paths]");
    let kept =
        others.filter(|stack| stack.frames.len() == 2 && stack.module == "workload").samples();
    assert!(kept > 0.9 * others.samples(), "{}", others.folded());
}

#[test]
fn samples_of_another_event_add_up_to_its_count() {
    require_root!();
    let (folder, cgroup) = (Folder::new(), Cgroup::unique());
    let job = Workload::held_in(&cgroup, "--cpu 0 --urgent faults 50000");
    let recording = folder.path("run.trident");
    let words = format!(
        "--stacks --sample-event page-faults --sample-period 250 -o {}",
        recording.display()
    );
    let collector = Collector::watch(&cgroup, &words);
    job.finish();
    collector.stop();
    // The sampling period also counts other tasks' faults, hence the tolerance.
    let sampled =
        recorded(&folder).through(&["_start", "workload::faults::"]).sum(|stack| stack.events);
    check::within("sampled faults", sampled, 50_000.0, 0.1);
}

#[test]
fn a_function_has_the_counts_that_it_made() {
    require_root!();
    let folder = with_ways();
    sample(&folder, &format!("./ways callback; {} faults 100000", workload_path().display()));
    let faults = |comm: &str| {
        let sql = format!(
            "SELECT sum(value) FROM path_counters JOIN call_paths USING (path_id, tid) \
             WHERE path_counters.event = 'page-faults' AND comm = '{comm}'"
        );
        sql::value::<f64>(&folder.path("run.trident"), &sql)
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
        Process::run(&mut trident(&format!("{words} -- true"))).expect_error(2, reason);
    }
    let copy = crate::confined::public_copy();
    let ended =
        Process::run(&mut crate::confined::as_nobody(&copy, "--stacks -- true")).expect_status(1);
    assert!(ended.stderr.contains("--stacks") && ended.stderr.contains("sudo"), "{}", ended.stderr);
}

#[test]
fn a_time_namespace_changes_nothing() {
    require_root!();
    if !Path::new("/proc/self/ns/time").exists() {
        skip!("this kernel has no time namespaces");
    }
    let folder = with_ways();
    for offset in ["--monotonic=100000", "--monotonic=-5"] {
        let inner = trident(&format!("{SAMPLING} --force -o run.trident -- ./ways callback"));
        folder.succeed(&mut under(&["unshare", "--time", "--fork", offset], &inner));
        burns_in(&recorded(&folder), &["_start", "main", "by_callback", "burn"]);
    }
}

#[test]
fn code_outside_the_pid_namespace_is_said_to_be_there() {
    require_root!();
    let (folder, cgroup) = (with_ways(), Cgroup::unique());
    let job = Process::spawn(Command::new("sha1sum").arg("/dev/zero"));
    cgroup.add(job.pid());
    let words = format!("{SAMPLING} --format json -d 1s -o run.trident --cgroup {}", cgroup.dir());
    let unshare = ["unshare", "--pid", "--fork", "--mount-proc"];
    let run = Run::parse(&folder.succeed(&mut under(&unshare, &trident(&words))));
    assert!(run.summary.note("pid_namespace").is_some_and(|text| text.contains("--pid=host")));
    let stacks = recorded(&folder);
    let outside = stacks.through(&["[outside this pid namespace]"]);
    assert!(outside.samples() > 0.0, "{}", stacks.folded());
    assert!(stacks.through(&["[unknown]"]).0.is_empty(), "{}", stacks.folded());
}

#[test]
fn a_pid_namespace_needs_no_proc_of_its_own_and_its_command_gets_none() {
    require_root!();
    let folder = with_ways();
    let script = "pwd; readlink /proc/self/ns/mnt; OMPI_COMM_WORLD_RANK=7 ./ways callback";
    let mut inner = trident(&format!("{SAMPLING} -o run.trident -- sh -ec"));
    let printed = folder.succeed(&mut under(&["unshare", "--pid", "--fork"], inner.arg(script)));
    assert!(printed.starts_with(&folder.shell("pwd; readlink /proc/self/ns/mnt")), "{printed}");
    // The rank is read from `/proc`.
    burns_in(&recorded(&folder).filter(|stack| stack.rank == Some(7)), &["main", "by_callback"]);
}
