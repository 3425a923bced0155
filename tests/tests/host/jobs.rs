//! `--jobs` and `--wait`: jobs that come and go. Cgroups are named here as the schedulers name them.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use rustix::process::Signal;
use trident_tests::{
    Cgroup, Collector, Hierarchy, Outcome, Process, Run, Workload, check, figure, json::Job,
    require_root, skip, workload, workload_path,
};

use crate::confined::{self, NOBODY};

/// The cgroups of a path, the outermost first. They are removed from the innermost.
pub struct Nest(Vec<Cgroup>);

impl Nest {
    pub fn new(top: &Cgroup, path: &str) -> Self {
        let mut all: Vec<Cgroup> = Vec::new();
        for name in path.split('/') {
            all.push(all.last().unwrap_or(top).child(name));
        }
        Self(all)
    }

    pub fn leaf(&self) -> &Cgroup {
        self.0.last().unwrap()
    }
}

impl Drop for Nest {
    fn drop(&mut self) {
        while self.0.pop().is_some() {}
    }
}

/// Whatever else runs on this host may have jobs too.
pub fn below<'a>(run: &'a Run, top: &Cgroup) -> Vec<&'a Job> {
    let top = format!("{}/", top.path());
    let is_below = |job: &&Job| job.cgroup.as_ref().is_some_and(|path| path.starts_with(&top));
    run.summary.jobs.iter().filter(is_below).collect()
}

#[track_caller]
fn only<'a>(run: &'a Run, top: &Cgroup) -> &'a Job {
    let [job] = below(run, top)[..] else { panic!("not one job: {:?}", below(run, top)) };
    job
}

fn part_faults(job: &Job) -> Vec<(&str, i64)> {
    let mut parts: Vec<_> = job.parts.iter().map(|part| (&*part.name, part.faults())).collect();
    parts.sort_unstable();
    parts
}

/// A workload of `nobody`, who may not be able to reach the binary where it was built.
fn of_nobody(words: &str) -> (Command, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
    let copy = folder.path().join("workload");
    Process::run(Command::new("install").arg(workload_path()).arg(&copy)).expect_status(0);
    let mut inner = Command::new(copy);
    inner.arg("--hold").args(words.split(' '));
    let ids = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"];
    (confined::under(&ids, &inner), folder)
}

fn brief_jobs(scope: &Cgroup, words: &str) -> Outcome {
    Workload::hold(workload("jobs").arg(scope.dir()).args(words.split(' '))).finish()
}

#[track_caller]
fn each_is_exact(run: &Run, top: &Cgroup, outcome: &Outcome) {
    let jobs = below(run, top);
    assert_eq!(jobs.len(), outcome.reported.len());
    for (job, truth) in jobs.iter().zip(&outcome.reported) {
        assert_eq!(job.id, Some(truth.id.to_string()));
        assert_eq!(job.faults(), truth.faults, "{job:?}");
        assert_eq!(job.count("context-switches"), truth.switches, "{job:?}");
        assert!((job.cpu_seconds - truth.cpu_seconds).abs() <= 0.02 * truth.cpu_seconds, "{job:?}");
        assert!(job.start.is_some() && job.end.is_some(), "{job:?}");
    }
}

#[test]
fn two_hundred_jobs_of_a_few_milliseconds_are_each_counted_exactly() {
    require_root!();
    let Some(v2) = Hierarchy::v2() else { skip!("jobs are born in cgroups of v2") };
    let top = v2.cgroup();
    let scope = top.child("slurmstepd.scope");
    let collector = Collector::start("--jobs");
    let outcome = brief_jobs(&scope, "--count 200 --moved");
    let run = collector.stop();
    each_is_exact(&run, &top, &outcome);
    let longest = below(&run, &top).iter().filter_map(|job| job.seconds).fold(0.0, f64::max);
    figure!("200 jobs are exact; the longest lived {longest:.3} s");
}

#[test]
fn jobs_that_are_gone_before_the_collector_has_seen_their_names_are_exact() {
    require_root!();
    let Some(v2) = Hierarchy::v2() else { skip!("jobs are born in cgroups of v2") };
    let top = v2.cgroup();
    let scope = top.child("slurmstepd.scope");
    let collector = Collector::start("--jobs");
    collector.process().signal(Signal::STOP);
    let outcome = brief_jobs(&scope, "--count 50");
    collector.process().signal(Signal::CONT);
    each_is_exact(&collector.stop(), &top, &outcome);
}

