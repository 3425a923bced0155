//! A Slurm job's request on this node is found whichever of its processes exist. Each process has
//! the variables that Slurm's manual gives it.

use std::fs;

use serde_json::{Value, json};
use trident_tests::json::Job;
use trident_tests::{
    Cgroup, Collector, Hierarchy, Workload, require_root, skip, wait_until, workload,
};

use super::{CgroupChain, only};

const JOB: &str = "SLURM_JOB_ID=7 SLURM_JOB_ACCOUNT=physics SLURMD_NODENAME=n10 \
                   SLURM_JOB_NODELIST=n[01-04,10] SLURM_JOB_CPUS_PER_NODE=128(x4),64";
const SCRIPT: &str = "SLURM_JOB_NAME=whole SLURM_CPUS_ON_NODE=64 SLURM_MEM_PER_CPU=100";
const STEP: &str = "SLURM_JOB_NAME=piece SLURM_STEP_ID=0 SLURM_NODEID=0 SLURM_CPUS_ON_NODE=2 \
                    SLURM_MEM_PER_NODE=50";
const PROLOG: &str = "SLURM_SCRIPT_CONTEXT=prolog_slurmd";
/// The variables of a heterogeneous job's second component, in a step that spans both.
const COMPONENTS: &str = "SLURM_JOB_ID=6 SLURMD_NODENAME=b2 SLURM_JOB_CPUS_PER_NODE=4 \
    SLURM_JOB_ID_HET_GROUP_0=6 SLURM_JOB_NODELIST_HET_GROUP_0=a SLURM_JOB_CPUS_PER_NODE_HET_GROUP_0=4 \
    SLURM_JOB_ID_HET_GROUP_1=7 SLURM_JOB_NODELIST_HET_GROUP_1=b[1-2] \
    SLURM_JOB_CPUS_PER_NODE_HET_GROUP_1=8,12 SLURM_JOB_ACCOUNT_HET_GROUP_1=physics";

/// A process in a step of its own. It ends before its cgroup is removed.
struct Member {
    process: Workload,
    _step: CgroupChain,
}

impl Member {
    fn start(job: &CgroupChain, step: &str, variables: &[&str]) -> Self {
        let words = variables.iter().flat_map(|text| text.split_whitespace());
        let held =
            Workload::hold(workload("spin 1m").envs(words.filter_map(|w| w.split_once('='))));
        let step = CgroupChain::new(job.leaf(), step);
        step.leaf().add(held.pid());
        Self { process: held, _step: step }
    }
}

/// The name of a job's cgroup, the step and variables of each member, and its request.
type Case<'a> = (&'a str, &'a [(&'a str, &'a [&'a str])], Value);

fn requests(cpus: Option<u32>, mebibytes: Option<u64>) -> Value {
    json!({"cpus": cpus.map(f64::from), "memory_bytes": mebibytes.map(|all| all << 20)})
}

/// Waits until an interval has a job below `top` for which `is_ready` holds.
#[track_caller]
fn wait_for(collector: &Collector, top: &Cgroup, is_ready: impl Fn(&Value) -> bool) {
    let top = format!("{}/", top.path());
    wait_until("the job to be known", || {
        let output = collector.process().stdout();
        let lines = output.lines().rev().filter(|line| line.contains(&top));
        let lines = lines.filter_map(|line| line.parse::<Value>().ok());
        let matches = |job: &Value| job["cgroup"].as_str().is_some_and(|at| at.starts_with(&top));
        let mut jobs = lines.filter_map(|line| line["jobs"].as_array().cloned()).flatten();
        jobs.find(matches).is_some_and(|job| is_ready(&job))
    });
}

fn has_account(job: &Value) -> bool {
    job["account"] == "physics"
}

