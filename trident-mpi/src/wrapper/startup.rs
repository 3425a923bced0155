//! Makes the process a rank at its first `MPI_Init`, if a collector wants to watch it.

use core::ptr;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{AcqRel, Relaxed, Release};

use super::collectors::Collector;
use super::library::{self, Library};
use super::rank::{IS_FILTERED, LIVE, Rank, is_filtered};
use super::system::{self, Descriptor, nr, pointer, syscall};
use super::threads::Thread;
use super::{SingleWriter, elf, environment, next, pthreads, timing, visibility};
use crate::protocol::{reply, request};
use crate::shared_totals::{SharedTotals, UNKNOWN, stage};

/// Returns the call's target if the call starts another MPI than the chosen one.
pub fn before_init(export: usize, caller: usize, is_session: bool) -> Option<usize> {
    prepare(caller);
    let other_mpi = next::other_mpi(export, caller);
    if other_mpi.is_none() {
        stop_if_stale(is_session);
    }
    other_mpi
}

fn prepare(caller: usize) {
    if !is_filtered() {
        // Another library's constructor may call MPI before the wrapper's constructor has run.
        environment::find_wrapper();
        next::choose(caller);
        visibility::before_init();
        join_collectors();
    }
}

/// MPI starts a second time only in a session, or after it was unloaded. In the latter case
/// everything that the wrapper knows is stale, so it stops counting.
fn stop_if_stale(is_session: bool) {
    let is_stale = |rank: &&Rank| {
        rank.shared.header.stage.get() == stage::FINALIZED
            && !(is_session && library::locate().is_some_and(|object| rank.library.is_in(&object)))
    };
    if let Some(rank) = Rank::live().filter(is_stale) {
        rank.shared.header.lost_entries.fetch_add(1, Relaxed);
        LIVE.0.rank.store(ptr::null_mut(), Release);
        let _ = LIVE.0.polls.each_ref().map(|target| target.store(0, Relaxed));
    }
}

/// The last chance to reach a collector, just before the program installs a seccomp filter.
pub fn before_filter(caller: usize) {
    if Rank::live().is_none() && elf::is_provided(c"PMPI_Init") {
        prepare(caller);
    }
    IS_FILTERED.store(true, Relaxed);
}

/// Unless a collector wants this process, no call is counted.
fn join_collectors() -> Option<()> {
    const WIPE_ON_FORK: usize = 18;
    static IS_TRIED: AtomicBool = AtomicBool::new(false);
    let object = library::locate()?;
    (!IS_TRIED.swap(true, AcqRel)).then_some(())?;
    let connections = Collector::all().map(|collector| Some((collector, collector.connect()?)));
    connections.iter().any(Option::is_some).then_some(())?;
    // SAFETY: the page holds nothing else.
    unsafe { syscall(nr::MADVISE, [pointer(&raw const LIVE), size_of_val(&LIVE), WIPE_ON_FORK]) }
        .ok()?;
    let file = make_file()?;
    let Some(shared) = map_totals(&file) else {
        // The empty file tells the collectors why this rank is not counted.
        for (_, connection) in connections.into_iter().flatten() {
            connection.ask(request::JOIN, Some(&file));
        }
        return None;
    };
    let library = Library::open(object);
    shared.header.interface.set(library.as_ref().map_or(UNKNOWN, |(place, _)| *place as u64));

    let (mut flags, mut counter_source) = (0, None);
    for (collector, connection) in connections.into_iter().flatten() {
        let what = if counter_source.is_some() { request::JOIN_AGAIN } else { request::JOIN };
        let Some(reply) = connection.ask(what, Some(&file)) else {
            shared.header.uncounted.increase(counter_source.is_none().into());
            flags |= reply::WATCHED;
            continue;
        };
        flags |= reply.flags;
        if let Some(counter) = reply.counter {
            Thread::current().counter.take(counter);
            counter_source = Some(collector);
        }
    }
    let (_, library) = library.filter(|_| flags & reply::WATCHED != 0)?;
    Rank::publish(shared, library, flags, counter_source, pthreads::make_exit_key())
        .map(timing::calibrate)
}

fn make_file() -> Option<Descriptor> {
    const CLOSE_ON_EXEC: usize = 1;
    // SAFETY: the name outlives the call.
    unsafe { syscall(nr::MEMFD_CREATE, [pointer(c"trident-mpi"), CLOSE_ON_EXEC]) }
        .ok()
        .map(Descriptor)
}

/// On failure the file stays empty.
fn map_totals(file: &Descriptor) -> Option<&'static SharedTotals> {
    const FILE_SIZE_LIMIT: usize = 1;
    let (bytes, mut limit) = (size_of::<SharedTotals>(), [0_usize; 2]);
    // SAFETY: the buffer outlives the call, and zeros are valid totals.
    unsafe {
        // Exceeding `RLIMIT_FSIZE` would raise a fatal `SIGXFSZ`.
        syscall(nr::PRLIMIT, [0, FILE_SIZE_LIMIT, 0, pointer(&raw mut limit)]).ok()?;
        (limit[0] >= bytes).then_some(())?;
        let shared = file.map(bytes, system::READ | system::WRITE)?;
        syscall(nr::FTRUNCATE, [file.0, bytes]).ok()?;
        Some(&*(shared as *const SharedTotals))
    }
}
