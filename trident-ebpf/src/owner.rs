//! Which owner a task has. Every switch on the node asks this, so it takes no hash look-up.

use trident_ebpf::{
    KNOWN_CGROUPS, MAX_HIERARCHIES, MAX_TARGET_LEVEL, NOBODY, Owner, cgroup_key, scope,
};

use crate::{
    kernel::{Cgroup, Task},
    maps::{self, TARGETS, constant},
};

const OWNER_BITS: u32 = 16;

/// Answers already found, each a cgroup's key above its owner: one word, so that no CPU can see
/// half of another's write. A cgroup never changes its ancestors, and has its entry in `TARGETS`
/// before it has a task, so an answer goes stale only when the collector changes that map.
static mut KNOWN: [u64; KNOWN_CGROUPS as usize] = [0; KNOWN_CGROUPS as usize];

/// The owner of a task of process `tgid`.
#[inline(always)]
pub fn of<const TYPED: bool>(task: Task<TYPED>, tgid: u32) -> Owner {
    if tgid == 0 {
        return NOBODY;
    }
    match constant!(SETTINGS.scope) {
        scope::PROCESSES => {
            return maps::member(task.visible_pid()).map_or(NOBODY, |owner| Owner::from(*owner));
        }
        scope::CGROUPS => {
            for hierarchy in 0..MAX_HIERARCHIES {
                if hierarchy as u32 == constant!(SETTINGS.hierarchies) {
                    break;
                }
                let owner = task.cgroup(hierarchy).map_or(NOBODY, |at| of_cgroup(at, hierarchy));
                if owner != NOBODY {
                    return owner;
                }
            }
        }
        _ => {}
    }
    constant!(SETTINGS.default_owner)
}

#[inline(always)]
pub fn forget(entry: u32) {
    // SAFETY: see `known`.
    unsafe { known(entry).write_volatile(0) };
}

/// An aligned word, which is read and written whole.
#[inline(always)]
fn known(entry: u32) -> *mut u64 {
    // SAFETY: the index is in range.
    unsafe { &raw mut KNOWN[(entry % KNOWN_CGROUPS) as usize] }
}

#[inline(always)]
fn of_cgroup<const TYPED: bool>(cgroup: Cgroup<TYPED>, hierarchy: usize) -> Owner {
    let id = cgroup.id();
    let key = cgroup_key(hierarchy, id);
    // Ids are inode numbers, which step by a cgroup's number of files: Fibonacci hashing.
    let spread = (id as u32).wrapping_mul(0x9E37_79B1) >> (32 - KNOWN_CGROUPS.ilog2());
    let entry = known(spread ^ hierarchy as u32);
    // SAFETY: see `known`.
    let answer = unsafe { entry.read_volatile() };
    if answer >> OWNER_BITS == key {
        return Owner::from(answer as u16);
    }
    let owner = search_ancestors(cgroup.address(), cgroup_key(hierarchy, 0));
    // SAFETY: as above.
    unsafe { entry.write_volatile(key << OWNER_BITS | u64::from(owner)) };
    owner
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn search_ancestors(address: u64, first_key: u64) -> Owner {
    let cgroup = Cgroup::at(address);
    let (mut level, mut nearest) = (0, NOBODY);
    // Its level is read anew each time. Otherwise the compiler makes one bound of the two, and the
    // verifier of Linux 6.1 no longer sees the loop end.
    while level <= MAX_TARGET_LEVEL && level <= cgroup.level() {
        // SAFETY: an entry that is removed meanwhile stays readable, and its answer is forgotten.
        if let Some(owner) = unsafe { TARGETS.get(first_key | cgroup.ancestor_id(level)) } {
            nearest = *owner;
        }
        level += 1;
    }
    nearest
}
