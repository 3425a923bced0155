//! `--jobs` and `--wait`: jobs that come and go. Cgroups are named here as the schedulers name them.

mod found;
mod htcondor;
mod load;
mod slurm;

use std::process::Command;

use trident_tests::json::Job;
use trident_tests::{Cgroup, Folder, Run, workload_path};

use crate::confined;

/// The nested cgroups along a path, outermost first. They are removed innermost first.
struct CgroupChain(Vec<Cgroup>);

impl CgroupChain {
    fn new(top: &Cgroup, path: &str) -> Self {
        let mut all: Vec<Cgroup> = Vec::new();
        for name in path.split('/') {
            all.push(all.last().unwrap_or(top).child(name));
        }
        Self(all)
    }

    fn leaf(&self) -> &Cgroup {
        self.0.last().unwrap()
    }
}

impl Drop for CgroupChain {
    fn drop(&mut self) {
        while self.0.pop().is_some() {}
    }
}

/// The run's jobs below `top`. Whatever else runs on this host may have jobs too.
fn below<'a>(run: &'a Run, top: &Cgroup) -> Vec<&'a Job> {
    let top = format!("{}/", top.path());
    let is_below = |job: &&Job| job.cgroup.as_ref().is_some_and(|path| path.starts_with(&top));
    run.summary.jobs.iter().filter(is_below).collect()
}

#[track_caller]
fn only<'a>(run: &'a Run, top: &Cgroup) -> &'a Job {
    let [job] = below(run, top)[..] else { panic!("not one job: {:?}", below(run, top)) };
    job
}

/// A held workload that runs as `nobody`, from a copy, as that user may be unable to reach the
/// build folder.
fn of_nobody(words: &str) -> (Command, Folder) {
    let folder = Folder::new();
    folder.install(&workload_path(), "workload");
    let mut inner = Command::new(folder.path("workload"));
    inner.arg("--hold").args(words.split(' '));
    let ids = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"];
    (confined::under(&ids, &inner), folder)
}
