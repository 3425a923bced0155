//! Debian's `HTCondor`, with one slot.

use std::fs;

use serde_json::json;
use trident_tests::{check, figure, wait_until};

use crate::node::{self, NEIGHBOUR, OWNER, as_root, as_user, home};

/// The job tells the test that it has begun, and waits to be released.
const SCRIPT: &str = "#!/bin/sh -e
mkfifo $1/gate-$2; cat /proc/self/cgroup >$1/cgroup-$2; cat $1/gate-$2
/usr/local/bin/workload faults $3
/usr/share/trident-bpf/htcondor/summary
";

/// Submits a job for each number in `pages`, and returns the cluster's id.
fn submit(user: &str, account: &str, pages: &str) -> String {
    let folder = home(user);
    fs::write(folder.join("job"), SCRIPT).unwrap();
    let description = format!(
        "executable = job
         arguments = {} $(Cluster).$(Process) $(Pages)
         error = error-$(Cluster).$(Process)
         should_transfer_files = yes
         accounting_group = {account}
         request_memory = 512
         queue Pages in {pages}\n",
        folder.display()
    );
    fs::write(folder.join("description"), description).unwrap();
    let said = as_user(user, "condor_submit -terse description").expect_status(0).stdout;
    said.split('.').next().unwrap().to_owned()
}

/// Releases a job once it has started. Returns its cgroup, and that cgroup's CPU time.
fn run(user: &str, id: &str) -> (String, f64) {
    let membership = node::written(&home(user).join(format!("cgroup-{id}")));
    let cgroup = membership.trim().strip_prefix("0::").expect("cgroup v2").to_owned();
    // The rest of the job may be shorter than an interval.
    let report = format!("trident-bpf report --job {id}");
    wait_until("a first summary", || !as_user(user, &report).stdout.is_empty());
    let kernel = node::last_cpu_time(format!("/sys/fs/cgroup{cgroup}").into());
    fs::write(home(user).join(format!("gate-{id}")), "").unwrap();
    (cgroup, kernel.join().unwrap())
}

#[test]
#[ignore = "needs a batch node"]
fn successive_jobs_in_one_slot_stay_apart_and_each_bring_back_their_summary() {
    node::install_without_sys_admin();
    figure!("{}", as_root("condor_version | head -1"));
    as_root("systemctl start condor");
    wait_until("the queue", || fs::exists("/var/spool/condor/.schedd_address").unwrap());

    let first = submit(OWNER, "physics", "100000, 140000");
    let mut jobs = Vec::new();
    for (process, pages) in [100_000, 140_000].into_iter().enumerate() {
        let id = format!("{first}.{process}");
        jobs.push((run(OWNER, &id), id, [OWNER, NEIGHBOUR], "physics", pages));
    }
    let id = format!("{}.0", submit(NEIGHBOUR, "chemistry", "120000"));
    jobs.push((run(NEIGHBOUR, &id), id, [NEIGHBOUR, OWNER], "chemistry", 120_000));

    let slot = &jobs[0].0.0;
    for ((cgroup, kernel), id, [user, other], account, pages) in &jobs {
        assert_eq!(cgroup, slot);
        let job = node::private_summary(id, user, other);
        assert_eq!(job.scheduler.as_deref(), Some("htcondor"));
        assert_eq!(job.account.as_deref(), Some(*account));
        assert_eq!(job.requests, json!({"cpus": 1.0, "memory_bytes": 512 << 20}));
        node::pages_and_programs(id, job.faults(), *pages, 14);
        check::within("CPU seconds", job.cpu_seconds, *kernel, 0.02);
        let error = node::written(&home(user).join(format!("error-{id}")));
        assert!(error.contains(&format!("condor_{id}")), "{error}");
    }
}
