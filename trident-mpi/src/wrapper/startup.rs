//! Makes the process a rank at its first `MPI_Init`, if a collector wants to watch it.

use core::{
    ptr,
    sync::atomic::{
        AtomicBool,
        Ordering::{AcqRel, Relaxed, Release},
    },
};

use super::{
    Owned,
    collectors::Collector,
    elf, environment,
    library::{self, Library},
    next, pthreads,
    rank::{IS_FILTERED, LIVE, Rank, is_filtered},
    system::{self, Descriptor, call, make, pointer},
    threads::Thread,
    timing, visibility,
};
use crate::{
    board::{Board, UNKNOWN, stage},
    talk::{ask, reply},
};

/// Returns where the call is to go, if it starts another MPI than ours.
pub fn before_init(export: usize, caller: usize, is_session: bool) -> Option<usize> {
    prepare(caller);
    let elsewhere = next::elsewhere(export, caller);
    if elsewhere.is_none() {
        stop_if_stale(is_session);
    }
    elsewhere
}

fn prepare(caller: usize) {
    if !is_filtered() {
        // Another library's constructor may call before ours has run.
        environment::find_ourselves();
        next::make_home(caller);
        visibility::before_init();
        join_collectors();
    }
}

/// MPI starts a second time only in a session, or if it was unloaded. Then all that we know is stale.
fn stop_if_stale(is_session: bool) {
    let is_stale = |rank: &&Rank| {
        rank.board.header.stage.get() == stage::FINALIZED
            && !(is_session && library::locate().is_some_and(|own| rank.library.is_in(&own)))
    };
    if let Some(rank) = Rank::live().filter(is_stale) {
        rank.board.header.lost_entries.fetch_add(1, Relaxed);
        LIVE.0.rank.store(ptr::null_mut(), Release);
        let _ = LIVE.0.polls.each_ref().map(|own| own.store(0, Relaxed));
    }
}

/// This is the last chance to speak to a collector.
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
    let connections = Collector::all().map(|own| Some((own, own.connect()?)));
    connections.iter().any(Option::is_some).then_some(())?;
    // SAFETY: the page holds nothing else.
    unsafe { make(call::MADVISE, [pointer(&raw const LIVE), size_of_val(&LIVE), WIPE_ON_FORK]) }
        .ok()?;
    let file = make_file()?;
    let Some(board) = map_board(&file) else {
        // An empty one tells them why.
        connections
            .into_iter()
            .flatten()
            .for_each(|(_, own)| drop(own.ask(ask::JOIN, Some(&file))));
        return None;
    };
    let library = Library::open(object);
    board.header.interface.set(library.as_ref().map_or(UNKNOWN, |(place, _)| *place as u64));

    let (mut flags, mut keeper) = (0, None);
    for (collector, connection) in connections.into_iter().flatten() {
        let what = if keeper.is_some() { ask::JOIN_AGAIN } else { ask::JOIN };
        let Some(reply) = connection.ask(what, Some(&file)) else {
            board.header.uncounted.grow(keeper.is_none().into());
            flags |= reply::WATCHED;
            continue;
        };
        flags |= reply.flags;
        if let Some(counter) = reply.counter {
            Thread::own().counter.take(counter);
            keeper = Some(collector);
        }
    }
    let (_, library) = library.filter(|_| flags & reply::WATCHED != 0)?;
    Rank::publish(board, library, flags, keeper, pthreads::make_end_key()).map(timing::calibrate)
}

fn make_file() -> Option<Descriptor> {
    const CLOSE_ON_EXEC: usize = 1;
    // SAFETY: the name outlives the call.
    unsafe { make(call::MEMFD_CREATE, [pointer(c"trident-mpi"), CLOSE_ON_EXEC]) }
        .ok()
        .map(Descriptor)
}

/// The file stays empty if that fails.
fn map_board(file: &Descriptor) -> Option<&'static Board> {
    const FILE_SIZE_LIMIT: usize = 1;
    let (bytes, mut limit) = (size_of::<Board>(), [0_usize; 2]);
    // SAFETY: the buffer outlives the call, and zeros are a board.
    unsafe {
        // To pass that limit is a fatal signal.
        make(call::PRLIMIT, [0, FILE_SIZE_LIMIT, 0, pointer(&raw mut limit)]).ok()?;
        (limit[0] >= bytes).then_some(())?;
        let board = file.map(bytes, system::READ | system::WRITE)?;
        make(call::FTRUNCATE, [file.0, bytes]).ok()?;
        Some(&*(board as *const Board))
    }
}
