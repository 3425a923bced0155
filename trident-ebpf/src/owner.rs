//! Which job a task belongs to. Every switch on the node asks this, so it takes no hash look-up.

use trident_ebpf::{MAX_TARGET_LEVEL, NOBODY, Owner, scope};

use crate::{
    kernel::{Cgroup, Task},
    maps::{self, TARGETS, constant},
};

const OWNER_BITS: u32 = 16;
const KNOWN_CGROUPS: usize = 4096;

/// Answers already found, each a cgroup's id above its owner: one word, so that no CPU can see
/// half of another's write. A cgroup never changes its ancestors, so none goes stale.
static mut KNOWN: [u64; KNOWN_CGROUPS] = [0; KNOWN_CGROUPS];

/// The owner of a task of process `tgid`.
#[inline(always)]
pub fn of<const TYPED: bool>(task: Task<TYPED>, tgid: u32) -> Owner {
    if tgid == 0 {
        return NOBODY;
    }
    match constant!(SETTINGS.scope) {
        scope::NODE => 1,
        scope::PROCESSES => {
            maps::member(task.visible_pid()).map_or(NOBODY, |owner| Owner::from(*owner))
        }
        _ => task.cgroup().map_or(NOBODY, of_cgroup),
    }
}

#[inline(always)]
fn of_cgroup<const TYPED: bool>(cgroup: Cgroup<TYPED>) -> Owner {
    let id = cgroup.id();
    // SAFETY: the index is in range.
    let entry = unsafe { &raw mut KNOWN[id as usize % KNOWN_CGROUPS] };
    // SAFETY: an aligned word is read and written whole.
    let known = unsafe { entry.read_volatile() };
    if known >> OWNER_BITS == id {
        return Owner::from(known as u16);
    }
    let owner = search_ancestors(cgroup.address());
    // SAFETY: as above.
    unsafe { entry.write_volatile(id << OWNER_BITS | u64::from(owner)) };
    owner
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn search_ancestors(address: u64) -> Owner {
    let cgroup = Cgroup::at(address);
    let mut level = 0;
    // Its level is read anew each time. Otherwise the compiler makes one bound of the two, and the
    // verifier of Linux 6.1 no longer sees the loop end.
    while level <= MAX_TARGET_LEVEL && level <= cgroup.level() {
        // SAFETY: the map does not change while the programs are attached.
        if let Some(owner) = unsafe { TARGETS.get(cgroup.ancestor_id(level)) } {
            return *owner;
        }
        level += 1;
    }
    NOBODY
}
