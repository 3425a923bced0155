//! CPUs, sockets and SMT.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, ensure};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

const CPUS: &str = "devices/system/cpu";
/// Well above any kernel's `NR_CPUS`.
const MAX_CPUS: u32 = 1 << 16;

pub fn online_cpus(sysfs: &Path) -> anyhow::Result<Vec<u32>> {
    read_cpu_list(&sysfs.join(CPUS).join("online"))
}

/// Every CPU that can ever come online.
pub fn possible_cpus(sysfs: &Path) -> anyhow::Result<Vec<u32>> {
    read_cpu_list(&sysfs.join(CPUS).join("possible"))
}

/// Keeps this thread, and the threads that it starts, off `nohz_full` CPUs if it may use any other.
/// The scheduler would put them there like any task, and each wake-up is an interrupt.
pub fn avoid_tickless_cpus() {
    let tickless =
        read_cpu_list(&Path::new("/sys").join(CPUS).join("nohz_full")).unwrap_or_default();
    let Ok(mut allowed) = sched_getaffinity(None) else { return };
    let before = allowed.count();
    for cpu in tickless.into_iter().map(|cpu| cpu as usize).filter(|cpu| *cpu < CpuSet::MAX_CPU) {
        allowed.unset(cpu);
    }
    if (1..before).contains(&allowed.count()) {
        // A failure costs only some noise on those CPUs.
        let _ = sched_setaffinity(None, &allowed);
    }
}

pub(super) fn read_cpu_list(path: &Path) -> anyhow::Result<Vec<u32>> {
    let read = || parse_cpu_list(&fs::read_to_string(path)?);
    read().with_context(|| format!("cannot read the list of CPUs in {}", path.display()))
}

/// Parses a list such as `0-3,8`.
pub fn parse_cpu_list(text: &str) -> anyhow::Result<Vec<u32>> {
    let mut cpus = BTreeSet::new();
    for range in text.split(',').map(str::trim).filter(|range| !range.is_empty()) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last): (u32, u32) = (first.parse()?, last.parse()?);
        ensure!(first <= last && last < MAX_CPUS, "{range:?} is not a range of CPUs");
        cpus.extend(first..=last);
    }
    Ok(cpus.into_iter().collect())
}

/// The CPUs that were online when the topology was read.
#[derive(Clone, Debug)]
pub struct Topology {
    /// The socket of each CPU. Arm's package ids are arbitrary, so sockets are numbered by rank.
    pub sockets: BTreeMap<u32, u32>,
    pub smt: bool,
}

impl Topology {
    pub fn read(sysfs: &Path) -> anyhow::Result<Self> {
        let root = sysfs.join(CPUS);
        let number = |path: &str| fs::read_to_string(root.join(path)).ok()?.trim().parse().ok();
        let online = online_cpus(sysfs)?;
        let package = |cpu| number(&format!("cpu{cpu}/topology/physical_package_id")).unwrap_or(0);
        let packages: Vec<i64> = online.iter().map(package).collect();
        let distinct: BTreeSet<_> = packages.iter().collect();
        let ranks: BTreeMap<_, _> = distinct.into_iter().zip(0..).collect();
        let has_sibling = |cpu| {
            let siblings = root.join(format!("cpu{cpu}/topology/thread_siblings_list"));
            read_cpu_list(&siblings).is_ok_and(|siblings| siblings.len() > 1)
        };
        Ok(Self {
            smt: number("smt/active") == Some(1) || online.first().is_some_and(has_sibling),
            sockets: online.iter().zip(&packages).map(|(cpu, id)| (*cpu, ranks[id])).collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::parse_cpu_list;

    #[test]
    fn a_cpu_list_may_have_gaps_or_be_empty_and_a_wrong_one_is_refused() {
        assert_eq!(parse_cpu_list("0-2,8,10-11\n").unwrap(), [0, 1, 2, 8, 10, 11]);
        assert!(parse_cpu_list("\n").unwrap().is_empty());
        for text in ["3-1", "a", "0-4000000000", "1-"] {
            assert!(parse_cpu_list(text).is_err(), "{text}");
        }
    }
}
