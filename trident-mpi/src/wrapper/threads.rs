//! The state that the wrapper keeps for each thread.

use core::{
    arch::global_asm,
    cell::Cell,
    sync::atomic::Ordering::{AcqRel, Relaxed},
};

use super::{
    Owned, arch,
    counter::Counter,
    libc,
    polls::Polls,
    random::Random,
    rank::{self, Rank},
    stretches::Stretches,
    system,
    tally::Tally,
};
use crate::{
    board::{self, Slot, Word},
    talk::{ask, reply},
};

// Stable Rust has no thread-local storage without the standard library.
global_asm!(
    r#"
    .pushsection .tbss, "awT", @nobits
    .balign 16
    .globl trident_mpi_thread
    .hidden trident_mpi_thread
trident_mpi_thread:
    .zero {}
    .popsection
    "#,
    const size_of::<Thread>(),
);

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
    pub slot: Cell<Option<&'static Slot>>,
    number: Cell<u16>,
    /// `MPI_Init` has started it, or such a thread has.
    pub is_librarys: Cell<bool>,
    /// Those of the call that it is in.
    pub totals: Cell<Option<&'static [Word; 3]>>,
    /// Its counter when it last left a call, and the application's instructions from then to the next.
    pub left_instructions: Cell<u64>,
    pub between: Cell<u64>,
    pub random: Random,
}

impl Thread {
    #[inline]
    pub fn own() -> &'static Self {
        // SAFETY: it lives as long as the thread, and cannot be sent to another.
        unsafe { &*arch::thread_storage().cast() }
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
        self.random.0.set(board::ticks());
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
