//! The CPUs that a tree of processes may use.

use rustix::{
    process::Pid,
    thread::{CpuSet, sched_getaffinity},
};

/// How many CPUs these threads may use between them, as a runtime may pin each to its own. The
/// search stops at `most`, the number that cgroups allow.
pub fn cpus(threads: impl IntoIterator<Item = u32>, most: u64) -> Option<u32> {
    let (mut union, mut last) = (CpuSet::new(), None);
    for set in threads.into_iter().filter_map(affinity) {
        if last.replace(set) != Some(set) {
            (0..CpuSet::MAX_CPU).filter(|cpu| set.is_set(*cpu)).for_each(|cpu| union.set(cpu));
        }
        if u64::from(union.count()) >= most {
            break;
        }
    }
    last.map(|_| union.count())
}

fn affinity(tid: u32) -> Option<CpuSet> {
    sched_getaffinity(Some(Pid::from_raw(tid.cast_signed())?)).ok()
}
