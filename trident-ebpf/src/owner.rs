//! Finds the owner of a task. Every switch on the node does this, so a cache saves the hash
//! look-up.

use trident_ebpf::{
    MAX_HIERARCHIES, MAX_TARGET_LEVEL, NOBODY, OWNER_CACHE_ENTRIES, Owner, cgroup_key, scope,
};

use crate::constants::{constant, unrolled};
use crate::kernel::{Cgroup, Task};
use crate::maps::{self, TARGETS};

const OWNER_BITS: u32 = 16;
pub const MAX: u64 = (1 << OWNER_BITS) - 1;

/// A direct-mapped cache. An entry holds a cgroup's key above its owner in one word, so that no CPU
/// can see half of another's write. A cgroup never changes its ancestors, and has its entry in
/// `TARGETS` before it has a task, so only the collector's changes to that map make the cache
/// stale.
static mut CACHE: [u64; OWNER_CACHE_ENTRIES as usize] = [0; OWNER_CACHE_ENTRIES as usize];

/// The owner of a task of process `tgid`.
#[inline(always)]
pub fn of<const TYPED: bool>(task: Task<TYPED>, tgid: u32) -> Owner {
    match tgid {
        0 => NOBODY,
        _ if TYPED => in_any_scope(task),
        _ => owner_of(task.address()) as Owner,
    }
}

/// The task's owner if it is in the cache, and otherwise a number above [`MAX`]. This is valid only
/// with `one_hierarchy`, where the idle tasks need no test: they are in the unwatched root.
#[inline(always)]
pub fn cached(task: Task<true>) -> u64 {
    let id = task.cgroup_v2_id();
    // SAFETY: see `cache_entry`.
    unsafe { cache_entry(cache_index(id)).read_volatile() ^ cgroup_key(0, id) << OWNER_BITS }
}

/// Fibonacci hashing, since ids are inode numbers that step by a cgroup's number of files.
#[inline(always)]
fn cache_index(id: u64) -> u32 {
    (id.wrapping_mul(40_503) >> (16 - OWNER_CACHE_ENTRIES.ilog2())) as u32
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
pub fn uncache(entry: u32) {
    // SAFETY: see `cache_entry`.
    unsafe { cache_entry(entry).write_volatile(0) };
}

/// An entry is an aligned word, which is read and written whole.
#[inline(always)]
fn cache_entry(entry: u32) -> *mut u64 {
    // SAFETY: the index is in range.
    unsafe { &raw mut CACHE[(entry % OWNER_CACHE_ENTRIES) as usize] }
}

#[inline(always)]
fn of_cgroup<const TYPED: bool>(cgroup: Cgroup<TYPED>, hierarchy: usize) -> u64 {
    let id = cgroup.id();
    let key = cgroup_key(hierarchy, id);
    let entry = cache_entry(cache_index(id) ^ hierarchy as u32);
    // SAFETY: see `cache_entry`.
    let found = unsafe { entry.read_volatile() };
    if found >> OWNER_BITS == key {
        return (found as u16).into();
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
    // The cgroup's level is read again in each iteration. Otherwise the compiler merges the two
    // bounds, and the verifier of Linux 6.1 no longer sees that the loop ends.
    while level <= MAX_TARGET_LEVEL && level <= cgroup.level() {
        // SAFETY: an entry that is removed meanwhile stays readable, and the cache is then cleared.
        if let Some(owner) = unsafe { TARGETS.get(first_key | cgroup.ancestor_id(level)) } {
            nearest = *owner;
        }
        level += 1;
    }
    nearest.into()
}
