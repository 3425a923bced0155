//! What the kernel programs are to do in this run.

use anyhow::{Result, ensure};
use trident_ebpf::{MAX_HIERARCHIES, MAX_TARGET_LEVEL, NOBODY, OTHER, Settings, scope};

use super::layout::{Capacity, Layout};
use super::offsets::Kernel;
use crate::host::pid_namespace;
use crate::jobs::Target;
use crate::plan::Plan;

/// The id of a hierarchy's root.
const ROOT_CGROUP: u64 = 1;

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
    let has_other = matches!(target, Target::Node) || discovers && !target.jobs().is_empty();
    let has_root = matches!(target, Target::Cgroups(all) if all.ids().any(|id| id == ROOT_CGROUP));
    let is_v2 = target.hierarchies().len() == 1 && hierarchy_ids[0] == 0;
    let one_hierarchy = scope == scope::CGROUPS && is_v2 && !has_other && !has_root;
    let nested_pids = pid_namespace::is_initial() == Some(false);
    Ok(Settings {
        scope,
        default_owner: if has_other { OTHER } else { NOBODY },
        hierarchies: target.hierarchies().len().try_into()?,
        hierarchy_ids,
        one_hierarchy: one_hierarchy.into(),
        discovers: discovers.into(),
        exact: exact.into(),
        timed_reads: timed_reads.into(),
        nested_pids: nested_pids.into(),
        sampled_below: u32::MAX / layout.slices_per_sample(),
        max_counters: layout.max_counters,
        counters_per_cpu: layout.counters_per_cpu,
        rows_per_slot: layout.rows_per_slot,
        tallies_per_slot: layout.tallies_per_slot,
        faults_first: layout.faults_first.into(),
        regs_helper: kernel.regs_helper.into(),
        slots_per_wakeup: (capacity.threads / 8).max(1),
        shared_slots: if capacity.owners > 1 { capacity.threads } else { 0 },
        wait_period_ns: plan.sampling.as_ref().map_or(0, |sampling| sampling.pace.wait_period_ns()),
        shares_counters: (plan.sampling.is_some() || plan.mpi.is_some()).into(),
    })
}
