//! Hides the wrapper's MPI functions from code that would not have found them without the wrapper.
//!
//! Defining a function affects more than its calls. `dlsym` would find it in a program that has no
//! MPI. So would a weak reference, by which mpi4py asks what an MPI provides. And a library with an
//! MPI of its own would be bound to the wrapper. So the wrapper withdraws the symbols that no MPI
//! provides, offers them again while a library is being loaded, and then corrects that library's
//! references.

use core::ffi::CStr;
use core::ptr;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use super::elf::{self, Object, Reference};
use super::{arch, next};

/// The only thread that has called `dlopen`: zero if none has, or [`SEVERAL`].
static LOADER: AtomicUsize = AtomicUsize::new(0);
const SEVERAL: usize = 1;
/// Whether all the symbols are withdrawn, because the process has no MPI.
static IS_WITHDRAWN: AtomicBool = AtomicBool::new(false);

/// In place of a number of objects: all of them.
pub const ALL: usize = usize::MAX;

/// Runs in the wrapper's constructor. A library that started even earlier may be about to load MPI.
pub fn start() {
    fix_weak_references(ALL);
    if LOADER.load(Acquire) == 0 {
        withdraw_if_no_mpi();
    }
}

pub fn before_dlopen(name: &CStr) {
    // If the library is loaded already, `__gmon_start__` will not be called to end the offer.
    if elf::named(name).is_some() {
        return;
    }
    let thread = arch::thread_storage().addr();
    let _ = LOADER.fetch_update(AcqRel, Acquire, |last| {
        Some(if [0, thread].contains(&last) { thread } else { SEVERAL })
    });
    with_lock(|wrapper| {
        if IS_WITHDRAWN.swap(false, AcqRel) {
            offer(wrapper, |_| true);
        }
    });
}

/// A hook of `gprof`, which each library calls after its relocation and before its constructors.
#[unsafe(no_mangle)]
extern "C" fn __gmon_start__() {
    static LOADED: AtomicU64 = AtomicU64::new(0);
    let loaded = elf::loaded();
    let new = loaded.wrapping_sub(LOADED.swap(loaded, Relaxed));
    if new != 0 && LOADER.load(Acquire) != 0 {
        fix_references(new as usize);
        withdraw_if_no_mpi();
    }
}

/// Once the MPI is chosen, the functions that it lacks are withdrawn permanently.
pub fn before_init() {
    fix_references(ALL);
    if next::has_chosen() {
        with_lock(|wrapper| offer(wrapper, elf::is_provided));
    }
}

fn withdraw_if_no_mpi() {
    let thread = arch::thread_storage().addr();
    if ![c"MPI_Init", c"PMPI_Init"].into_iter().any(elf::is_provided) {
        // Another thread may be about to load an MPI.
        with_lock(|wrapper| {
            if [0, thread].contains(&LOADER.load(Acquire)) && !IS_WITHDRAWN.load(Acquire) {
                offer(wrapper, |_| false);
                IS_WITHDRAWN.store(true, Release);
            }
        });
    }
}

/// Runs `work` on the wrapper's object, while the loader's list is locked.
fn with_lock(work: impl Fn(&Object)) {
    elf::find_map(|object| object.is_wrapper().then(|| work(object)));
}

/// Edits the wrapper's symbol table, so that the loader finds only the `wanted` MPI functions.
fn offer(wrapper: &Object, wanted: impl Fn(&CStr) -> bool) {
    const GLOBAL_FUNCTION: u8 = 0x12;
    const LOCAL_OF_NO_TYPE: u8 = 0;
    let Some((symbols, addresses)) = wrapper.hashed_symbols() else { return };
    wrapper.with_writable(addresses, || {
        for (symbol, name) in symbols.filter(|(_, name)| is_mpi(name)) {
            let info = ptr::from_ref(&symbol.info).expose_provenance() as *mut u8;
            let value = if wanted(name) { GLOBAL_FUNCTION } else { LOCAL_OF_NO_TYPE };
            // SAFETY: the table is writable while this closure runs.
            unsafe { info.write_volatile(value) };
        }
    });
}

fn is_mpi(name: &CStr) -> bool {
    let name = name.to_bytes();
    name.strip_prefix(b"P").unwrap_or(name).starts_with(b"MPI_")
}

pub fn fix_weak_references(count: usize) {
    let Some(wrapper) = elf::wrapper() else { return };
    for object in elf::newest(count) {
        for reference in object.references(false).filter(|reference| reference.is_weak) {
            let is_wrapper =
                wrapper.holds(reference.value()) && reference.name() != c"__gmon_start__";
            if is_wrapper && !elf::is_provided(reference.name()) {
                object.redirect(&reference, 0);
            }
        }
    }
}

/// Points each MPI reference of the `count` newest objects at the function that it would have had
/// without the wrapper, unless the wrapper forwards its calls there anyway.
fn fix_references(count: usize) {
    next::forget_targets();
    fix_weak_references(count);
    let Some(wrapper) = elf::wrapper().filter(|_| next::has_chosen() && next::has_several()) else {
        return;
    };
    let is_wrapped = |reference: &Reference| {
        is_mpi(reference.name()) && wrapper.definition(reference.name()).is_some()
    };
    for object in elf::newest(count) {
        for reference in object.references(true).filter(is_wrapped) {
            // A lazily bound reference still points into its own object.
            let is_open = [wrapper, object].iter().any(|holder| holder.holds(reference.value()));
            let natural = is_open.then(|| next::seen_by(&object, reference.name())).flatten();
            if let Some(natural) = natural.filter(|_| natural != next::find(reference.name())) {
                object.redirect(&reference, natural);
            }
        }
    }
}
