//! Notices when threads start and end.

use super::arch::{Destination, Frame, stub};
use super::rank::Rank;
use super::recorder::Recorder;
use super::threads::Thread;
use super::{NEW_THREAD, SingleWriter, libc, timing};
use crate::protocol::request;

stub!(new_thread, "call", NEW_THREAD);

/// Makes the pthread key whose destructor runs when a thread ends.
pub fn make_exit_key() -> Option<u32> {
    extern "C" fn end(_: usize) {
        let thread = Thread::current();
        timing::abandon();
        let Some(Recorder { slot, number, .. }) =
            Rank::live().and_then(|rank| thread.recorder(rank))
        else {
            return;
        };
        // Later destructors may call MPI again. The first thread keeps its slot, because its time
        // is the rank's, and the rank continues.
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

/// The function that the program gave a new thread to run.
struct Start {
    routine: usize,
    argument: usize,
    is_mpi_internal: bool,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_create(
    made: usize,
    attributes: usize,
    routine: usize,
    argument: usize,
) -> i32 {
    // SAFETY: the program's arguments go to the function that it called.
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

/// Makes the new thread pass through [`begin`], if it is MPI's own or needs a counter.
fn start(routine: usize, argument: usize, next: impl FnOnce(usize, usize) -> i32) -> i32 {
    let (rank, creator) = (Rank::live(), Thread::current());
    let is_in_init = creator.outer.get() != 0 && rank.is_some_and(|rank| !rank.is_open());
    let is_mpi_internal = is_in_init || creator.is_mpi_internal.get();
    let matters = is_mpi_internal || rank.is_some_and(Rank::counts_instructions);
    let start = matters.then(|| libc::calloc(1, size_of::<Start>()).cast::<Start>());
    let Some(start) = start.filter(|start| !start.is_null()) else {
        return next(routine, argument);
    };
    // SAFETY: the memory is new. The thread frees it, unless the thread cannot be started.
    unsafe {
        start.write(Start { routine, argument, is_mpi_internal });
        let failure = next(new_thread as *const () as usize, start as usize);
        if failure != 0 {
            libc::free(start.cast());
        }
        failure
    }
}

/// Runs in the new thread, which waits for its counter so that none of its work is missed.
pub fn begin(frame: &mut Frame) -> Destination {
    let start = frame.argument(1) as *mut Start;
    // SAFETY: the argument is the pointer that `start` passed.
    let Start { routine, argument, is_mpi_internal } = unsafe { start.read() };
    // SAFETY: as above.
    unsafe { libc::free(start.cast()) };
    Thread::current().is_mpi_internal.set(is_mpi_internal);
    Rank::live().filter(|_| !is_mpi_internal).map(|rank| rank.ask(request::NEW_THREAD));
    frame.registers[0] = argument as u64;
    Destination::jump(routine)
}
