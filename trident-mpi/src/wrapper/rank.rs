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
    collectors::Collector,
    library::{Handle, Library},
    polls,
    system::{self, Descriptor},
};
use crate::{
    board::{self, Board, Word, stage},
    talk::{ask, reply},
};

/// As a source of the world: `MPI_Init`. Any other but zero is a session.
const INIT: u64 = 1;

#[repr(C)]
pub struct Live {
    /// Where a poll goes that need not be timed.
    pub polls: [AtomicUsize; polls::EXPORTS],
    pub rank: AtomicPtr<Rank>,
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
    /// The group of all ranks, or zero; the start of MPI that it is from, and another that is open.
    world: Word,
    sources: [Word; 2],
    nulls: [Word; 3],
    is_thread_multiple: AtomicBool,
}

/// The program has put itself under a seccomp filter, which may end it for a call of ours.
pub static IS_FILTERED: AtomicBool = AtomicBool::new(false);

pub fn is_filtered() -> bool {
    IS_FILTERED.load(Relaxed)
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

    /// Whether several may be in calls at once.
    pub fn has_threads_in_calls(&self) -> bool {
        self.is_thread_multiple.load(Relaxed) && self.is_open()
    }

    /// Of an argument that is a handle. To ask MPI about a null one would be an error of its own.
    #[inline]
    pub fn unless_null(&self, word: u64) -> Option<Handle> {
        let handle = self.library.handle(word);
        (handle != 0 && self.nulls.iter().all(|own| own.get() != handle)).then_some(handle)
    }

    /// Makes this process a rank whose calls are counted.
    pub fn publish(
        board: &'static Board,
        library: Library,
        flags: u8,
        keeper: Option<Collector>,
        end_key: Option<u32>,
    ) -> Option<&'static Self> {
        let rank = Self {
            board,
            library,
            byte: Word::new(0),
            end_key,
            outside_instructions: Word::new(0),
            inside: Default::default(),
            flags,
            keeper,
            is_unanswered: false.into(),
            has_threads: (flags & reply::THREADED != 0).into(),
            open: Word::new(0),
            world: Word::new(0),
            sources: Default::default(),
            nulls: Default::default(),
            is_thread_multiple: false.into(),
        };
        let place = system::allocate(size_of::<Self>())? as *mut Self;
        // SAFETY: it is new.
        unsafe { place.write(rank) };
        LIVE.0.rank.store(place, Release);
        Self::live()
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
        let is_first = self.open.fetch_add(1, AcqRel) == 0;
        self.sources[1].set(session.unwrap_or(INIT));
        self.find_world();
        let is_multiple =
            session.is_some() || self.world().is_some() && self.library.is_thread_multiple();
        self.is_thread_multiple.fetch_or(is_multiple, Relaxed);
        if is_first && self.has_threads.load(Relaxed) {
            self.ask(ask::BEGIN);
        }
    }

    /// `MPI_Finalize` is about to be called, or `MPI_Session_finalize` with this session.
    pub fn close(&self, session: Option<Handle>) {
        let [used, _] = self
            .sources
            .each_ref()
            .map(|own| own.compare_exchange(session.unwrap_or(INIT), 0, AcqRel, Relaxed));
        if let (Ok(_), Some(world)) = (used, self.world()) {
            self.world.set(0);
            self.library.free(world);
            self.find_world();
        }
        if self.open.fetch_update(AcqRel, Acquire, |own| own.checked_sub(1)) == Ok(1) {
            self.board.header.finalized_at.set(board::ticks());
            self.board.header.stage.set(stage::FINALIZED);
            if self.has_threads.load(Relaxed) {
                self.ask(ask::END);
            }
        }
    }

    fn find_world(&self) -> Option<()> {
        let (library, header) = (&self.library, &self.board.header);
        let source = self
            .world()
            .is_none()
            .then(|| self.sources[1].swap(0, AcqRel))
            .filter(|own| *own != 0)?;
        let world = library.world((source != INIT).then_some(source))?;
        header.rank.set(library.rank(world).unwrap_or(0).into());
        header.world_size.set(library.size(world).unwrap_or(0).into());
        self.byte.set(library.byte().unwrap_or(0));
        self.nulls.iter().zip(library.nulls()).for_each(|(own, null)| own.set(null));
        self.sources[0].set(source);
        self.world.set(world);
        Some(())
    }

    pub fn is_open(&self) -> bool {
        self.open.get() != 0
    }
}