#[test]
fn every_schedulers_layout_is_found_whether_it_came_before_the_collector_or_after() {
    require_root!();
    let (uid, hex) = ("0a1b2c3d-0000-4000-8000-00000000000", "0123456789abcdef".repeat(4));
    let slice = uid.replace('-', "_");
    let layouts = [
        ("slurm/uid_7/job_11/step_0".to_owned(), "slurm", Some("11".to_owned())),
        ("slurm_node1/uid_7/job_12/step_batch".into(), "slurm", Some("12".into())),
        (
            "system.slice/slurmstepd.scope/job_13/step_0/user/task_0".into(),
            "slurm",
            Some("13".into()),
        ),
        ("node1_slurmstepd.scope/job_14/step_extern".into(), "slurm", Some("14".into())),
        ("slurmstepd.scope/sEKNKTV3WPV500/step_0".into(), "slurm", None),
        ("htcondor/condor_var_lib_condor_execute_slot1_1@node1".into(), "htcondor", None),
        (format!("kubepods/burstable/pod{uid}1/{hex}"), "kubernetes", Some(format!("{uid}1"))),
        (format!("kubepods/pod{uid}2/crio-{hex}"), "kubernetes", Some(format!("{uid}2"))),
        (
            format!("kubepods.slice/kubepods-pod{slice}3.slice/cri-containerd-{hex}.scope"),
            "kubernetes",
            Some(format!("{uid}3")),
        ),
        (
            format!(
                "kubepods-besteffort.slice/kubepods-besteffort-pod{slice}4.slice/crio-{hex}.scope"
            ),
            "kubernetes",
            Some(format!("{uid}4")),
        ),
        (format!("docker/{hex}"), "docker", Some(hex.clone())),
        (format!("system.slice/docker-{hex}.scope"), "docker", Some(hex.clone())),
        (format!("machine.slice/libpod-{hex}.scope/container"), "podman", Some(hex.clone())),
        ("pbs_jobs/77.head/task".into(), "site", Some("77".into())),
    ];
    let make = || -> Vec<_> {
        let nest = |(path, ..): &(String, _, _)| {
            let top = Cgroup::unique();
            (Nest::new(&top, path), top)
        };
        layouts.iter().map(nest).collect()
    };
    let earlier = make();
    let collector = Collector::start(r"--jobs --job-pattern pbs_jobs/(?<id>\d+)\.head");
    let later = make();
    let nests: Vec<_> = earlier.iter().chain(&later).collect();
    let work = |(pages, (nest, _)): (i32, &&(Nest, Cgroup))| {
        Workload::held_in(nest.leaf(), &format!("faults {}", 10 * pages)).finish()
    };
    let outcomes: Vec<_> = (1..).zip(&nests).map(work).collect();
    let run = collector.stop();

    for (((_, top), outcome), (path, scheduler, id)) in
        nests.iter().zip(outcomes).zip(layouts.iter().cycle())
    {
        let job = only(&run, top);
        assert_eq!((job.scheduler.as_deref(), &job.id), (Some(*scheduler), id), "{path}");
        assert_eq!(job.faults(), outcome.faults(), "{path}");
    }
}

#[test]
fn a_slurm_job_has_its_owner_account_and_requests_and_its_steps_add_up() {
    require_root!();
    let top = Cgroup::unique();
    let collector = Collector::start("--jobs -I 100ms");
    let job = Nest::new(&top, "slurmstepd.scope/s5K1KKYAYG5D00");
    let (batch, step) =
        (Nest::new(job.leaf(), "step_batch/user/task_0"), Nest::new(job.leaf(), "step_0"));
    let (mut command, _folder) = of_nobody("faults 3000");
    command.envs([
        ("SLURM_JOB_ID", "4242"),
        ("SLURM_JOB_USER", "somebody-else"),
        ("SLURM_JOB_ACCOUNT", "physics"),
        ("SLURM_CPUS_ON_NODE", "1"),
        ("SLURM_MEM_PER_CPU", "100"),
    ]);
    let script = Workload::hold(&mut command);
    batch.leaf().add(script.pid());
    let first = Workload::held_in(step.leaf(), "faults 1000").finish();
    drop(step);
    collector.wait_intervals(8);
    let second = script.finish();
    let kernels_seconds = job.leaf().cpu_seconds();
    drop((batch, job));
    let run = collector.stop();

    let job = only(&run, &top);
    let who = [&job.id, &job.user, &job.account].map(Option::as_deref);
    assert_eq!((who, job.uid), ([Some("4242"), Some("nobody"), Some("physics")], Some(NOBODY)));
    assert_eq!(job.requests, serde_json::json!({"cpus": 1.0, "memory_bytes": 100 << 20}));
    assert_eq!(part_faults(job), [("step_0", first.faults()), ("step_batch", second.faults())]);
    assert_eq!(job.faults(), first.faults() + second.faults());
    check::within("CPU seconds", job.cpu_seconds, kernels_seconds, 0.02);
}

