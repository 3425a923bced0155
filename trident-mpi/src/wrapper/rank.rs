//! The process as a rank: from its first `MPI_Init` to its last `MPI_Finalize`.

use core::ptr;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

use super::arch::Page;
use super::collectors::Collector;
use super::library::{Handle, Library};
use super::system::{self, Descriptor};
use super::{SingleWriter, polls};
use crate::protocol::{reply, request};
use crate::shared_totals::{self, SharedTotals, Word, stage};

/// In `Rank::sources`, this stands for `MPI_Init`. Any other non-zero value is a session.
const INIT: u64 = 1;

#[repr(C)]
pub struct Live {
    /// The target of each poll, for `trident_mpi_poll`. It is zero until that poll has been timed.
    pub polls: [AtomicUsize; polls::EXPORTS],
    pub rank: AtomicPtr<Rank>,
}

/// The kernel clears this page in the child of any kind of fork (`MADV_WIPEONFORK`), so the child
/// leaves the shared totals alone.
pub static LIVE: Page<Live> = Page(Live {
    polls: [const { AtomicUsize::new(0) }; polls::EXPORTS],
    rank: AtomicPtr::new(ptr::null_mut()),
});

pub struct Rank {
    pub shared: &'static SharedTotals,
    pub library: Library,
    pub byte: Word,
    pub exit_key: Option<u32>,
    /// What the wrapper adds to a call: instructions outside it, and ticks and instructions inside.
    pub outside_instructions: Word,
    pub inside: [Word; 2],
    /// The bits of the collectors' [`reply`].
    flags: u8,
    /// The collector that counts this rank's instructions.
    counter_source: Option<Collector>,
    has_timed_out: AtomicBool,
    has_threads: AtomicBool,
    /// The calls of `MPI_Init` or `MPI_Session_init` that have not been finalized.
    open: Word,
    /// The group of all ranks, or zero.
    world: Word,
    /// The start of MPI that `world` comes from, and another open one that can replace it.
    sources: [Word; 2],
    nulls: [Word; 3],
    is_thread_multiple: AtomicBool,
}

/// Whether the program has a seccomp filter, which may kill it for a system call of the wrapper's.
pub static IS_FILTERED: AtomicBool = AtomicBool::new(false);

pub fn is_filtered() -> bool {
    IS_FILTERED.load(Relaxed)
}

impl Rank {
    #[inline]
    pub fn live() -> Option<&'static Self> {
        // SAFETY: the rank is never freed, and only its atomics change.
        unsafe { LIVE.0.rank.load(Acquire).as_ref() }
    }

    pub fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    pub fn counts_instructions(&self) -> bool {
        self.counter_source.is_some()
    }

    pub fn world(&self) -> Option<Handle> {
        Some(self.world.get()).filter(|group| *group != 0)
    }

    /// Whether several threads may be in MPI calls at once.
    pub fn has_threads_in_calls(&self) -> bool {
        self.is_thread_multiple.load(Relaxed) && self.is_open()
    }

    /// Reads an argument as a handle, unless it is null. Asking MPI about a null handle would raise
    /// an error that the program did not cause.
    #[inline]
    pub fn unless_null(&self, word: u64) -> Option<Handle> {
        let handle = self.library.handle(word);
        (handle != 0 && self.nulls.iter().all(|null| null.get() != handle)).then_some(handle)
    }

    /// Makes this process a rank whose calls are counted.
    pub fn publish(
        shared: &'static SharedTotals,
        library: Library,
        flags: u8,
        counter_source: Option<Collector>,
        exit_key: Option<u32>,
    ) -> Option<&'static Self> {
        let rank = Self {
            shared,
            library,
            byte: Word::new(0),
            exit_key,
            outside_instructions: Word::new(0),
            inside: Default::default(),
            flags,
            counter_source,
            has_timed_out: false.into(),
            has_threads: (flags & reply::THREADED != 0).into(),
            open: Word::new(0),
            world: Word::new(0),
            sources: Default::default(),
            nulls: Default::default(),
            is_thread_multiple: false.into(),
        };
        let place = system::allocate(size_of::<Self>())? as *mut Self;
        // SAFETY: the memory is new, and large enough.
        unsafe { place.write(rank) };
        LIVE.0.rank.store(place, Release);
        Self::live()
    }

    /// Asks the collector that counts instructions, and returns the counter that it sends.
    pub fn ask(&self, what: u32) -> Option<Descriptor> {
        let counter_source = self.counter_source?;
        self.has_threads.store(true, Relaxed);
        let may_ask = !self.has_timed_out.load(Relaxed) && !is_filtered();
        let reply = may_ask.then(|| counter_source.connect()?.ask(what, None)).flatten();
        if reply
            .as_ref()
            .is_none_or(|reply| what == request::GET_COUNTER && reply.counter.is_none())
        {
            self.has_timed_out.fetch_or(reply.is_none(), Relaxed);
            self.shared.header.uncounted.fetch_add(1, Relaxed);
        }
        reply?.counter
    }

    /// Call this when `MPI_Init` has succeeded, or `MPI_Session_init` with this session.
    pub fn open(&self, session: Option<Handle>) {
        let is_first = self.open.fetch_add(1, AcqRel) == 0;
        self.sources[1].set(session.unwrap_or(INIT));
        self.find_world();
        let is_multiple =
            session.is_some() || self.world().is_some() && self.library.is_thread_multiple();
        self.is_thread_multiple.fetch_or(is_multiple, Relaxed);
        if is_first && self.has_threads.load(Relaxed) {
            self.ask(request::BEGIN);
        }
    }

    /// Call this before `MPI_Finalize`, or before `MPI_Session_finalize` with this session.
    pub fn close(&self, session: Option<Handle>) {
        let [used, _] = self
            .sources
            .each_ref()
            .map(|source| source.compare_exchange(session.unwrap_or(INIT), 0, AcqRel, Relaxed));
        if let (Ok(_), Some(world)) = (used, self.world()) {
            self.world.set(0);
            self.library.free(world);
            self.find_world();
        }
        if self.open.fetch_update(AcqRel, Acquire, |count| count.checked_sub(1)) == Ok(1) {
            self.shared.header.finalized_at.set(shared_totals::ticks());
            self.shared.header.stage.set(stage::FINALIZED);
            if self.has_threads.load(Relaxed) {
                self.ask(request::END);
            }
        }
    }

    fn find_world(&self) -> Option<()> {
        let (library, header) = (&self.library, &self.shared.header);
        let source = self
            .world()
            .is_none()
            .then(|| self.sources[1].swap(0, AcqRel))
            .filter(|source| *source != 0)?;
        let world = library.world((source != INIT).then_some(source))?;
        header.rank.set(library.rank(world).unwrap_or(0).into());
        header.world_size.set(library.size(world).unwrap_or(0).into());
        self.byte.set(library.byte().unwrap_or(0));
        self.nulls.iter().zip(library.nulls()).for_each(|(stored, null)| stored.set(null));
        self.sources[0].set(source);
        self.world.set(world);
        Some(())
    }

    pub fn is_open(&self) -> bool {
        self.open.get() != 0
    }
}
