//! Tells whether a call is made inside another.
//!
//! We hear of exceptions, and of the C library's jumps. A coroutine library with a switch of its own
//! leaves a call unseen, so one that seems to go on may be on another stack, or over.

use super::{arch::Frame, elf, threads::Thread};

/// A callback runs at most so far beneath its call. Another coroutine's stack is further away.
const CALLBACK_DEPTH: usize = 12 << 10;
/// And a call of MPI's own, or of a tool's, so far.
const LIBRARY_DEPTH: usize = 256 << 10;

#[inline]
pub fn is_nested(thread: &Thread, frame: &Frame) -> bool {
    let depth = thread.outer.get().checked_sub(frame.address() + 1);
    thread.is_librarys.get() || depth.is_some_and(|depth| is_beneath(thread, frame, depth))
}

fn is_beneath(thread: &Thread, frame: &Frame, depth: usize) -> bool {
    let [export, caller] = thread.last_call.get();
    // A poll that is not timed has no frame.
    let is_intact = || {
        // SAFETY: it is so near that it is on our stack or the next.
        thread.totals.get().is_none()
            || unsafe { Frame::call_at(thread.outer.get()) } == [export, caller]
    };
    let is_applications = || {
        let own = elf::holding(frame.return_address);
        own.is_none_or(|own| {
            own.holds(caller) || Some(own) == elf::find_map(|program| Some(*program))
        })
    };
    match depth {
        ..CALLBACK_DEPTH => is_intact(),
        CALLBACK_DEPTH..LIBRARY_DEPTH => !is_applications(),
        // A user's wrapper passes a call on to its second name, from a frame of any size.
        _ => frame.export == export + 1 && frame.export % 2 == 1,
    }
}