#[test]
fn the_request_is_the_jobs_on_this_node_and_never_a_steps() {
    require_root!();
    let alike = "SLURM_JOB_CPUS_PER_NODE=128(x5)";
    let (script, step) = (("step_batch", &[JOB, SCRIPT][..]), ("step_0", &[JOB, STEP][..]));
    // The members of each job, the oldest first.
    let cases: [Case; 10] = [
        ("job_7", &[script], requests(Some(64), Some(6400))),
        ("job_7", &[step, script], requests(Some(64), Some(6400))),
        ("job_7", &[("step_extern", &["SLURM_JOB_ID=7"]), script], requests(Some(64), Some(6400))),
        ("job_7", &[step], requests(Some(64), None)),
        ("job_7", &[("step_0", &[JOB, STEP, alike])], requests(Some(128), None)),
        ("job_7", &[("step_0", &[JOB, STEP, "SLURM_JOB_NODELIST=n10"])], requests(None, None)),
        ("job_7", &[("step_extern", &[JOB, PROLOG])], requests(Some(64), None)),
        // This job was submitted from within a step of another job.
        ("job_7", &[("step_batch", &[JOB, STEP, SCRIPT])], requests(Some(64), None)),
        ("job_7", &[("step_0", &[STEP, COMPONENTS])], requests(Some(12), None)),
        ("s5K1KKYAYG5D00", &[("step_0", &[STEP, COMPONENTS])], requests(Some(12), None)),
    ];
    let make = |(name, members, _): &Case| {
        let top = Cgroup::unique();
        let job = CgroupChain::new(&top, &format!("slurmstepd.scope/{name}"));
        let start = |(step, variables): &(&str, &[&str])| Member::start(&job, step, variables);
        (members.iter().map(start).collect::<Vec<_>>(), job, top)
    };
    let jobs = cases.each_ref().map(make);
    let collector = Collector::start("--jobs -I 100ms");
    for (.., top) in &jobs {
        wait_for(&collector, top, has_account);
    }
    let run = collector.stop();
    for ((.., top), (_, members, expected)) in jobs.iter().zip(&cases) {
        let Job { id, requests, .. } = only(&run, top);
        assert_eq!((id.as_deref(), requests), (Some("7"), expected), "{members:?}");
    }
}

#[test]
fn the_script_is_read_though_a_prolog_was_there_first() {
    require_root!();
    let top = Cgroup::unique();
    let collector = Collector::start("--jobs -I 100ms");
    let job = CgroupChain::new(&top, "slurmstepd.scope/job_7");
    let _prolog = Member::start(&job, "step_extern", &[JOB, PROLOG]);
    wait_for(&collector, &top, has_account);
    let mut script = Member::start(&job, "step_batch", &[JOB, SCRIPT]);
    script.process.release();
    wait_for(&collector, &top, |job| job["title"] == "whole");
    assert_eq!(only(&collector.stop(), &top).requests, requests(Some(64), Some(6400)));
}

#[test]
fn the_job_cgroups_own_limits_tell_what_no_process_does() {
    require_root!();
    let [Some(memory), Some(cpuset)] = ["memory", "cpuset"].map(Hierarchy::v1) else {
        skip!("this host has no v1 memory and cpuset controllers")
    };
    let tops = [memory.cgroup(), cpuset.cgroup()];
    let [limited, confined] = tops.each_ref().map(|top| CgroupChain::new(top, "slurm/uid_0/job_7"));
    let set = |at: &Cgroup, file, value: &str| {
        fs::write(format!("{}/{file}", at.dir()), value).unwrap();
    };
    // These are the limits of `--mem=300`, with `AllowedRAMSpace=150` if the kernel still keeps
    // v1's soft limit.
    set(limited.leaf(), "memory.soft_limit_in_bytes", "300M");
    let soft = fs::read_to_string(format!("{}/memory.soft_limit_in_bytes", limited.leaf().dir()));
    let is_kept = soft.unwrap().trim() == (300 << 20).to_string();
    set(limited.leaf(), "memory.limit_in_bytes", if is_kept { "450M" } else { "300M" });
    let cpu = trident_tests::allowed_cpus()[0].to_string();
    [&tops[1]].into_iter().chain(&confined.0).for_each(|at| set(at, "cpuset.cpus", &cpu));
    let _step = Member::start(&limited, "step_0", &[JOB, STEP]);

    let collector = Collector::start("--jobs -I 100ms");
    wait_for(&collector, &tops[0], has_account);
    wait_for(&collector, &tops[1], |job| !job["requests"]["cpus"].is_null());
    let run = collector.stop();
    assert_eq!(only(&run, &tops[0]).requests, requests(Some(64), Some(300)));
    assert_eq!(only(&run, &tops[1]).requests, requests(Some(1), None));
}