#[test]
fn a_job_in_several_hierarchies_of_v1_is_one_job() {
    require_root!();
    let [Some(freezer), Some(cpuacct)] = ["freezer", "cpuacct"].map(Hierarchy::v1) else {
        skip!("this host has no cgroup v1")
    };
    let top = freezer.cgroup();
    let twin = cpuacct.named(top.name());
    if top.path() != twin.path() {
        skip!("this test runs under different paths in the two hierarchies");
    }
    let collector = Collector::start("--jobs");
    let nests = [&top, &twin].map(|top| Nest::new(top, "slurm/uid_7/job_5/step_0"));
    let in_both = Workload::held_in(nests[0].leaf(), "faults 500");
    nests[1].leaf().add(in_both.pid());
    let faults = in_both.finish().faults()
        + Workload::held_in(nests[1].leaf(), "faults 70").finish().faults();
    drop(nests);
    let run = collector.stop();
    let job = only(&run, &top);
    assert_eq!((job.uid, part_faults(job)), (Some(7), vec![("step_0", faults)]));
}

#[test]
fn successive_jobs_of_one_htcondor_slot_stay_apart_and_an_ad_cannot_name_the_owner() {
    require_root!();
    let top = Cgroup::unique();
    let base = top.child("htcondor");
    // So long that only the arrival of the next job can end the last.
    let collector = Collector::start("--jobs -I 1m");
    let run_in = |slot: &Cgroup, cluster: u32| {
        let (mut command, folder) = of_nobody(&format!("faults {cluster}"));
        let ad = format!("ClusterId = {cluster}\nProcId = 3\nOwner = \"root\"\nRequestCpus = 2\n");
        fs::write(folder.path().join(".job.ad"), ad).unwrap();
        let job = Workload::hold(command.env("_CONDOR_JOB_AD", folder.path().join(".job.ad")));
        slot.add(job.pid());
        std::thread::sleep(std::time::Duration::from_millis(700));
        (format!("{cluster}.3"), job.finish().faults())
    };
    let slot = || base.child("condor_var_lib_condor_execute_slot1_1@node1");
    let first = run_in(&slot(), 100);
    let kept = slot();
    let expected = [first, run_in(&kept, 200), run_in(&kept, 300)];
    let run = collector.stop();

    let jobs = below(&run, &top);
    let found: Vec<_> = jobs.iter().map(|job| (job.id.clone().unwrap(), job.faults())).collect();
    assert_eq!(found, expected);
    assert!(jobs.iter().all(|job| job.uid == Some(NOBODY) && job.requests["cpus"] == 2.0));
}

#[test]
fn jobs_that_pass_through_a_slot_while_the_collector_is_held_up_stay_apart() {
    require_root!();
    let top = Cgroup::unique();
    let slot = Nest::new(&top, "htcondor/condor_execute_slot1_1@node1");
    let collector = Collector::start("--jobs --exact -I 100ms");
    let first = Workload::held_in(slot.leaf(), "tree 3");
    collector.wait_intervals(2);
    collector.process().signal(Signal::STOP);
    let mut faults = vec![first.finish().faults()];
    faults.extend(
        ["tree 5", "tree 7"].map(|work| Workload::held_in(slot.leaf(), work).finish().faults()),
    );
    std::thread::sleep(std::time::Duration::from_millis(150));
    collector.process().signal(Signal::CONT);
    let run = collector.stop();
    assert_eq!(below(&run, &top).iter().map(|job| job.faults()).collect::<Vec<_>>(), faults);
}

