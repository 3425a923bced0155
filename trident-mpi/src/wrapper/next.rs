//! Where a call would have gone without us.
//!
//! To define a function changes more than its calls. `dlsym`, and a weak reference, by which mpi4py asks what an
//! MPI has, would find ours; and two libraries that each have an MPI of their own would share one.
//! Both are put right here.

use core::{
    ffi::CStr,
    sync::atomic::{
        AtomicBool, AtomicUsize,
        Ordering::{Acquire, Relaxed, Release},
    },
};

use super::{
    EXPORTS, NAMES,
    elf::{self, Object, Reference},
    libc,
};

static TARGETS: [AtomicUsize; EXPORTS.len()] = [const { AtomicUsize::new(0) }; EXPORTS.len()];
/// An address in the object that called first. Its MPI is the one that is counted.
static HOME: AtomicUsize = AtomicUsize::new(0);
static IS_WITHDRAWN: AtomicBool = AtomicBool::new(false);
static HAS_LOADED: AtomicBool = AtomicBool::new(false);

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
    let _ = HOME.compare_exchange(0, caller, Relaxed, Relaxed);
    let found = find(name(export))?;
    TARGETS[export].store(found, Relaxed);
    Some(found)
}

/// The definition that the first caller would get.
pub fn find(name: &CStr) -> Option<usize> {
    seen_by(|| elf::holding(HOME.load(Relaxed)), name)
}

/// Only where there are several is the loader asked, which knows who sees which.
fn seen_by(object: impl FnOnce() -> Option<Object>, name: &CStr) -> Option<usize> {
    const NEXT: usize = usize::MAX;
    const IF_LOADED: i32 = 5;
    let [first, second] = elf::definitions(name);
    let ask = || {
        let (dlsym, dlopen) = (libc::DLSYM.find()?, libc::DLOPEN.find()?);
        // SAFETY: the names outlive the calls, and nothing is loaded or unloaded.
        let found = unsafe {
            let mut found = dlsym(NEXT, name.as_ptr());
            let path = object().map(|own| own.path()).filter(|path| !path.is_empty());
            if found == 0
                && let Some(handle @ 1..) = path.map(|path| dlopen(path.as_ptr(), IF_LOADED))
            {
                found = dlsym(handle, name.as_ptr());
                libc::DLCLOSE.get()(handle);
            }
            found
        };
        libc::DLERROR.get()();
        elf::holding(found).filter(|holder| !holder.is_ours()).map(|_| found)
    };
    second.and_then(|_| ask()).or(first)
}

/// For a program that looks whether it has an MPI, or what that has.
pub fn mend_weak_references() {
    let Some(ours) = elf::own() else { return };
    for object in objects() {
        for reference in object.references(false).filter(|own| own.is_weak) {
            if ours.holds(value(&reference)) && !elf::is_provided(reference.name()) {
                point(&object, &reference, 0);
            }
        }
    }
}

/// Once the MPI is there: gives each reference what it would have had, unless that is where we send
/// its calls, and withdraws the functions that it lacks from the objects that are yet to come.
pub fn mend_all(caller: usize) {
    let _ = HOME.compare_exchange(0, caller, Relaxed, Relaxed);
    // It may have been unloaded since an earlier call.
    for target in &TARGETS {
        target.store(0, Relaxed);
    }
    mend_weak_references();
    let Some(ours) = elf::own() else { return };
    if elf::definitions(c"MPI_Comm_rank")[1].is_some() {
        separate(&ours);
    }
    offer(&ours, elf::is_provided);
}

/// At the start. A program with no MPI is not to find one with `dlsym`.
pub fn withdraw_unless_needed() {
    // One that has loaded a library before we could start may be about to load MPI.
    if !HAS_LOADED.load(Relaxed)
        && ![c"MPI_Init", c"PMPI_Init"].into_iter().any(elf::is_provided)
        && let Some(ours) = elf::own()
    {
        offer(&ours, |_| false);
        IS_WITHDRAWN.store(true, Relaxed);
    }
}

/// Before a library is loaded, which may bring an MPI.
pub fn offer_all() {
    HAS_LOADED.store(true, Relaxed);
    if IS_WITHDRAWN.load(Acquire) {
        // Under the loader's lock, so that no other thread goes on before it is done.
        elf::find_map(|object| {
            object.is_ours().then(|| {
                if IS_WITHDRAWN.load(Acquire) {
                    offer(object, |_| true);
                    IS_WITHDRAWN.store(false, Release);
                }
            })
        });
    }
}

/// Has the loader find those of our functions of MPI that are `wanted`, and pass over the rest.
fn offer(ours: &Object, wanted: impl Fn(&CStr) -> bool) {
    const GLOBAL_FUNCTION: u8 = 0x12;
    const LOCAL_OF_NO_TYPE: u8 = 0;
    let Some((symbols, addresses)) = ours.hashed_symbols() else { return };
    ours.unlock(addresses, || {
        for (symbol, name) in symbols.filter(|(_, name)| is_mpi(name)) {
            let info = core::ptr::from_ref(&symbol.info).expose_provenance() as *mut u8;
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

/// One by one, since nothing else of the loader's may be called under the lock of its list.
fn objects() -> impl Iterator<Item = Object> {
    (0..usize::MAX).map_while(|wanted| {
        let mut places = 0..;
        elf::find_map(|object| (places.next() == Some(wanted)).then_some(*object))
    })
}

fn separate(ours: &Object) {
    let is_wrapped = |own: &Reference| is_mpi(own.name()) && ours.definition(own.name()).is_some();
    for object in objects() {
        for reference in object.references(true).filter(is_wrapped) {
            // One that is bound lazily still points into its own object.
            let is_open = [ours, &object].iter().any(|own| own.holds(value(&reference)));
            let natural = seen_by(|| Some(object), reference.name());
            if let Some(natural) = natural.filter(|_| is_open && natural != find(reference.name()))
            {
                point(&object, &reference, natural);
            }
        }
    }
}

fn value(reference: &Reference) -> usize {
    // SAFETY: the loader has written it.
    unsafe { (reference.place as *const usize).read_unaligned() }
}

fn point(object: &Object, reference: &Reference, to: usize) {
    let place = reference.place;
    // SAFETY: it is writable then.
    object.unlock(place..place + 8, || unsafe { (place as *mut usize).write_unaligned(to) });
}
