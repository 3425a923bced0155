//! The benchmarks' cgroups: v2, beneath our own, and removed afterwards.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, process, thread};

use anyhow::{Context, Result};

use super::memory::field;

/// A shell command that moves the shell into the cgroup `$0`.
pub const JOIN_CGROUP: &str = r#"echo $$ >"$0/cgroup.procs""#;

pub struct Cgroups {
    mount: PathBuf,
    parent: PathBuf,
    /// The cgroup that the tools watch.
    pub job: PathBuf,
    /// For tasks that are no part of the job.
    pub outside: PathBuf,
    /// For the collector, so that the kernel accounts for it.
    pub collector: PathBuf,
    /// A folder like the one where Slurm keeps its jobs, and two jobs in it.
    pub scope: PathBuf,
    pub batch_jobs: [PathBuf; 2],
}

impl Cgroups {
    pub fn create() -> Result<Self> {
        const NEEDED: &str = "the benchmarks need cgroup v2 mounted, alone or beside v1";
        let mounts = fs::read_to_string("/proc/self/mounts")?;
        let mount = mounts.lines().find_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
            [_, folder, "cgroup2", ..] => Some(PathBuf::from(folder)),
            _ => None,
        });
        let mount = mount.context(NEEDED)?;
        let memberships = fs::read_to_string("/proc/self/cgroup")?;
        let ours =
            memberships.lines().find_map(|line| line.strip_prefix("0::/")).context(NEEDED)?;

        let parent = mount.join(ours).join(format!("trident-bench-{}", process::id()));
        let [job, outside, collector] =
            ["job", "outside", "collector"].map(|name| parent.join(name));
        let scope = parent.join("slurmstepd.scope");
        let batch_jobs = ["job_900001", "job_900002"].map(|name| scope.join(name));
        let cgroups = Self { mount, parent, job, outside, collector, scope, batch_jobs };
        for folder in cgroups.leaves() {
            fs::create_dir_all(folder)
                .with_context(|| format!("cannot create {}", folder.display()))?;
        }
        Ok(cgroups)
    }

    /// A cgroup's name as perf takes it.
    pub fn below_mount<'a>(&self, folder: &'a Path) -> Result<&'a Path> {
        Ok(folder.strip_prefix(&self.mount)?)
    }

    /// Moves a process to [`Self::collector`], where its CPU time is measured.
    pub fn add_collector(&self, pid: u32) -> Result<()> {
        Ok(fs::write(self.collector.join("cgroup.procs"), pid.to_string())?)
    }

    /// The percent of a core that the collector takes in each round. Calls `each` once a round.
    pub fn collector_shares(
        &self,
        rounds: u32,
        round: Duration,
        mut each: impl FnMut() -> Result<()>,
    ) -> Result<Vec<f64>> {
        let measure = |_| {
            let (start, before) = (Instant::now(), Self::cpu_time(&self.collector)?);
            each()?;
            thread::sleep(round.saturating_sub(start.elapsed()));
            let used = Self::cpu_time(&self.collector)?.saturating_sub(before);
            Ok(100.0 * used.div_duration_f64(start.elapsed()))
        };
        (0..rounds).map(measure).collect()
    }

    pub fn cpu_time(cgroup: &Path) -> Result<Duration> {
        let stat = fs::read_to_string(cgroup.join("cpu.stat"))?;
        Ok(Duration::from_micros(field(&stat, "usage_usec").context("cpu.stat has no usage")?))
    }

    fn leaves(&self) -> [&PathBuf; 5] {
        [&self.job, &self.outside, &self.collector, &self.batch_jobs[0], &self.batch_jobs[1]]
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        for folder in self.leaves().into_iter().chain([&self.scope, &self.parent]) {
            // A workload's partner is not our child, and ends a moment after the workload.
            let removed = fs::remove_dir(folder).or_else(|_| {
                thread::sleep(Duration::from_millis(500));
                fs::remove_dir(folder)
            });
            if let Err(error) = removed {
                eprintln!("warning: cannot remove {}: {error}", folder.display());
            }
        }
    }
}
