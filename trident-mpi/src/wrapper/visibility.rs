//! Keeps our functions of MPI from whoever would not have found them without us.
//!
//! To define a function changes more than its calls. `dlsym` would find it in a program that has no
//! MPI; so would a weak reference, by which mpi4py asks what an MPI has; and a library with an MPI of
//! its own would get ours. So we withdraw the symbols that nothing stands behind, offer them again
//! while a library is being loaded, and then put its references right.

use core::{
    ffi::CStr,
    ptr,
    sync::atomic::{
        AtomicBool, AtomicU64, AtomicUsize,
        Ordering::{AcqRel, Acquire, Relaxed, Release},
    },
};

use super::{
    arch,
    elf::{self, Object, Reference},
    next,
};

/// The only thread that has called `dlopen`: zero if none has, or [`SEVERAL`].
static LOADER: AtomicUsize = AtomicUsize::new(0);
const SEVERAL: usize = 1;
/// All are, as there is no MPI.
static IS_WITHDRAWN: AtomicBool = AtomicBool::new(false);

/// As a count of objects.
pub const ALL: usize = usize::MAX;

/// As we start. A library that was loaded even earlier may be about to load MPI.
pub fn start() {
    mend_weak_references(ALL);
    if LOADER.load(Acquire) == 0 {
        withdraw_if_no_mpi();
    }
}

pub fn before_dlopen(name: &CStr) {
    // Nothing would tell us of the end of a call that loads nothing.
    if elf::named(name).is_some() {
        return;
    }
    let own = arch::thread_storage().addr();
    let _ = LOADER.fetch_update(AcqRel, Acquire, |last| {
        Some(if [0, own].contains(&last) { own } else { SEVERAL })
    });
    with_lock(|ours| {
        if IS_WITHDRAWN.swap(false, AcqRel) {
            offer(ours, |_| true);
        }
    });
}

/// A hook of `gprof`'s, which each library calls once it is linked, and before its constructors.
#[unsafe(no_mangle)]
extern "C" fn __gmon_start__() {
    static LOADED: AtomicU64 = AtomicU64::new(0);
    let loaded = elf::loaded();
    let new = loaded.wrapping_sub(LOADED.swap(loaded, Relaxed));
    if new != 0 && LOADER.load(Acquire) != 0 {
        mend_references(new as usize);
        withdraw_if_no_mpi();
    }
}

/// Once the MPI is there, the functions that it lacks are withdrawn for good.
pub fn before_init() {
    mend_references(ALL);
    if next::has_home() {
        with_lock(|ours| offer(ours, elf::is_provided));
    }
}

fn withdraw_if_no_mpi() {
    let own = arch::thread_storage().addr();
    if ![c"MPI_Init", c"PMPI_Init"].into_iter().any(elf::is_provided) {
        // Another thread may be on its way to load one.
        with_lock(|ours| {
            if [0, own].contains(&LOADER.load(Acquire)) && !IS_WITHDRAWN.load(Acquire) {
                offer(ours, |_| false);
                IS_WITHDRAWN.store(true, Release);
            }
        });
    }
}

/// Under the lock of the loader's list.
fn with_lock(work: impl Fn(&Object)) {
    elf::find_map(|object| object.is_ours().then(|| work(object)));
}

/// Has the loader find those of our functions of MPI that are `wanted`, and pass over the rest.
fn offer(ours: &Object, wanted: impl Fn(&CStr) -> bool) {
    const GLOBAL_FUNCTION: u8 = 0x12;
    const LOCAL_OF_NO_TYPE: u8 = 0;
    let Some((symbols, addresses)) = ours.hashed_symbols() else { return };
    ours.unlock(addresses, || {
        for (symbol, name) in symbols.filter(|(_, name)| is_mpi(name)) {
            let info = ptr::from_ref(&symbol.info).expose_provenance() as *mut u8;
            let value = if wanted(name) { GLOBAL_FUNCTION } else { LOCAL_OF_NO_TYPE };
            // SAFETY: it is writable now.
            unsafe { info.write_volatile(value) };
        }
    });
}

fn is_mpi(name: &CStr) -> bool {
    let name = name.to_bytes();
    name.strip_prefix(b"P").unwrap_or(name).starts_with(b"MPI_")
}

pub fn mend_weak_references(count: usize) {
    let Some(ours) = elf::own() else { return };
    for object in elf::newest(count) {
        for reference in object.references(false).filter(|own| own.is_weak) {
            let is_ours = ours.holds(reference.value()) && reference.name() != c"__gmon_start__";
            if is_ours && !elf::is_provided(reference.name()) {
                object.point(&reference, 0);
            }
        }
    }
}

/// Gives each reference of the `count` newest objects what it would have had, unless that is where we send its calls.
fn mend_references(count: usize) {
    next::forget_targets();
    mend_weak_references(count);
    let Some(ours) = elf::own().filter(|_| next::has_home() && next::has_several()) else { return };
    let is_wrapped = |own: &Reference| is_mpi(own.name()) && ours.definition(own.name()).is_some();
    for object in elf::newest(count) {
        for reference in object.references(true).filter(is_wrapped) {
            // One that is bound lazily still points into its own object.
            let is_open = [ours, object].iter().any(|own| own.holds(reference.value()));
            let natural = is_open.then(|| next::seen_by(&object, reference.name())).flatten();
            if let Some(natural) = natural.filter(|_| natural != next::find(reference.name())) {
                object.point(&reference, natural);
            }
        }
    }
}
