//! Tells whether a call is made inside another.
//!
//! The wrapper sees exceptions and the C library's jumps. But a coroutine library with its own
//! context switch leaves a call unseen, so a call that seems to be in progress may be on another
//! stack, or be over.

use super::arch::Frame;
use super::elf;
use super::threads::Thread;

/// A callback runs at most this far below its call on the stack. A coroutine's stack is further
/// away.
const CALLBACK_DEPTH: usize = 12 << 10;
/// A call that MPI or a tool makes within another is at most this far below it.
const LIBRARY_DEPTH: usize = 256 << 10;

#[inline]
pub fn is_nested(thread: &Thread, frame: &Frame) -> bool {
    let depth = thread.outer.get().checked_sub(frame.address() + 1);
    thread.is_mpi_internal.get() || depth.is_some_and(|depth| is_beneath(thread, frame, depth))
}

fn is_beneath(thread: &Thread, frame: &Frame, depth: usize) -> bool {
    let [export, caller] = thread.last_call.get();
    // A poll that is not timed has no frame.
    let is_intact = || {
        // SAFETY: the address is so near that it is on this stack or the adjacent one.
        thread.totals.get().is_none()
            || unsafe { Frame::call_at(thread.outer.get()) } == [export, caller]
    };
    let is_from_application = || {
        let object = elf::holding(frame.return_address);
        object.is_none_or(|object| {
            object.holds(caller) || Some(object) == elf::find_map(|program| Some(*program))
        })
    };
    match depth {
        ..CALLBACK_DEPTH => is_intact(),
        CALLBACK_DEPTH..LIBRARY_DEPTH => !is_from_application(),
        // A user's wrapper passes `MPI_X` on to `PMPI_X`, from a frame of any size.
        _ => frame.export == export + 1 && frame.export % 2 == 1,
    }
}
