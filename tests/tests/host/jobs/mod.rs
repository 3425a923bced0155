//! `--jobs` and `--wait`: jobs that come and go. Cgroups are named here as the schedulers name them.

mod found;
mod htcondor;
mod load;
mod slurm;

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use trident_tests::{Cgroup, Process, Run, json::Job, workload_path};

use crate::confined;

/// The nested cgroups along a path, outermost first. They are removed innermost first.
struct Nest(Vec<Cgroup>);

impl Nest {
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

impl Drop for Nest {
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
