//! Charges time and instructions to a call, or to the application between calls.
//!
//! The thread's counter is read first at an entry and last at a return. The same few instructions
//! of the wrapper therefore lie outside every call, and can be subtracted.

use core::sync::atomic::Ordering::Relaxed;

use super::{
    Owned, TRIAL, TRIAL_EXPORT,
    arch::{Frame, stub},
    next,
    rank::{LIVE, Rank},
    tally::{Message, Tally},
    threads::Thread,
};
use crate::{
    board::{self, Key, Slot, stage, total},
    signature::Signature,
    talk::reply,
};

stub!(trial, "call", TRIAL);

#[inline]
pub fn enter(thread: &Thread, rank: &Rank, tally: &Tally, signature: Signature, instructions: u64) {
    let (slot, operation, now) = (tally.slot, signature.operation(), board::ticks());
    let passed = now.saturating_sub(slot.since.get());
    thread.between.set(0);
    if slot.operation.get() == 0 {
        let stretch = instructions.saturating_sub(thread.left_instructions.get());
        let ours = stretch.min(rank.outside_instructions.get());
        thread.between.set(stretch - ours);
        thread.polls.end_stretch(slot, [passed, stretch - ours]);
        slot.since.set(now);
        slot.application_ticks.grow(passed);
        slot.excluded.grow(ours);
    } else {
        // It is before `MPI_Init`, or the last call was left in a way that we did not see.
        settle(thread, tally, Message::NONE, now);
        settle_instructions(thread, slot, instructions);
    }
    slot.entered_instructions.set(instructions);
    slot.operation.set(operation.into());
    slot.timed_calls.grow(1);
    let totals = tally.totals(Key { what: total::CALLS, operation, number: 0 });
    totals[0].grow(1);
    thread.totals.set(Some(totals));
    if rank.has(reply::MARKED) {
        thread.stretches.end();
    }
}

/// The call that the thread is in, if any, will not return, or not before others are made.
pub fn abandon() {
    let thread = Thread::own();
    let live = Rank::live().and_then(|rank| Some((rank, thread.tally(rank)?)));
    match live.filter(|_| thread.outer.get() != 0 && thread.totals.get().is_some()) {
        Some((rank, tally)) => leave(thread, rank, &tally, Message::NONE, board::ticks()),
        None => thread.outer.set(0),
    }
}

#[inline]
pub fn leave(thread: &Thread, rank: &Rank, tally: &Tally, message: Message, now: u64) {
    settle(thread, tally, message, now);
    let is_open = rank.is_open();
    if is_open && rank.board.header.stage.get() != stage::RUNNING {
        rank.board.header.stage.set(stage::RUNNING);
    }
    // Untimed polls would be taken for the application's.
    if is_open && rank.has(reply::MARKED) && thread.polls.countdown.get() == 0 {
        thread.stretches.begin(&thread.random, now);
    }
    let instructions = thread.counter.read();
    settle_instructions(thread, tally.slot, instructions);
    tally.slot.entered_instructions.set(instructions);
    tally.slot.operation.set(if is_open { 0 } else { Slot::AWAY });
    thread.outer.set(0);
}

/// Charges the time since its entry to the call that the thread is in.
#[inline]
fn settle(thread: &Thread, tally: &Tally, message: Message, now: u64) {
    let slot = tally.slot;
    let ticks = now.saturating_sub(slot.since.get());
    let Some(totals) = thread.totals.get() else { return slot.since.set(now) };
    let operation = slot.operation.get() as u16;
    tally.trace(total::CALLS, operation, message, [ticks, thread.between.get()]);
    slot.since.set(now);
    totals[1].grow(ticks);
    if tally.board.header.stage.get() == stage::RUNNING {
        slot.mpi_ticks.grow(ticks);
    }
}

#[inline]
fn settle_instructions(thread: &Thread, slot: &Slot, instructions: u64) {
    let inside = instructions.saturating_sub(slot.entered_instructions.get());
    thread.totals.take().inspect(|totals| totals[2].grow(inside));
    slot.excluded.grow(inside);
    thread.left_instructions.set(instructions);
}

pub fn end_poll(thread: &Thread, rank: &Rank, tally: &Tally, frame: &Frame, now: u64) {
    let (slot, polls) = (tally.slot, &thread.polls);
    let Some(totals) = thread.totals.get().filter(|_| !rank.has(reply::EXACT)) else { return };
    let whole = [
        now.saturating_sub(slot.since.get()),
        thread.counter.read().saturating_sub(slot.entered_instructions.get()),
    ];
    let [ticks, instructions] =
        polls.weigh([0, 1].map(|at| whole[at].saturating_sub(rank.inside[at].get())));
    slot.application_ticks.grow(ticks.wrapping_neg());
    slot.mpi_ticks.grow(ticks);
    slot.excluded.grow(instructions);
    totals[1].grow(ticks);
    totals[2].grow(instructions);

    polls.counts[frame.export].set(Some(&totals[0]));
    let target = next::target(frame.export, frame.return_address);
    LIVE.0.polls[frame.export].store(target.unwrap_or(0), Relaxed);
    polls.choose_next(&thread.random, now);
}

/// Measures what we add to a call, on calls that do nothing.
pub fn calibrate(rank: &Rank) {
    const ROUNDS: usize = 16;
    let thread = Thread::own();
    let Some(tally) = thread.join(rank) else { return };
    let key = Key { what: total::CALLS, operation: TRIAL_EXPORT.signature.operation(), number: 0 };
    let (slot, totals) = (tally.slot, tally.totals(key));
    slot.operation.set(Slot::AWAY);
    let mut least = [u64::MAX; 4];
    for _ in 0..ROUNDS {
        let before = [board::ticks(), slot.excluded.get(), totals[1].get(), totals[2].get()];
        trial();
        let first = slot.excluded.get();
        trial();
        let after = [board::ticks(), slot.excluded.get(), totals[1].get(), totals[2].get()];
        let mut each = [0, 1, 2, 3].map(|at| after[at].wrapping_sub(before[at]) / 2);
        // All that was excluded for the second call, less what lay inside it.
        each[1] = (after[1] - first).saturating_sub(each[3]);
        least = [0, 1, 2, 3].map(|at| least[at].min(each[at]));
    }
    rank.board.header.call_ticks.set(least[0]);
    rank.outside_instructions.set(least[1]);
    rank.inside.iter().zip(&least[2..]).for_each(|(own, least)| own.set(*least));
}
