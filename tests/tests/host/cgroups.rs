//! `--cgroup`: finding the job, and following tasks in and out of it.

use std::thread;
use std::time::Duration;

use trident_tests::{
    Cgroup, Collector, Hierarchy, Process, Workload, check, figure, require_root, scenario, skip,
    trident,
};

#[test]
fn a_cgroup_is_found_by_its_name_its_path_or_its_folder() {
    require_root!();
    let parent = Cgroup::unique();
    let cgroup = parent.child(&format!("{}.scope", parent.name()));
    let completed = format!("{}/", cgroup.dir());
    let job = Workload::held_in(&cgroup, "faults 1000");
    let collectors = [cgroup.name(), cgroup.path(), cgroup.dir(), &completed]
        .map(|target| Collector::start(&format!("--cgroup {target}")));
    let outcome = job.finish();
    for run in collectors.map(Collector::stop) {
        assert_eq!(run.job().name, cgroup.name());
        assert_eq!(run.job().cgroup.as_deref(), Some(cgroup.path()));
        assert_eq!(run.job().faults(), outcome.faults());
    }
}

#[test]
fn a_name_that_is_not_found_is_an_error_that_lists_similar_ones() {
    require_root!();
    let cgroup = Cgroup::unique();
    let mistyped = cgroup.name().replacen('-', "_", 1);
    let error = Process::run(trident("--cgroup").arg(&mistyped)).expect_status(1).stderr;
    assert!(error.contains(&mistyped) && error.contains(cgroup.name()), "{error}");
}

#[test]
fn a_name_found_twice_is_an_error_that_lists_both() {
    require_root!();
    let parents = [Cgroup::unique(), Cgroup::unique()];
    let name = format!("twin-of-{}", parents[0].name());
    let twins = parents.each_ref().map(|parent| parent.child(&name));
    let error = Process::run(trident("--cgroup").arg(&name)).expect_status(1).stderr;
    assert!(twins.iter().all(|twin| error.contains(twin.path())), "{error}");
}

#[test]
fn one_path_in_both_cgroup_versions_is_one_job() {
    require_root!();
    let (Some(v1), Some(v2)) = (Hierarchy::v1("cpuacct"), Hierarchy::v2()) else {
        skip!("the cgroup layout is not hybrid")
    };
    let in_v2 = v2.cgroup();
    let in_v1 = v1.named(in_v2.name());
    if in_v1.path() != in_v2.path() {
        skip!("the test's own cgroup has a different path in each version");
    }
    let job = Workload::held_in(&in_v2, "faults 1000");
    in_v1.add(job.pid());
    let collector = Collector::start(&format!("--cgroup {}", in_v2.name()));
    let outcome = job.finish();
    check::matches_kernel(collector.stop().job(), &outcome);
}

#[test]
fn nested_targets_are_refused() {
    require_root!();
    let outer = Cgroup::unique();
    let inner = outer.child("inner");
    let mut command = trident(&format!("--cgroup {} --cgroup {}", outer.dir(), inner.dir()));
    let error = Process::run(&mut command).expect_status(2).stderr;
    assert!(error.contains("inner") && error.contains(outer.name()), "{error}");
}

#[test]
fn jobs_that_share_a_cpu_each_get_their_own_and_an_idle_one_gets_zero() {
    require_root!();
    let cpu = trident_tests::allowed_cpus()[0];
    let [trees, pairs, idle] = [(); 3].map(|()| Cgroup::unique());
    let existing = pairs.child("step");
    let mut tree = Workload::held_in(&trees, &format!("--cpu {cpu} tree 200"));
    let pair = Workload::held_in(&existing, &format!("--cpu {cpu} alternate 5000"));
    let others = format!("--cgroup {} --cgroup {}", pairs.dir(), idle.dir());
    let collector = Collector::watch(&trees, &others);
    tree.release();
    let (pair, tree) = (pair.finish(), tree.finish());
    let run = collector.stop();

    check::matches_kernel(run.summary.job(trees.name()), &tree);
    check::matches_kernel(run.summary.job(pairs.name()), &pair);
    assert_eq!(run.summary.job(idle.name()).faults(), 0);
    check::adds_up(&run);
}

#[test]
fn a_later_sub_cgroup_counts_and_removal_ends_the_run() {
    require_root!();
    scenario::later_sub_cgroup_then_removal(&Hierarchy::usual());
}

#[test]
fn a_later_sub_cgroup_counts_and_removal_ends_the_run_on_v1() {
    require_root!();
    let Some(hierarchy) = Hierarchy::v1("cpuacct") else { skip!("cgroup v1 is not mounted") };
    scenario::later_sub_cgroup_then_removal(&hierarchy);
}

#[test]
fn the_run_goes_on_until_the_last_of_its_cgroups_is_removed() {
    require_root!();
    let (first, second) = (Cgroup::unique(), Cgroup::unique());
    let names = [first.name().to_owned(), second.name().to_owned()];
    let collector = Collector::watch(&first, &format!("-I 100ms --cgroup {}", second.dir()));
    let early = Workload::held_in(&first, "faults 1000").finish();
    first.remove();
    collector.wait_intervals(3);
    let late = Workload::held_in(&second, "faults 2000").finish();
    second.remove();
    let summary = collector.finish().summary;
    assert_eq!(names.map(|name| summary.job(&name).faults()), [early.faults(), late.faults()]);
}

#[test]
fn a_thread_that_moves_itself_is_charged_exactly_from_the_move() {
    require_root!();
    scenario::self_moves(&Hierarchy::usual());
}

#[test]
fn a_thread_that_moves_itself_on_v1_is_charged_exactly_from_the_move() {
    require_root!();
    let Some(hierarchy) = Hierarchy::v1("cpuacct") else { skip!("cgroup v1 is not mounted") };
    scenario::self_moves(&hierarchy);
}

#[test]
fn a_running_task_that_another_moves_is_charged_to_within_10_ms_of_each_move() {
    require_root!();
    let [outside, first, second] = [(); 3].map(|()| Cgroup::unique());
    let mut spinner = Workload::held_in(&outside, "--urgent spin 2m");
    // With no interval ending meanwhile, only the moves themselves can prompt a reading.
    let collector = Collector::watch(&first, &format!("-I 1m --cgroup {}", second.dir()));
    spinner.release();
    for (cgroup, stay) in [(&outside, 100), (&first, 200), (&second, 300), (&outside, 100)] {
        cgroup.add(spinner.pid());
        thread::sleep(Duration::from_millis(stay));
    }
    let summary = collector.stop().summary;
    for cgroup in [&first, &second] {
        let error = summary.job(cgroup.name()).cpu_seconds - cgroup.cpu_seconds();
        figure!("{:+.3} ms in {:.3} s, over two moves", error * 1e3, cgroup.cpu_seconds());
        assert!(error.abs() <= 0.020);
    }
}
