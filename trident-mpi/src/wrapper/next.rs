//! Where a call would have gone without us.
//!
//! A process may have several MPIs, each seen by the libraries that were linked to it, such as a real
//! one beside the stub of a serial solver. We stay in front of the first real one to be started.

use core::{
    ffi::CStr,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use super::{
    EXPORTS, NAMES,
    elf::{self, Object},
    libc,
};

/// Every MPI has it, and we do not.
pub const OF_ANY_MPI: &CStr = c"MPI_Comm_rank";
/// A stub lacks it.
pub const OF_REAL_MPI: &CStr = c"PMPI_Comm_rank";

static TARGETS: [AtomicUsize; EXPORTS.len()] = [const { AtomicUsize::new(0) }; EXPORTS.len()];
/// An address in the object that started our MPI, or zero until then.
static HOME: AtomicUsize = AtomicUsize::new(0);

fn name(export: usize) -> &'static CStr {
    CStr::from_bytes_until_nul(&NAMES[EXPORTS[export].name_at.into()..]).unwrap_or_default()
}

/// A number past the exports leads to a function that does nothing.
#[inline]
pub fn target(export: usize, caller: usize) -> Option<usize> {
    extern "C" fn nothing() -> i32 {
        0
    }
    match TARGETS.get(export).map(|own| own.load(Relaxed)) {
        Some(0) => find_target(export, caller),
        known => known.or(Some(nothing as *const () as usize)),
    }
}

#[cold]
fn find_target(export: usize, caller: usize) -> Option<usize> {
    if !has_home() && has_several() {
        return callers_own(export, caller).or_else(|| find(name(export)));
    }
    find(name(export)).inspect(|found| TARGETS[export].store(*found, Relaxed))
}

/// For when libraries have come or gone.
pub fn forget_targets() {
    for target in &TARGETS {
        target.store(0, Relaxed);
    }
}

pub fn has_home() -> bool {
    HOME.load(Relaxed) != 0
}

pub fn has_several() -> bool {
    elf::definitions(OF_ANY_MPI)[1].is_some()
}

/// The code at `caller` is starting an MPI, which becomes ours if it is the first real one.
pub fn make_home(caller: usize) {
    let sees = |name| elf::holding(caller).and_then(|own| seen_by(&own, name)).is_some();
    if elf::is_provided(OF_REAL_MPI) && (!has_several() || sees(OF_REAL_MPI) || !sees(OF_ANY_MPI)) {
        let _ = HOME.compare_exchange(0, caller, Relaxed, Relaxed);
    }
}

/// Where this caller's call must go, if that is not to our MPI.
pub fn elsewhere(export: usize, caller: usize) -> Option<usize> {
    let own = has_several().then(|| callers_own(export, caller))?;
    own.filter(|_| !has_home() || own != find(name(export)))
}

fn callers_own(export: usize, caller: usize) -> Option<usize> {
    seen_by(&elf::holding(caller)?, name(export))
}

/// The next definition on the way to our MPI.
pub fn find(name: &CStr) -> Option<usize> {
    let [first, second] = elf::definitions(name);
    second.and_then(|_| seen_by(&elf::holding(HOME.load(Relaxed))?, name)).or(first)
}

/// As the loader searches: among the objects that all see, and then among those that this one needs.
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
        let own = *queue[..count].get(at)?;
        if let Some(found) = own.address_of(name) {
            return Some(found);
        }
        for needed in own.needed() {
            if count < MAX_NEEDED && !queue[..count].contains(&needed) {
                (queue[count], count) = (needed, count + 1);
            }
        }
    }
    None
}
