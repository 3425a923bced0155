//! Each thread's own state, and the starts and ends of threads.

use core::{
    cell::Cell,
    sync::atomic::Ordering::{AcqRel, Relaxed},
};

use super::{
    Owned,
    arch::{self, Frame, Onward},
    calls,
    counter::Counter,
    hooks, libc,
    polls::Polls,
    rank::{self, Rank},
    stretches::Stretches,
    system,
    tally::Tally,
};
use crate::{
    board::{self, Slot, Word},
    talk::{ask, reply},
};

/// Zeros are a thread that has made no call.
pub struct Thread {
    /// An address on the stack of the call that it is in, or zero.
    pub outer: Cell<usize>,
    /// The export and the return address of the last call that was timed.
    pub last_call: Cell<[usize; 2]>,
    pub polls: Polls,
    pub stretches: Stretches,
    pub counter: Counter,
    /// Its slot, and the number of that.
    slot: Cell<Option<&'static Slot>>,
    number: Cell<u16>,
    /// `MPI_Init` has started it, or such a thread has.
    pub is_librarys: Cell<bool>,
    /// Those of the call that it is in.
    pub totals: Cell<Option<&'static [Word; 3]>>,
    /// Its counter when it last left a call, and the application's instructions from then to the next.
    pub left_instructions: Cell<u64>,
    pub between: Cell<u64>,
    seed: Cell<u64>,
}

impl Thread {
    #[inline]
    pub fn own() -> &'static Self {
        // SAFETY: it lives as long as the thread, and cannot be sent to another.
        unsafe { &*arch::thread() }
    }

    pub fn random(&self) -> u64 {
        self.seed.update(|own| own.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1));
        self.seed.get() >> 32
    }

    /// `None` until it has [joined](Self::join).
    #[inline]
    pub fn tally(&self, rank: &Rank) -> Option<Tally> {
        let (slot, is_traced) = (self.slot.get()?, rank.has(reply::TRACED));
        Some(Tally { board: rank.board, slot, number: self.number.get(), is_traced })
    }

    /// Takes a slot, and a counter unless it is the first thread, which has its own already.
    #[cold]
    pub fn join(&self, rank: &Rank) -> Option<Tally> {
        let tid = if rank::is_filtered() { u32::MAX } else { system::thread_id() };
        let (header, tid) = (&rank.board.header, tid.into());
        let claim = |slot: &Slot| slot.tid.compare_exchange(0, tid, AcqRel, Relaxed).is_ok();
        let Some(number) = rank.board.slots.iter().position(claim) else {
            header.lost_entries.fetch_add(1, Relaxed);
            return None;
        };
        let slot = &rank.board.slots[number];
        header.slots.fetch_max(number as u64 + 1, AcqRel);
        slot.since.set(board::ticks());
        slot.operation.set(0);
        self.slot.set(Some(slot));
        self.number.set(number as u16);
        self.seed.set(board::ticks());
        if number != 0
            && let Some(counter) = rank.ask(ask::LEND)
        {
            self.counter.take(counter);
        }
        if let Some((key, set)) = rank.end_key.zip(libc::SET_KEY.find()) {
            set(key, 1);
        }
        self.tally(rank)
    }
}

/// The key whose destructor tells of a thread's end.
pub fn make_end_key() -> Option<u32> {
    extern "C" fn end(_: usize) {
        let thread = Thread::own();
        calls::abandon();
        let Some(Tally { slot, number, .. }) = Rank::live().and_then(|rank| thread.tally(rank))
        else {
            return;
        };
        // Later destructors may call again. The first thread's time is the rank's, which goes on.
        if number != 0 {
            thread.counter.close();
            thread.slot.set(None);
            thread.polls.counts.iter().for_each(|count| count.set(None));
            slot.tid.set(0);
        }
    }
    let mut key = 0;
    (libc::MAKE_KEY.find()?(&mut key, end) == 0).then_some(key)
}

/// What a new thread was to run.
struct Start {
    routine: usize,
    argument: usize,
    is_librarys: bool,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_create(
    made: usize,
    attributes: usize,
    routine: usize,
    argument: usize,
) -> i32 {
    // SAFETY: the program's arguments go where it meant them to.
    start(routine, argument, |routine, argument| unsafe {
        libc::START_THREAD.get()(made, attributes, routine, argument)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn thrd_create(made: usize, routine: usize, argument: usize) -> i32 {
    // SAFETY: as above.
    start(routine, argument, |routine, argument| unsafe {
        libc::START_C11_THREAD.get()(made, routine, argument)
    })
}

/// Has the thread pass through [`begin`], if that matters.
fn start(routine: usize, argument: usize, next: impl FnOnce(usize, usize) -> i32) -> i32 {
    let (rank, creator) = (Rank::live(), Thread::own());
    let is_in_init = creator.outer.get() != 0 && rank.is_some_and(|rank| !rank.is_open());
    let is_librarys = is_in_init || creator.is_librarys.get();
    let matters = is_librarys || rank.is_some_and(Rank::counts_instructions);
    let start = matters.then(|| libc::calloc(1, size_of::<Start>()).cast::<Start>());
    let Some(start) = start.filter(|own| !own.is_null()) else { return next(routine, argument) };
    // SAFETY: it is new, and the thread frees it if there is one.
    unsafe {
        start.write(Start { routine, argument, is_librarys });
        let failure = next(hooks::new_thread as *const () as usize, start as usize);
        if failure != 0 {
            libc::free(start.cast());
        }
        failure
    }
}

/// In the new thread, which waits for its counter so that none of its work is missed.
pub fn begin(frame: &mut Frame) -> Onward {
    let start = frame.argument(1) as *mut Start;
    // SAFETY: it is the one from above.
    let Start { routine, argument, is_librarys } = unsafe { start.read() };
    // SAFETY: as above.
    unsafe { libc::free(start.cast()) };
    Thread::own().is_librarys.set(is_librarys);
    Rank::live().filter(|_| !is_librarys).map(|rank| rank.ask(ask::COUNT));
    frame.registers[0] = argument as u64;
    Onward::jump(routine)
}
