//! Which cgroups are jobs, how jobs are identified, and what is charged to them and their parts.

use std::fs;
use std::process::Command;

use trident_tests::json::Job;
use trident_tests::{
    Cgroup, Collector, Folder, Hierarchy, NOBODY, Process, Workload, check, figure, require_root,
    skip, workload_path,
};

use super::{CgroupChain, of_nobody, only};

fn part_faults(job: &Job) -> Vec<(&str, i64)> {
    let mut parts: Vec<_> = job.parts.iter().map(|part| (&*part.name, part.faults())).collect();
    parts.sort_unstable();
    parts
}

#[test]
fn every_schedulers_layout_is_found_whether_it_came_before_the_collector_or_after() {
    require_root!();
    let (uid, hex) = ("0a1b2c3d-0000-4000-8000-00000000000", "0123456789abcdef".repeat(4));
    let slice = uid.replace('-', "_");
    let task = "slurmstepd.scope/job_13/step_0/user/task_0";
    let containerd =
        format!("kubepods.slice/kubepods-pod{slice}3.slice/cri-containerd-{hex}.scope");
    let crio =
        format!("kubepods-besteffort.slice/kubepods-besteffort-pod{slice}4.slice/crio-{hex}.scope");
    let layouts = [
        ("slurm/uid_7/job_11/step_0".to_owned(), "slurm", Some("11".to_owned())),
        ("slurm_node1/uid_7/job_12/step_batch".into(), "slurm", Some("12".into())),
        (format!("system.slice/{task}"), "slurm", Some("13".into())),
        ("node1_slurmstepd.scope/job_14/step_extern".into(), "slurm", Some("14".into())),
        ("slurmstepd.scope/sEKNKTV3WPV500/step_0".into(), "slurm", None),
        ("htcondor/condor_var_lib_condor_execute_slot1_1@node1".into(), "htcondor", None),
        (format!("kubepods/burstable/pod{uid}1/{hex}"), "kubernetes", Some(format!("{uid}1"))),
        (format!("kubepods/pod{uid}2/crio-{hex}"), "kubernetes", Some(format!("{uid}2"))),
        (containerd, "kubernetes", Some(format!("{uid}3"))),
        (crio, "kubernetes", Some(format!("{uid}4"))),
        (format!("docker/{hex}"), "docker", Some(hex.clone())),
        (format!("system.slice/docker-{hex}.scope"), "docker", Some(hex.clone())),
        (format!("machine.slice/libpod-{hex}.scope/container"), "podman", Some(hex.clone())),
        ("pbs_jobs/77.head/task".into(), "site", Some("77".into())),
    ];
    let make = || -> Vec<_> {
        let chain = |(path, ..): &(String, _, _)| {
            let top = Cgroup::unique();
            (CgroupChain::new(&top, path), top)
        };
        layouts.iter().map(chain).collect()
    };
    let earlier = make();
    let collector = Collector::start(r"--jobs --job-pattern pbs_jobs/(?<id>\d+)\.head");
    let later = make();
    let chains: Vec<_> = earlier.iter().chain(&later).collect();
    let work = |(pages, (chain, _)): (i32, &&(CgroupChain, Cgroup))| {
        Workload::held_in(chain.leaf(), &format!("faults {}", 10 * pages)).finish()
    };
    let outcomes: Vec<_> = (1..).zip(&chains).map(work).collect();
    let run = collector.stop();

    for (((_, top), outcome), (path, scheduler, id)) in
        chains.iter().zip(outcomes).zip(layouts.iter().cycle())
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
    let job = CgroupChain::new(&top, "slurmstepd.scope/s5K1KKYAYG5D00");
    let batch = CgroupChain::new(job.leaf(), "step_batch/user/task_0");
    let step = CgroupChain::new(job.leaf(), "step_0");
    let (mut command, _folder) = of_nobody("faults 3000");
    command.envs([
        ("SLURM_JOB_ID", "4242"),
        ("SLURM_JOB_USER", "somebody-else"),
        ("SLURM_JOB_ACCOUNT", "physics"),
        ("SLURM_CPUS_ON_NODE", "1"),
        ("SLURM_MEM_PER_CPU", "100"),
    ]);
    let script = Workload::hold_in(batch.leaf(), &mut command);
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
    let chains = [&top, &twin].map(|top| CgroupChain::new(top, "slurm/uid_7/job_5/step_0"));
    let in_both = Workload::held_in(chains[0].leaf(), "faults 500");
    chains[1].leaf().add(in_both.pid());
    let faults = in_both.finish().faults()
        + Workload::held_in(chains[1].leaf(), "faults 70").finish().faults();
    drop(chains);
    let run = collector.stop();
    let job = only(&run, &top);
    assert_eq!((job.uid, part_faults(job)), (Some(7), vec![("step_0", faults)]));
}

