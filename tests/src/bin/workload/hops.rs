//! A thread that moves itself between CPUs or cgroups, an exact number of times.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use rustix::thread::{CpuSet, sched_setaffinity};

use crate::faults;

pub fn pin(cpu: usize) -> Result<()> {
    let mut set = CpuSet::new();
    set.set(cpu);
    sched_setaffinity(None, &set).with_context(|| format!("cannot run on CPU {cpu}"))
}

pub fn run(cpus: &[usize], rounds: u32, pages: usize) -> Result<()> {
    for _ in 0..rounds {
        for &cpu in cpus {
            pin(cpu)?;
            faults::take(pages)?;
        }
    }
    Ok(())
}

/// Moves the thread between cgroups.
///
/// Every cgroup but the first gets exactly its `pages` in each round. The first also gets the
/// faults that load this code, and those of the exit.
pub fn between_cgroups(cgroups: &[PathBuf], pages: &[usize], rounds: u32) -> Result<()> {
    ensure!(cgroups.len() == pages.len(), "give --pages one number for each cgroup");
    let open = |cgroup: &PathBuf| {
        let path = cgroup.join("cgroup.procs");
        File::options().write(true).open(&path).with_context(|| path.display().to_string())
    };
    let procs_files = cgroups.iter().map(open).collect::<Result<Vec<_>>>()?;
    let enter = |mut procs: &File| procs.write_all(b"0");
    for _ in 0..rounds {
        for (procs, &pages) in procs_files.iter().zip(pages) {
            enter(procs)?;
            faults::take(pages)?;
        }
    }
    Ok(enter(&procs_files[0])?)
}