#[test]
fn a_job_that_makes_cgroups_without_end_does_not_crowd_out_the_next() {
    require_root!();
    let top = Cgroup::unique();
    let scope = top.child("slurmstepd.scope");
    let collector = Collector::start("--jobs --max-cgroups 64 -I 50ms");
    let greedy = scope.child("job_1");
    let make = |step: u32| {
        collector.wait_intervals(usize::from(step.is_multiple_of(8)) * 2);
        greedy.child(&format!("step_{step}"))
    };
    let _steps: Vec<_> = (0..72).map(make).collect();
    collector.wait_intervals(3);
    let next = Workload::held_in(&scope.child("job_2"), "faults 100").finish();
    assert_eq!(below(&collector.stop(), &top)[1].faults(), next.faults());
}

#[test]
fn an_oom_kill_is_counted_though_the_cgroup_goes_with_it() {
    require_root!();
    let Some(memory) = Hierarchy::v1("memory") else {
        skip!("this host has no v1 memory controller")
    };
    let top = memory.cgroup();
    let collector = Collector::start("--jobs -I 1m");
    let job = Nest::new(&top, "slurm/uid_0/job_3");
    fs::write(format!("{}/memory.limit_in_bytes", job.leaf().dir()), "20M").unwrap();
    fs::write(format!("{}/memory.swappiness", job.leaf().dir()), "0").unwrap();
    let script = r#"echo 0 >"$0/cgroup.procs"; exec dd if=/dev/zero of=/dev/null bs=200M count=1"#;
    let killed = Process::run(Command::new("sh").args(["-c", script, job.leaf().dir()]));
    assert!(!killed.status.success());
    drop(job);
    assert_eq!(only(&collector.stop(), &top).metrics["oom_kills"], Some(1.0));
}

#[test]
fn an_ad_that_is_a_pipe_or_roots_secret_tells_nothing_and_stalls_nothing() {
    require_root!();
    let top = Cgroup::unique();
    let base = top.child("htcondor");
    let collector = Collector::start("--jobs -I 100ms");
    let slots = ["pipe", "secret"].map(|kind| {
        let (mut command, folder) = of_nobody("faults 100");
        let ad = folder.path().join(kind);
        if kind == "pipe" {
            Process::run(Command::new("mkfifo").arg(&ad)).expect_status(0);
        } else {
            fs::write(&ad, "ClusterId = 1\nProcId = 0\n").unwrap();
            fs::set_permissions(&ad, fs::Permissions::from_mode(0o600)).unwrap();
        }
        let slot = base.child(&format!("condor_execute_slot1_{}@node1", kind.len()));
        let job = Workload::hold(command.env("_CONDOR_JOB_AD", ad));
        slot.add(job.pid());
        (job, slot, folder)
    });
    collector.wait_intervals(6);
    let faults = slots.map(|(job, _slot, _folder)| (None, job.finish().faults()));
    let run = collector.stop();
    let found: Vec<_> =
        below(&run, &top).iter().map(|job| (job.id.clone(), job.faults())).collect();
    assert_eq!(found, faults);
}

#[test]
fn a_process_that_matches_a_pattern_is_a_part_with_its_descendants() {
    require_root!();
    let top = Cgroup::unique();
    let collector = Collector::start("--jobs --exact --part-pattern payload.*");
    let job = Nest::new(&top, "slurmstepd.scope/job_8");
    let folder = tempfile::tempdir().unwrap();
    let payload = folder.path().join("payload-a");
    std::os::unix::fs::symlink(workload_path(), &payload).unwrap();
    let tree = Workload::hold(Command::new(payload).args(["--hold", "tree", "20"]));
    job.leaf().add(tree.pid());
    let name = format!("payload-a[{}]", tree.pid());
    let (payload, pilot) = (tree.finish(), Workload::held_in(job.leaf(), "faults 500").finish());
    let run = collector.stop();
    assert_eq!(
        part_faults(only(&run, &top)),
        [("[rest]", pilot.faults()), (&name, payload.faults())]
    );
}

