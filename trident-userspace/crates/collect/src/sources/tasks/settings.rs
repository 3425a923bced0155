//! What the kernel programs are to do in this run.

use std::os::unix::fs::MetadataExt;

use anyhow::{Result, ensure};
use trident_ebpf::{MAX_HIERARCHIES, MAX_TARGET_LEVEL, NOBODY, OTHER, Settings, scope};

use super::{layout::Layout, memory::Capacity, offsets::Kernel};
use crate::{jobs::Target, plan::Plan};

/// The id of a hierarchy's root.
const ROOT_CGROUP: u64 = 1;
/// The kernel's `PROC_PID_INIT_INO`.
const FIRST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;

pub fn choose(
    target: &Target,
    layout: &Layout,
    capacity: Capacity,
    exact: bool,
    timed_reads: bool,
    kernel: &Kernel,
    plan: &Plan,
) -> Result<Settings> {
    let scope = match target {
        Target::Cgroups(cgroups) => {
            ensure!(
                cgroups.depth() <= MAX_TARGET_LEVEL as usize,
                "a watched cgroup may lie at most {MAX_TARGET_LEVEL} levels deep; watch one of its ancestors"
            );
            scope::CGROUPS
        }
        Target::Jobs(_) => scope::CGROUPS,
        Target::Tree(_) | Target::Command(_) => scope::PROCESSES,
        Target::Node => scope::NODE,
    };
    let mut hierarchy_ids = [0; MAX_HIERARCHIES];
    for (id, hierarchy) in hierarchy_ids.iter_mut().zip(target.hierarchies()) {
        *id = hierarchy.id()?;
    }
    let discovers = matches!(target, Target::Jobs(_));
    let has_rest = matches!(target, Target::Node) || discovers && !target.jobs().is_empty();
    let has_root = matches!(target, Target::Cgroups(own) if own.ids().any(|id| id == ROOT_CGROUP));
    let is_v2 = target.hierarchies().len() == 1 && hierarchy_ids[0] == 0;
    let one_hierarchy = scope == scope::CGROUPS && is_v2 && !has_rest && !has_root;
    let nested_pids =
        std::fs::metadata("/proc/self/ns/pid").is_ok_and(|link| link.ino() != FIRST_PID_NAMESPACE);
    Ok(Settings {
        scope,
        default_owner: if has_rest { OTHER } else { NOBODY },
        hierarchies: target.hierarchies().len().try_into()?,
        hierarchy_ids,
        one_hierarchy: one_hierarchy.into(),
        discovers: discovers.into(),
        exact: exact.into(),
        timed_reads: timed_reads.into(),
        nested_pids: nested_pids.into(),
        sampled_below: u32::MAX / layout.slices_per_sample(),
        most_counters: layout.most_counters,
        counters_per_cpu: layout.counters_per_cpu,
        rows_per_slot: layout.rows_per_slot,
        tallies_per_slot: layout.tallies_per_slot,
        faults_first: layout.faults_first.into(),
        regs_helper: kernel.regs_helper.into(),
        slots_per_bell: (capacity.threads / 8).max(1),
        shared_slots: if capacity.owners > 1 { capacity.threads } else { 0 },
        wait_period_ns: plan.sampling.as_ref().map_or(0, |own| own.pace.wait_period_ns()),
        shares_counters: (plan.sampling.is_some() || plan.mpi.is_some()).into(),
    })
}
