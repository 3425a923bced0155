//! Notices when threads start and end.

use super::{
    NEW_THREAD, Owned,
    arch::{Frame, Onward, stub},
    libc,
    rank::Rank,
    tally::Tally,
    threads::Thread,
    timing,
};
use crate::talk::ask;

stub!(new_thread, "call", NEW_THREAD);

/// The key whose destructor tells of a thread's end.
pub fn make_end_key() -> Option<u32> {
    extern "C" fn end(_: usize) {
        let thread = Thread::own();
        timing::abandon();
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
        let failure = next(new_thread as *const () as usize, start as usize);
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
