//! A thread that moves itself between cgroups.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::faults;

/// Every cgroup but the first gets exactly its `pages` in each round. The first also gets the
/// faults that load this code, and those of the exit.
pub fn run(cgroups: &[PathBuf], pages: &[usize], rounds: u32) -> Result<()> {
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
