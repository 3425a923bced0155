//! Debian's Slurm, under the cgroup version that the guest was booted with.

use std::fs;
use std::path::PathBuf;
use std::sync::Once;

use serde_json::json;
use trident_tests::json::Job;
use trident_tests::{Hierarchy, check, figure, perf_events, wait_until};

use crate::node::{self, NEIGHBOUR, OWNER, as_root, as_user, home};

fn start() {
    static STARTED: Once = Once::new();
    node::install_without_sys_admin();
    STARTED.call_once(|| {
        as_root("systemctl start munge slurmctld slurmd");
        wait_until("an idle node", || as_root("sinfo --noheader --format %t || true") == "idle");
        figure!("{}", as_root("sinfo --version"));
    });
}

/// A job that has begun, and runs its script once it is released.
struct Held {
    id: String,
    user: &'static str,
}

impl Held {
    fn submit(user: &'static str, options: &str, script: &str) -> Self {
        let wait = "mkfifo gate-$SLURM_JOB_ID; echo held; cat gate-$SLURM_JOB_ID";
        fs::write(home(user).join("job"), format!("#!/bin/sh -e\n{wait}\n{script}\n")).unwrap();
        let said = as_user(user, &format!("sbatch --parsable {options} job")).expect_status(0);
        let job = Self { id: said.stdout.trim().into(), user };
        job.output();
        job
    }

    fn release(&self) {
        fs::write(home(self.user).join(format!("gate-{}", self.id)), "").unwrap();
    }

    fn output(&self) -> String {
        node::written(&home(self.user).join(format!("slurm-{}.out", self.id)))
    }

    /// The file that the epilog writes.
    fn summary_file(&self) -> PathBuf {
        home(self.user).join(format!("trident-{}.node.txt", self.id))
    }

    fn cgroup(&self) -> PathBuf {
        let top = if Hierarchy::v2().is_some() { "system.slice" } else { "cpuacct/" };
        as_root(&format!("find /sys/fs/cgroup/{top} -name job_{}", self.id)).into()
    }
}

fn part<'a>(job: &'a Job, name: &str) -> &'a Job {
    let found = job.parts.iter().find(|part| part.name == name);
    found.unwrap_or_else(|| panic!("no {name} in {:?}", job.parts))
}

#[test]
#[ignore = "needs a batch node"]
fn overlapping_jobs_each_leave_their_owner_alone_a_true_summary() {
    start();
    let first = Held::submit(
        OWNER,
        "--account physics --cpus-per-task 2 --mem 300",
        "srun workload faults 100000; srun workload faults 20000",
    );
    let second = Held::submit(
        NEIGHBOUR,
        "--account chemistry --ntasks 2 --mem-per-cpu 100",
        "srun workload faults 70000",
    );
    let kernel = [&first, &second].map(|job| node::last_cpu_time(job.cgroup()));
    first.release();
    second.release();
    let kernel = kernel.map(|follower| follower.join().unwrap());

    let jobs = [
        node::private_summary(&first.id, OWNER, NEIGHBOUR),
        node::private_summary(&second.id, NEIGHBOUR, OWNER),
    ];
    let asked = [
        ("physics", 300, &["step_0", "step_1", "step_batch"][..]),
        ("chemistry", 200, &["step_0", "step_batch"]),
    ];
    for (job, (account, mebibytes, steps)) in jobs.iter().zip(asked) {
        assert_eq!(job.scheduler.as_deref(), Some("slurm"));
        assert_eq!(job.account.as_deref(), Some(account));
        assert_eq!(job.requests, json!({"cpus": 2.0, "memory_bytes": mebibytes << 20}));
        let mut names: Vec<_> = job.parts.iter().map(|part| &*part.name).collect();
        names.retain(|name| name.starts_with("step_"));
        names.sort_unstable();
        assert_eq!(names, steps);
        assert_eq!(job.parts.iter().map(|part| part.faults()).sum::<i64>(), job.faults());
        for part in &job.parts {
            figure!("{}: {} s, {} faults", part.name, part.cpu_seconds, part.faults());
        }
    }
    node::pages_and_programs("one task", part(&jobs[0], "step_0").faults(), 100_000, 8);
    node::pages_and_programs("two tasks", part(&jobs[1], "step_0").faults(), 140_000, 12);
    node::pages_and_programs("a second step", part(&jobs[0], "step_1").faults(), 20_000, 8);

    for (held, other) in [(&first, NEIGHBOUR), (&second, OWNER)] {
        let file = held.summary_file();
        let text = node::written(&file);
        assert!(text.contains(&format!("job_{}", held.id)) && text.contains("step_0"), "{text}");
        as_user(other, &format!("cat {}", file.display())).expect_status(1);
    }
    for (job, kernel) in jobs.iter().zip(kernel) {
        // Under v1 slurmstepd is in the job's freezer cgroup, but not in its cpuacct one.
        let steps = job.parts.iter().filter(|part| part.name.starts_with("step_"));
        let of_steps = steps.map(|step| step.cpu_seconds).sum();
        let counted = if Hierarchy::v2().is_some() { job.cpu_seconds } else { of_steps };
        check::within("CPU seconds", counted, kernel, 0.02);
    }
}

#[test]
#[ignore = "needs a batch node"]
fn the_service_holds_no_counter_while_a_job_has_asked_for_them() {
    start();
    let counters = || perf_events(node::property("MainPID").parse().unwrap());
    let before = counters();
    assert!(before > 0);
    let job = Held::submit(OWNER, "--mem 100 --constraint counters", "true");
    assert_eq!(counters(), 0);
    job.release();
    node::written(&job.summary_file());
    assert_eq!(counters(), before);
}