#[test]
fn an_oom_kill_is_counted_though_the_cgroup_goes_with_it() {
    require_root!();
    let Some(memory) = Hierarchy::v1("memory") else {
        skip!("this host has no v1 memory controller")
    };
    let top = memory.cgroup();
    let collector = Collector::start("--jobs -I 1m");
    let job = CgroupChain::new(&top, "slurm/uid_0/job_3");
    fs::write(format!("{}/memory.limit_in_bytes", job.leaf().dir()), "20M").unwrap();
    fs::write(format!("{}/memory.swappiness", job.leaf().dir()), "0").unwrap();
    let script = r#"echo 0 >"$0/cgroup.procs"; exec dd if=/dev/zero of=/dev/null bs=200M count=1"#;
    let killed = Process::run(Command::new("sh").args(["-c", script, job.leaf().dir()]));
    assert!(!killed.status.success());
    drop(job);
    assert_eq!(only(&collector.stop(), &top).metrics["oom_kills"], Some(1.0));
}

#[test]
fn a_process_that_matches_a_pattern_is_a_part_with_its_descendants() {
    require_root!();
    let top = Cgroup::unique();
    let collector = Collector::start("--jobs --exact --part-pattern payload.*");
    let job = CgroupChain::new(&top, "slurmstepd.scope/job_8");
    let folder = Folder::new();
    let payload = folder.path("payload-a");
    std::os::unix::fs::symlink(workload_path(), &payload).unwrap();
    let tree = Workload::hold_in(job.leaf(), Command::new(payload).args(["--hold", "tree", "20"]));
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
    let (job, service) =
        (CgroupChain::new(&top, "slurmstepd.scope/job_9"), CgroupChain::new(&top, "a.service"));
    Workload::held_in(job.leaf(), "faults 100000").finish();
    let outside = Workload::held_in(service.leaf(), "tree 20").finish();
    let (run, node) = (collector.stop(), node.stop());

    for truth in &outside.reported {
        assert_eq!(run.summary.job("other").task(truth.id).faults(), truth.faults);
    }
    // The node's total is larger, as its collector also counted the other one's start and end.
    let all: i64 = run.summary.jobs.iter().map(|job| job.faults()).sum();
    figure!("the jobs took {all} faults, and the node {}", node.job().faults());
    assert!((100_000 + outside.faults()..=node.job().faults()).contains(&all));
}

#[test]
fn a_cgroup_that_is_waited_for_is_counted_from_its_birth_and_its_removal_ends_the_run() {
    require_root!();
    let top = Cgroup::unique();
    let collector = Collector::start(&format!("--cgroup {}/later --wait", top.name()));
    Workload::held_in(&top.child("another"), "faults 50").finish();
    let chain = CgroupChain::new(&top, "later/below");
    let outcome = Workload::held_in(chain.leaf(), "faults 700").finish();
    drop(chain);
    let run = collector.finish();
    assert_eq!(run.job().name, "later");
    check::matches_kernel(run.job(), &outcome);
}
