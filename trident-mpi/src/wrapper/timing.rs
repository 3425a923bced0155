//! Charges time and instructions to a call, or to the application between calls.
//!
//! The thread's counter is read first at an entry and last at a return. The same few instructions
//! of the wrapper therefore lie outside every call, and can be subtracted.

use core::sync::atomic::Ordering::Relaxed;

use super::arch::{Frame, stub};
use super::rank::{LIVE, Rank};
use super::recorder::{Message, Recorder};
use super::threads::Thread;
use super::{CALIBRATION, CALIBRATION_EXPORT, SingleWriter, next};
use crate::protocol::reply;
use crate::shared_totals::{self, Key, Slot, stage, total};
use crate::signature::Signature;

stub!(calibration_call, "call", CALIBRATION);

#[inline]
pub fn enter(
    thread: &Thread,
    rank: &Rank,
    recorder: &Recorder,
    signature: Signature,
    instructions: u64,
) {
    let (slot, operation, now) = (recorder.slot, signature.operation(), shared_totals::ticks());
    let passed = now.saturating_sub(slot.since.get());
    thread.between.set(0);
    if slot.operation.get() == 0 {
        let stretch = instructions.saturating_sub(thread.left_instructions.get());
        let overhead = stretch.min(rank.outside_instructions.get());
        thread.between.set(stretch - overhead);
        thread.polls.end_stretch(slot, [passed, stretch - overhead]);
        slot.since.set(now);
        slot.application_ticks.increase(passed);
        slot.excluded.increase(overhead);
    } else {
        // Either `MPI_Init` has not returned, or the wrapper did not see the last call end.
        settle(thread, recorder, Message::NONE, now);
        settle_instructions(thread, slot, instructions);
    }
    slot.entered_instructions.set(instructions);
    slot.operation.set(operation.into());
    slot.timed_calls.increase(1);
    let totals = recorder.totals(Key { what: total::CALLS, operation, number: 0 });
    totals[0].increase(1);
    thread.totals.set(Some(totals));
    if rank.has(reply::MARKED) {
        thread.stretches.end();
    }
}

/// Ends the thread's current call, if any, which will not return or not before others are made.
pub fn abandon() {
    let thread = Thread::current();
    let live = Rank::live().and_then(|rank| Some((rank, thread.recorder(rank)?)));
    match live.filter(|_| thread.outer.get() != 0 && thread.totals.get().is_some()) {
        Some((rank, recorder)) => {
            leave(thread, rank, &recorder, Message::NONE, shared_totals::ticks());
        }
        None => thread.outer.set(0),
    }
}

#[inline]
pub fn leave(thread: &Thread, rank: &Rank, recorder: &Recorder, message: Message, now: u64) {
    settle(thread, recorder, message, now);
    let is_open = rank.is_open();
    if is_open && rank.shared.header.stage.get() != stage::RUNNING {
        rank.shared.header.stage.set(stage::RUNNING);
    }
    // Untimed polls would be taken for the application's.
    if is_open && rank.has(reply::MARKED) && thread.polls.countdown.get() == 0 {
        thread.stretches.begin(&thread.random, now);
    }
    let instructions = thread.counter.read();
    settle_instructions(thread, recorder.slot, instructions);
    recorder.slot.entered_instructions.set(instructions);
    recorder.slot.operation.set(if is_open { 0 } else { Slot::AWAY });
    thread.outer.set(0);
}

/// Charges the time since the entry of the thread's current call.
#[inline]
fn settle(thread: &Thread, recorder: &Recorder, message: Message, now: u64) {
    let slot = recorder.slot;
    let ticks = now.saturating_sub(slot.since.get());
    let Some(totals) = thread.totals.get() else { return slot.since.set(now) };
    let operation = slot.operation.get() as u16;
    recorder.trace(total::CALLS, operation, message, [ticks, thread.between.get()]);
    slot.since.set(now);
    totals[1].increase(ticks);
    if recorder.shared.header.stage.get() == stage::RUNNING {
        slot.mpi_ticks.increase(ticks);
    }
}

#[inline]
fn settle_instructions(thread: &Thread, slot: &Slot, instructions: u64) {
    let inside = instructions.saturating_sub(slot.entered_instructions.get());
    thread.totals.take().inspect(|totals| totals[2].increase(inside));
    slot.excluded.increase(inside);
    thread.left_instructions.set(instructions);
}

/// Charges a timed poll's cost for each of the untimed polls before it.
pub fn end_poll(thread: &Thread, rank: &Rank, recorder: &Recorder, frame: &Frame, now: u64) {
    let (slot, polls) = (recorder.slot, &thread.polls);
    let Some(totals) = thread.totals.get().filter(|_| !rank.has(reply::EXACT)) else { return };
    let whole = [
        now.saturating_sub(slot.since.get()),
        thread.counter.read().saturating_sub(slot.entered_instructions.get()),
    ];
    let [ticks, instructions] =
        polls.weigh([0, 1].map(|at| whole[at].saturating_sub(rank.inside[at].get())));
    slot.application_ticks.increase(ticks.wrapping_neg());
    slot.mpi_ticks.increase(ticks);
    slot.excluded.increase(instructions);
    totals[1].increase(ticks);
    totals[2].increase(instructions);

    polls.counts[frame.export].set(Some(&totals[0]));
    let target = next::target(frame.export, frame.return_address);
    LIVE.0.polls[frame.export].store(target.unwrap_or(0), Relaxed);
    polls.choose_next(&thread.random, now);
}

/// Measures what the wrapper adds to a call, on calls that do nothing.
pub fn calibrate(rank: &Rank) {
    const ROUNDS: usize = 16;
    let thread = Thread::current();
    let Some(recorder) = thread.join(rank) else { return };
    let key =
        Key { what: total::CALLS, operation: CALIBRATION_EXPORT.signature.operation(), number: 0 };
    let (slot, totals) = (recorder.slot, recorder.totals(key));
    slot.operation.set(Slot::AWAY);
    let mut least = [u64::MAX; 4];
    for _ in 0..ROUNDS {
        let before =
            [shared_totals::ticks(), slot.excluded.get(), totals[1].get(), totals[2].get()];
        calibration_call();
        let first = slot.excluded.get();
        calibration_call();
        let after = [shared_totals::ticks(), slot.excluded.get(), totals[1].get(), totals[2].get()];
        let mut each = [0, 1, 2, 3].map(|at| after[at].wrapping_sub(before[at]) / 2);
        // Outside a call lie the instructions excluded for the second, minus those inside it.
        each[1] = (after[1] - first).saturating_sub(each[3]);
        least = [0, 1, 2, 3].map(|at| least[at].min(each[at]));
    }
    rank.shared.header.call_ticks.set(least[0]);
    rank.outside_instructions.set(least[1]);
    rank.inside.iter().zip(&least[2..]).for_each(|(cost, least)| cost.set(*least));
}