#[test]
fn what_is_in_no_job_is_the_job_other_and_the_jobs_add_up_to_the_node() {
    require_root!();
    let top = Cgroup::unique();
    let (node, collector) =
        (Collector::start("--all --per job"), Collector::start("--jobs --exact"));
    let (job, service) = (Nest::new(&top, "slurmstepd.scope/job_9"), Nest::new(&top, "a.service"));
    Workload::held_in(job.leaf(), "faults 100000").finish();
    let outside = Workload::held_in(service.leaf(), "tree 20").finish();
    let (run, node) = (collector.stop(), node.stop());

    for truth in &outside.reported {
        assert_eq!(run.summary.job("other").task(truth.id).faults(), truth.faults);
    }
    // The outer collector also saw this one start and end.
    let all: i64 = run.summary.jobs.iter().map(|job| job.faults()).sum();
    figure!("the jobs took {all} faults, and the node {}", node.job().faults());
    assert!((100_000 + outside.faults()..=node.job().faults()).contains(&all));
}

#[test]
fn a_fork_storm_that_fills_the_maps_loses_nothing_and_is_marked() {
    require_root!();
    let Some(v2) = Hierarchy::v2() else { skip!("jobs are born in cgroups of v2") };
    let top = v2.cgroup();
    let scope = top.child("slurmstepd.scope");
    let collector = Collector::start("--jobs --exact --max-tasks 64 --max-cgroups 16 -I 100ms");
    let storm = scope.child("job_1");
    let forks = Workload::held_in(&storm, "tree 500");
    // Stopped, it can make room in neither map.
    collector.process().signal(Signal::STOP);
    let forks = forks.finish();
    let crowded_out = brief_jobs(&scope, "--first 100 --count 30");
    let late = scope.child("job_2");
    collector.process().signal(Signal::CONT);
    collector.wait_intervals(5);
    let after = Workload::held_in(&late, "faults 100").finish();
    let run = collector.stop();

    let job = |id: &str| *below(&run, &top).iter().find(|job| job.name == id).expect(id);
    let stormed = job("job_1");
    assert!(stormed.task_named("[overflow]").faults() > 0);
    assert!(stormed.faults() == forks.faults() || !stormed.estimates.is_empty());
    check::within("CPU seconds", stormed.cpu_seconds, storm.cpu_seconds(), 0.02);
    assert!(below(&run, &top).len() < crowded_out.reported.len());
    assert_eq!(job("job_2").faults(), after.faults(), "found once there was room again");
    assert!(run.summary.note("overflow").is_some_and(|text| text.contains("--max-tasks")));
    assert!(run.summary.note("cgroup_overflow").is_some_and(|text| text.contains("--max-cgroups")));
}

#[test]
fn among_many_jobs_a_quiet_one_is_read_less_often_and_still_whole() {
    require_root!();
    let Some(v2) = Hierarchy::v2() else { skip!("jobs are born in cgroups of v2") };
    let top = v2.cgroup();
    let scope = top.child("slurmstepd.scope");
    let collector = Collector::start("--jobs --per job -I 100ms");
    let mut crowd = Process::spawn(Command::new(workload_path()).args([
        "crowd",
        scope.dir(),
        "--count=80",
        "--threads=2",
    ]));
    crowd.wait_for("its jobs", || crowd.stdout().contains('\n'));
    collector.wait_intervals(15);
    let stat = fs::read_to_string(format!("{}/job_80/cpu.stat", scope.dir())).unwrap();
    let run = collector.stop();
    crowd.close_stdin();
    crowd.wait().expect_status(0);

    assert!(run.intervals[run.intervals.len() - 3].jobs.len() < 40);
    let microseconds: f64 = stat.split_whitespace().nth(1).unwrap().parse().unwrap();
    let last = below(&run, &top)[79];
    assert!(last.cpu_seconds >= 0.98e-6 * microseconds && last.seconds >= Some(1.0), "{last:?}");
}

#[test]
fn a_cgroup_that_is_waited_for_is_counted_from_its_birth_and_its_removal_ends_the_run() {
    require_root!();
    let top = Cgroup::unique();
    let collector = Collector::start(&format!("--cgroup {}/later --wait", top.name()));
    Workload::held_in(&top.child("another"), "faults 50").finish();
    let nest = Nest::new(&top, "later/below");
    let outcome = Workload::held_in(nest.leaf(), "faults 700").finish();
    drop(nest);
    let run = collector.finish();
    assert_eq!(run.job().name, "later");
    check::matches_kernel(run.job(), &outcome);
}
