//! Finds a task's cgroups, and their ancestors.

use trident_ebpf::MAX_TARGET_LEVEL;

use super::{Pointer, Task};
use crate::constants::{constant, word};

impl<const TYPED: bool> Task<TYPED> {
    /// The id of the task's cgroup, for when only cgroup v2 is watched. Every verifier knows that
    /// no pointer on this path is null.
    #[inline(always)]
    pub fn cgroup_v2_id(self) -> u64 {
        let at = |address: u64| Pointer::<TYPED>(address as *const u8);
        let cgroup = at(field!(at(field!(self.0, task_cgroups)), css_set_cgroup[0]));
        field!(at(field!(cgroup, cgroup_node)), node_id)
    }

    /// The task's cgroup in one of the watched hierarchies.
    #[inline(always)]
    pub fn cgroup<const HIERARCHY: usize>(self) -> Option<Cgroup<TYPED>> {
        let set = follow!(self.0, task_cgroups)?;
        let found = follow!(set, css_set_cgroup[HIERARCHY])?;
        if constant!(SETTINGS.hierarchy_ids[HIERARCHY]) != 0 {
            follow!(found, css_cgroup).map(Cgroup)
        } else {
            Some(Cgroup(found))
        }
    }
}

/// A `struct cgroup`.
#[derive(Clone, Copy)]
pub struct Cgroup<const TYPED: bool>(Pointer<TYPED>);

impl<const TYPED: bool> Cgroup<TYPED> {
    /// An id is never reused within a hierarchy.
    #[inline(always)]
    pub fn id(self) -> u64 {
        follow!(self.0, cgroup_node).map_or(0, |node| field!(node, node_id))
    }

    #[inline(always)]
    pub fn address(self) -> u64 {
        self.0.number()
    }
}

impl Cgroup<false> {
    #[inline(always)]
    pub fn at(address: u64) -> Self {
        Self(Pointer(address as *const u8))
    }

    #[inline(always)]
    pub fn level(self) -> u32 {
        field!(self.0, cgroup_level)
    }

    /// The kernel's id of the cgroup's hierarchy.
    #[inline(always)]
    pub fn hierarchy_id(self) -> u32 {
        Pointer::<false>(self.0.read(constant!(OFFSETS.cgroup_root)))
            .read(constant!(OFFSETS.root_id))
    }

    /// The id of the ancestor at `level`. At the cgroup's own level, that is the cgroup itself.
    #[inline(always)]
    pub fn ancestor_id(self, level: u32) -> u64 {
        let entry = level.min(MAX_TARGET_LEVEL) * 8;
        match constant!(OFFSETS.cgroup_ancestors) {
            0 => self.0.read(constant!(OFFSETS.cgroup_ancestor_ids) + entry),
            // A null pointer reads as zero, so there is no test for it. In a loop, each test would
            // multiply the paths that the verifier of Linux 6.1 follows.
            ancestors => {
                let ancestor = Pointer::<false>(self.0.read(ancestors + entry));
                Pointer::<false>(ancestor.read(constant!(OFFSETS.cgroup_node)))
                    .read(constant!(OFFSETS.node_id))
            }
        }
    }
}
