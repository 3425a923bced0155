//! `--pid` and `--all`.

use std::process::Command;

use trident_tests::{
    Collector, Process, Run, Workload, check, require_root, succeed, trident, workload,
    workload_path,
};

use crate::confined;

fn watch(held: &Workload) -> Collector {
    Collector::start(&format!("--exact --pid {}", held.pid()))
}

#[test]
fn a_process_and_its_later_children_count_and_its_end_ends_the_run() {
    require_root!();
    let tree = Workload::held("tree 200");
    let (pid, collector) = (tree.pid(), watch(&tree));
    let mut sibling = Workload::held("churn 2m");
    sibling.release();
    let outcome = tree.finish();
    let run = collector.finish();
    assert_eq!(run.job().name, format!("pid-{pid}"));
    check::matches_kernel(run.job(), &outcome);
    check::adds_up(&run);
}

#[test]
fn descendants_that_were_there_before_count() {
    require_root!();
    let shell = ["sh", "-c", r#""$@"; exit"#, "sh"];
    let child = confined::under(&shell, &workload("rename grandchild"));
    let family = Workload::hold(&mut confined::under(&shell, &child));
    let collector = watch(&family);
    family.finish();
    let run = collector.finish();
    assert_eq!(run.job().tasks.len(), 3);
    assert!(run.job().task_named("grandchild").cpu_seconds > 0.0);
}

#[test]
fn an_orphan_still_counts() {
    require_root!();
    let ancestor = Workload::held("orphan 3000");
    let collector = watch(&ancestor);
    ancestor.finish();
    check::about_pages(collector.finish().job().task_named("orphan").faults(), 3000);
}

#[test]
fn a_pid_that_does_not_exist_is_an_error_that_names_it() {
    require_root!();
    // The kernel's limit, which no pid reaches.
    Process::run(&mut trident("--pid 4194304")).expect_error(1, "4194304");
}

#[test]
fn all_counts_every_process_as_one_job_and_leaves_out_idle_time() {
    require_root!();
    let tree = Workload::held("tree 50");
    let collector = Collector::start("--all --exact");
    let (run, outcome) = collector.stop_after(tree);
    assert_eq!(run.job().name, "all");
    for truth in outcome.processes() {
        assert_eq!(run.job().task(truth.id).faults(), truth.faults, "{truth:?}");
    }
    assert!(!run.job().tasks.iter().any(|task| task.comm.starts_with("swapper/")));
    check::adds_up(&run);
}

fn in_pid_namespace(inner: &Command) -> Command {
    confined::under(&["unshare", "--pid", "--kill-child", "--mount-proc"], inner)
}

#[test]
fn in_a_pid_namespace_a_commands_pids_are_shown_as_the_collector_sees_them() {
    require_root!();
    let mut command = trident("--format json --exact --");
    command.arg(workload_path()).args(["tree", "5"]);
    let ended = Process::run(&mut in_pid_namespace(&command)).expect_status(0);
    let run = Run::parse(&ended.stderr);
    assert_eq!(ended.stdout.lines().count(), 5);
    for line in ended.stdout.lines() {
        let truth: trident_tests::Truth = serde_json::from_str(line).unwrap();
        let task = run.job().task_named(&truth.comm);
        assert_eq!((task.pid, task.faults()), (Some(truth.id), truth.faults));
    }
}

#[test]
fn in_a_pid_namespace_pid_means_the_namespaces_own() {
    require_root!();
    let script = r#""$WORK" sleeps 1000000 & exec "$@" --pid $!"#;
    let mut command =
        confined::under(&["sh", "-c", script, "sh"], &trident("--format json -d 500ms"));
    command.env("WORK", workload_path());
    let run = Run::parse(&succeed(&mut in_pid_namespace(&command)));
    // The shell is the namespace's first process, and its child the second.
    assert_eq!(run.job().tasks.len(), 1);
    assert!(run.job().task(2).cpu_seconds > 0.0);
}

#[test]
fn a_pid_that_is_reused_is_two_tasks_and_the_total_only_grows() {
    require_root!();
    // The file is the pid namespace's own.
    let script = r#"for pages in 3000 1000; do
        echo 499 >/proc/sys/kernel/ns_last_pid || exit 9; "$WORK" faults $pages; sleep 0.1; done"#;
    let mut command = trident("--format json -I 50ms -- sh -c");
    command.arg(script).env("WORK", workload_path());
    let run = Run::of(&mut in_pid_namespace(&command));
    let reused = run.job().tasks.iter().filter(|task| task.pid == Some(500));
    let mut faults: Vec<_> = reused.map(|task| task.faults()).collect();
    faults.sort_unstable();
    assert_eq!(faults.len(), 2);
    check::about_pages(faults[0], 1000);
    check::about_pages(faults[1], 3000);
    assert!(run.intervals.iter().all(|interval| interval.only_job().cpu_seconds >= 0.0));
    check::adds_up(&run);
}
