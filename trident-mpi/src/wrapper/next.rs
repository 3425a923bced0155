//! Finds the function that a call would have reached without the wrapper.
//!
//! A process may have several MPIs, each seen by the libraries that were linked to it, such as a
//! real one beside a serial solver's stub. The wrapper chooses the first real one to be started,
//! and wraps only that.

use core::ffi::CStr;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use super::elf::{self, Object};
use super::{EXPORTS, NAMES, libc};

/// Every MPI defines this function, and the wrapper does not.
pub const OF_ANY_MPI: &CStr = c"MPI_Comm_rank";
/// A stub lacks this function.
pub const OF_REAL_MPI: &CStr = c"PMPI_Comm_rank";

static TARGETS: [AtomicUsize; EXPORTS.len()] = [const { AtomicUsize::new(0) }; EXPORTS.len()];
/// An address in the object that started the chosen MPI, or zero until one has.
static INIT_CALLER: AtomicUsize = AtomicUsize::new(0);

fn name(export: usize) -> &'static CStr {
    CStr::from_bytes_until_nul(&NAMES[EXPORTS[export].name_at.into()..]).unwrap_or_default()
}

/// A number past the exports leads to a function that does nothing.
#[inline]
pub fn target(export: usize, caller: usize) -> Option<usize> {
    extern "C" fn nothing() -> i32 {
        0
    }
    match TARGETS.get(export).map(|target| target.load(Relaxed)) {
        Some(0) => find_target(export, caller),
        known => known.or(Some(nothing as *const () as usize)),
    }
}

#[cold]
fn find_target(export: usize, caller: usize) -> Option<usize> {
    if !has_chosen() && has_several() {
        return callers_target(export, caller).or_else(|| find(name(export)));
    }
    find(name(export)).inspect(|found| TARGETS[export].store(*found, Relaxed))
}

/// Call this when libraries have been loaded or unloaded.
pub fn forget_targets() {
    for target in &TARGETS {
        target.store(0, Relaxed);
    }
}

pub fn has_chosen() -> bool {
    INIT_CALLER.load(Relaxed) != 0
}

pub fn has_several() -> bool {
    elf::definitions(OF_ANY_MPI)[1].is_some()
}

/// The code at `caller` is starting an MPI, which is chosen if it is the first real one.
pub fn choose(caller: usize) {
    let sees = |name| elf::holding(caller).and_then(|object| seen_by(&object, name)).is_some();
    if elf::is_provided(OF_REAL_MPI) && (!has_several() || sees(OF_REAL_MPI) || !sees(OF_ANY_MPI)) {
        let _ = INIT_CALLER.compare_exchange(0, caller, Relaxed, Relaxed);
    }
}

/// The target of this caller's call, if that is not in the chosen MPI.
pub fn other_mpi(export: usize, caller: usize) -> Option<usize> {
    let target = has_several().then(|| callers_target(export, caller))?;
    target.filter(|_| !has_chosen() || target != find(name(export)))
}

fn callers_target(export: usize, caller: usize) -> Option<usize> {
    seen_by(&elf::holding(caller)?, name(export))
}

/// The next definition on the way to the chosen MPI.
pub fn find(name: &CStr) -> Option<usize> {
    let [first, second] = elf::definitions(name);
    second.and_then(|_| seen_by(&elf::holding(INIT_CALLER.load(Relaxed))?, name)).or(first)
}

/// Searches as the loader would for `object`: in the global scope, and then among its dependencies.
pub fn seen_by(object: &Object, name: &CStr) -> Option<usize> {
    const NEXT: usize = usize::MAX;
    const MAX_NEEDED: usize = 128;
    // SAFETY: the name outlives the call.
    let global = libc::DLSYM.find().map_or(0, |dlsym| unsafe { dlsym(NEXT, name.as_ptr()) });
    if global != 0 {
        return Some(global);
    }
    libc::DLERROR.find().map(|clear| clear());
    let (mut queue, mut count) = ([*object; MAX_NEEDED], 1);
    for at in 0..MAX_NEEDED {
        let object = *queue[..count].get(at)?;
        if let Some(found) = object.address_of(name) {
            return Some(found);
        }
        for needed in object.needed() {
            if count < MAX_NEEDED && !queue[..count].contains(&needed) {
                (queue[count], count) = (needed, count + 1);
            }
        }
    }
    None
}
