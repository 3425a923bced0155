//! Which owner a task has. Every switch on the node asks this, so it takes no hash look-up.

use trident_ebpf::{
    KNOWN_CGROUPS, MAX_HIERARCHIES, MAX_TARGET_LEVEL, NOBODY, Owner, cgroup_key, scope,
};

use crate::{
    constants::{constant, unrolled},
    kernel::{Cgroup, Task},
    maps::{self, TARGETS},
};

const OWNER_BITS: u32 = 16;
pub const LAST: u64 = (1 << OWNER_BITS) - 1;

/// Answers already found, each a cgroup's key above its owner: one word, so that no CPU can see
/// half of another's write. A cgroup never changes its ancestors, and has its entry in `TARGETS`
/// before it has a task, so an answer goes stale only when the collector changes that map.
static mut KNOWN: [u64; KNOWN_CGROUPS as usize] = [0; KNOWN_CGROUPS as usize];

/// The owner of a task of process `tgid`.
#[inline(always)]
pub fn of<const TYPED: bool>(task: Task<TYPED>, tgid: u32) -> Owner {
    match tgid {
        0 => NOBODY,
        _ if TYPED => in_any_scope(task),
        _ => owner_of(task.address()) as Owner,
    }
}

/// The task's owner if that takes only a few loads, and otherwise a number beyond [`LAST`].
/// Only for `one_hierarchy`. Idle tasks are in the root, which is not watched.
#[inline(always)]
pub fn at_a_glance(task: Task<true>) -> u64 {
    let id = task.cgroup_v2_id();
    // SAFETY: see `known`.
    unsafe { known(place(id)).read_volatile() ^ cgroup_key(0, id) << OWNER_BITS }
}

/// Ids are inode numbers, which step by a cgroup's number of files: Fibonacci hashing.
#[inline(always)]
fn place(id: u64) -> u32 {
    (id.wrapping_mul(40_503) >> (16 - KNOWN_CGROUPS.ilog2())) as u32
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn owner_of(address: u64) -> u64 {
    in_any_scope(Task::<false>::at(address as *const u8)).into()
}

#[inline(always)]
fn in_any_scope<const TYPED: bool>(task: Task<TYPED>) -> Owner {
    match constant!(SETTINGS.scope) {
        scope::PROCESSES => {
            return maps::member(task.visible_pid()).map_or(NOBODY, |owner| Owner::from(*owner));
        }
        scope::CGROUPS => {
            unrolled!(HIERARCHY in [0, 1, 2, 3, 4] of MAX_HIERARCHIES => {
                if constant!(SETTINGS.hierarchies) == HIERARCHY as u32 {
                    return constant!(SETTINGS.default_owner);
                }
                let owner = task.cgroup::<HIERARCHY>().map_or(NOBODY, |at| of_cgroup(at, HIERARCHY) as Owner);
                if owner != NOBODY {
                    return owner;
                }
            });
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
fn of_cgroup<const TYPED: bool>(cgroup: Cgroup<TYPED>, hierarchy: usize) -> u64 {
    let id = cgroup.id();
    let key = cgroup_key(hierarchy, id);
    let entry = known(place(id) ^ hierarchy as u32);
    // SAFETY: see `known`.
    let answer = unsafe { entry.read_volatile() };
    if answer >> OWNER_BITS == key {
        return (answer as u16).into();
    }
    let owner = search_ancestors(cgroup.address(), cgroup_key(hierarchy, 0));
    // SAFETY: as above.
    unsafe { entry.write_volatile(key << OWNER_BITS | owner) };
    owner
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn search_ancestors(address: u64, first_key: u64) -> u64 {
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
    nearest.into()
}
