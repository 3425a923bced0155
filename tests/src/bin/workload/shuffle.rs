//! Processes that fork, move, fault, sleep and exit in a random order, and log their faults in each
//! cgroup.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{process, thread};

use anyhow::{Context, Result};
use fastrand::Rng;

use crate::child::Child;
use crate::{faults, hops};

const CHILDREN: usize = 8;
const GENERATIONS: u32 = 3;

struct Shuffler<'a> {
    cgroups: &'a [PathBuf],
    log: File,
    cpus: Vec<usize>,
}

pub fn run(seed: u64, log: &Path, cgroups: &[PathBuf]) -> Result<()> {
    let log = File::options().append(true).open(log)?;
    let shuffler = Shuffler { cgroups, log, cpus: trident_tests::allowed_cpus() };
    let mut random = Rng::with_seed(seed);
    let children = (0..CHILDREN).map(|_| shuffler.fork(random.fork(), 0, 1));
    report(children.collect::<Result<_>>()?)
}

impl Shuffler<'_> {
    fn fork(&self, random: Rng, cgroup: usize, generation: u32) -> Result<Child> {
        Child::fork("shuffled", || self.live(random, cgroup, generation))
    }

    fn live(&self, mut random: Rng, mut cgroup: usize, generation: u32) -> Result<()> {
        let (mut children, mut arrived) = (Vec::new(), 0);
        for _ in 0..random.u32(..20) {
            let pages = random.usize(..300);
            match random.u32(..10) {
                0 if generation < GENERATIONS => {
                    children.push(self.fork(random.fork(), cgroup, generation + 1)?);
                }
                1 | 2 => {
                    self.leave(cgroup, arrived)?;
                    cgroup = random.usize(..self.cgroups.len());
                    fs::write(self.cgroups[cgroup].join("cgroup.procs"), "0")?;
                    arrived = own_faults()?;
                }
                3 => thread::spawn(move || faults::take(pages)).join().expect("no panic")?,
                4 => thread::sleep(Duration::from_micros(random.u64(..15_000))),
                5 => hops::pin(self.cpus[random.usize(..self.cpus.len())])?,
                6 => (0..pages).for_each(|_| thread::sleep(Duration::from_micros(1))),
                _ => faults::take(pages)?,
            }
        }
        report(children)?;
        self.leave(cgroup, arrived)
    }

    /// Logs the faults since the process arrived in this cgroup. The few faults during a move may
    /// be charged to either cgroup, and are not logged.
    fn leave(&self, cgroup: usize, arrived: i64) -> Result<()> {
        let line = format!("{} {cgroup} {}\n", process::id(), own_faults()? - arrived);
        Ok((&self.log).write_all(line.as_bytes())?)
    }
}

fn report(children: Vec<Child>) -> Result<()> {
    children.into_iter().try_for_each(|child| child.account().map(|truth| truth.report()))
}

/// The minor faults of all the process's threads, including those that have ended.
fn own_faults() -> Result<i64> {
    let stat = fs::read_to_string("/proc/self/stat")?;
    Ok(stat.split(' ').nth(9).context("it is cut short")?.parse()?)
}
