//! An exact number of migrations.

use anyhow::{Context, Result};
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
