//! The state that the wrapper keeps for each thread.

use core::arch::global_asm;
use core::cell::Cell;
use core::sync::atomic::Ordering::{AcqRel, Relaxed};

use super::counter::Counter;
use super::polls::Polls;
use super::random::Random;
use super::rank::{self, Rank};
use super::recorder::Recorder;
use super::stretches::Stretches;
use super::{SingleWriter, arch, libc, system};
use crate::protocol::{reply, request};
use crate::shared_totals::{self, Slot, Word};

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

/// All zeros is the state of a thread that has made no call.
pub struct Thread {
    /// An address in the stack frame of the thread's outermost MPI call, or zero between calls.
    pub outer: Cell<usize>,
    /// The export and the return address of the last call that was timed.
    pub last_call: Cell<[usize; 2]>,
    pub polls: Polls,
    pub stretches: Stretches,
    pub counter: Counter,
    /// The thread's slot in the shared totals, and that slot's number.
    pub slot: Cell<Option<&'static Slot>>,
    number: Cell<u16>,
    /// Whether the thread was started within `MPI_Init`, or by a thread that was.
    pub is_mpi_internal: Cell<bool>,
    /// The totals of the operation that the thread is in.
    pub totals: Cell<Option<&'static [Word; 3]>>,
    /// The thread's counter when it last left a call, and the application's instructions from then
    /// to the next call.
    pub left_instructions: Cell<u64>,
    pub between: Cell<u64>,
    pub random: Random,
}

impl Thread {
    #[inline]
    pub fn current() -> &'static Self {
        // SAFETY: the storage lives as long as the thread, and `Thread` is not `Sync`.
        unsafe { &*arch::thread_storage().cast() }
    }

    /// `None` until the thread has [joined](Self::join).
    #[inline]
    pub fn recorder(&self, rank: &Rank) -> Option<Recorder> {
        let (slot, is_traced) = (self.slot.get()?, rank.has(reply::TRACED));
        Some(Recorder { shared: rank.shared, slot, number: self.number.get(), is_traced })
    }

    /// Takes a slot, and asks for a counter. The first thread already has its counter.
    #[cold]
    pub fn join(&self, rank: &Rank) -> Option<Recorder> {
        let tid = if rank::is_filtered() { u32::MAX } else { system::thread_id() };
        let (header, tid) = (&rank.shared.header, tid.into());
        let claim = |slot: &Slot| slot.tid.compare_exchange(0, tid, AcqRel, Relaxed).is_ok();
        let Some(number) = rank.shared.slots.iter().position(claim) else {
            header.lost_entries.fetch_add(1, Relaxed);
            return None;
        };
        let slot = &rank.shared.slots[number];
        header.slots.fetch_max(number as u64 + 1, AcqRel);
        slot.since.set(shared_totals::ticks());
        slot.operation.set(0);
        self.slot.set(Some(slot));
        self.number.set(number as u16);
        self.random.0.set(shared_totals::ticks());
        if number != 0
            && let Some(counter) = rank.ask(request::GET_COUNTER)
        {
            self.counter.take(counter);
        }
        if let Some((key, set)) = rank.exit_key.zip(libc::SET_KEY.find()) {
            set(key, 1);
        }
        self.recorder(rank)
    }
}
