//! The process as a rank: from its first `MPI_Init` to its last `MPI_Finalize`.

use core::{
    ptr,
    sync::atomic::{
        AtomicBool, AtomicPtr, AtomicUsize,
        Ordering::{AcqRel, Acquire, Relaxed, Release},
    },
};

use super::{
    Owned,
    arch::Page,
    calls,
    collectors::Collector,
    library::{self, Handle, Library},
    next, polls,
    system::{self, Descriptor, call, make, pointer},
    threads::{self, Thread},
};
use crate::{
    board::{self, Board, UNKNOWN, Word, stage},
    talk::{ask, reply},
};

#[repr(C)]
pub struct Live {
    /// Where a poll goes that need not be timed.
    pub polls: [AtomicUsize; polls::EXPORTS],
    rank: AtomicPtr<Rank>,
}

/// The kernel clears it in the child of any kind of fork, which so leaves the board alone.
pub static LIVE: Page<Live> = Page(Live {
    polls: [const { AtomicUsize::new(0) }; polls::EXPORTS],
    rank: AtomicPtr::new(ptr::null_mut()),
});

pub struct Rank {
    pub board: &'static Board,
    pub library: Library,
    pub byte: Word,
    pub end_key: Option<u32>,
    /// What the wrapper adds to a call: its instructions outside, and its ticks and instructions inside.
    pub outside_instructions: Word,
    pub inside: [Word; 2],
    /// Those of [`reply`].
    flags: u8,
    /// The collector that counts instructions, while it answers.
    keeper: Option<Collector>,
    is_unanswered: AtomicBool,
    has_threads: AtomicBool,
    /// The calls of `MPI_Init` and its like that have had no `MPI_Finalize`.
    open: Word,
    /// The group of all ranks, and the session that it is of. Zero is none.
    world: Word,
    session: Word,
}

/// The program has put itself under a seccomp filter, which may end it for a call of ours.
static IS_FILTERED: AtomicBool = AtomicBool::new(false);

pub fn is_filtered() -> bool {
    IS_FILTERED.load(Relaxed)
}

pub fn before_init(caller: usize) {
    if !is_filtered() {
        next::mend_all(caller);
        Rank::start();
    }
}

/// This is the last chance to speak to a collector.
pub fn before_filter(caller: usize) {
    if Rank::live().is_none() && super::elf::is_provided(c"PMPI_Init") {
        before_init(caller);
    }
    IS_FILTERED.store(true, Relaxed);
}

impl Rank {
    #[inline]
    pub fn live() -> Option<&'static Self> {
        // SAFETY: it stays, and only its atomics change.
        unsafe { LIVE.0.rank.load(Acquire).as_ref() }
    }

    pub fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    pub fn counts_instructions(&self) -> bool {
        self.keeper.is_some()
    }

    pub fn world(&self) -> Option<Handle> {
        Some(self.world.get()).filter(|group| *group != 0)
    }

    /// Unless a collector wants this process, no call is counted.
    fn start() -> Option<&'static Self> {
        const WIPE_ON_FORK: usize = 18;
        static IS_TRIED: AtomicBool = AtomicBool::new(false);
        (!IS_TRIED.swap(true, AcqRel)).then_some(())?;
        let object = library::locate()?;
        let connections = Collector::all().map(|own| Some((own, own.connect()?)));
        connections.iter().any(Option::is_some).then_some(())?;
        // SAFETY: the page holds nothing else.
        unsafe {
            make(call::MADVISE, [pointer(&raw const LIVE), size_of_val(&LIVE), WIPE_ON_FORK])
        }
        .ok()?;
        let (file, board) = make_board()?;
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
        let rank = Self {
            board,
            library,
            byte: Word::new(0),
            end_key: threads::make_end_key(),
            outside_instructions: Word::new(0),
            inside: Default::default(),
            flags,
            keeper,
            is_unanswered: false.into(),
            has_threads: (flags & reply::THREADED != 0).into(),
            open: Word::new(0),
            world: Word::new(0),
            session: Word::new(0),
        };
        let place = system::allocate(size_of::<Self>())? as *mut Self;
        // SAFETY: it is new.
        unsafe { place.write(rank) };
        LIVE.0.rank.store(place, Release);
        Self::live().inspect(|rank| calls::calibrate(rank))
    }

    /// Asks the collector that counts instructions, and returns the counter that it sends.
    pub fn ask(&self, what: u32) -> Option<Descriptor> {
        let keeper = self.keeper?;
        self.has_threads.store(true, Relaxed);
        let may_ask = !self.is_unanswered.load(Relaxed) && !is_filtered();
        let reply = may_ask.then(|| keeper.connect()?.ask(what, None)).flatten();
        if reply.as_ref().is_none_or(|own| what == ask::LEND && own.counter.is_none()) {
            self.is_unanswered.fetch_or(reply.is_none(), Relaxed);
            self.board.header.uncounted.fetch_add(1, Relaxed);
        }
        reply?.counter
    }

    /// `MPI_Init` has succeeded, or `MPI_Session_init` with this session.
    pub fn open(&self, session: Option<Handle>) {
        let (library, header) = (&self.library, &self.board.header);
        let is_first = self.open.fetch_add(1, AcqRel) == 0;
        if self.world().is_none()
            && let Some(world) = library.world(session)
        {
            header.rank.set(library.rank(world).unwrap_or(0).into());
            header.world_size.set(library.size(world).unwrap_or(0).into());
            self.byte.set(library.byte().unwrap_or(0));
            self.session.set(session.unwrap_or(0));
            self.world.set(world);
        }
        if is_first && self.has_threads.load(Relaxed) {
            self.ask(ask::BEGIN);
        }
    }

    /// `MPI_Finalize` is about to be called, or `MPI_Session_finalize` with this session.
    pub fn close(&self, session: Option<Handle>) {
        if self.session.get() == session.unwrap_or(0) {
            let world = self.world.swap(0, AcqRel);
            (world != 0).then(|| self.library.free(world));
        }
        if self.open.fetch_update(AcqRel, Acquire, |own| own.checked_sub(1)) == Ok(1) {
            self.board.header.finalized_at.set(board::ticks());
            self.board.header.stage.set(stage::FINALIZED);
            if self.has_threads.load(Relaxed) {
                self.ask(ask::END);
            }
        }
    }

    pub fn is_open(&self) -> bool {
        self.open.get() != 0
    }
}

fn make_board() -> Option<(Descriptor, &'static Board)> {
    const CLOSE_ON_EXEC: usize = 1;
    const FILE_SIZE_LIMIT: usize = 1;
    let (bytes, mut limit) = (size_of::<Board>(), [0_usize; 2]);
    // SAFETY: the buffers outlive the calls, and zeros are a board.
    unsafe {
        // To pass that limit is a fatal signal.
        make(call::PRLIMIT, [0, FILE_SIZE_LIMIT, 0, pointer(&raw mut limit)]).ok()?;
        (limit[0] >= bytes).then_some(())?;
        let file = make(call::MEMFD_CREATE, [pointer(c"trident-mpi"), CLOSE_ON_EXEC]);
        let file = Descriptor(file.ok()?);
        make(call::FTRUNCATE, [file.0, bytes]).ok()?;
        let board = file.map(bytes, system::READ | system::WRITE)?;
        Some((file, &*(board as *const Board)))
    }
}
