//! Persistent requests, whose messages move each time that they are started.

use core::{ptr, slice};

use super::Call;
use crate::{
    board::{UNKNOWN, UNKNOWN_NUMBER},
    signature::{IDLE, Role, STARTER},
    wrapper::{
        arch::Kept,
        handles::{self, Class},
        libc,
        tally::{Message, Tally},
    },
};

impl Call<'_> {
    /// The call has made a request for this message.
    pub fn remember_request(&self, tally: &Tally, message: Option<Message>) {
        // Only a collective has a buffer that can be in place.
        let own = if self.has(Role::Buffer) { self.signature.operation().into() } else { STARTER };
        remember(
            tally,
            self.out(0),
            message.map_or([IDLE, 0, 0], |it| [own, it.bytes, it.peer.into()]),
        );
    }

    /// Before `MPI_Start`, in which Open MPI replaces a request that it is still using. Keeps how
    /// many there are, and the only one or a list of them.
    pub fn note_requests(&self) -> Kept {
        match self.number(Role::Count).unwrap_or(0) {
            count @ ..=1 => [count, if count == 1 { self.out(0) } else { 0 }, 0],
            count => {
                let list = libc::calloc(count as usize, 8).cast::<u64>();
                let count = if list.is_null() { 0 } else { count };
                // SAFETY: it has that length.
                (0..count).for_each(|at| unsafe { list.add(at as usize).write(self.out(at)) });
                [count, list as u64, 0]
            }
        }
    }

    /// After it. Returns the message that goes with the call in the trace.
    pub fn count_started(&self, tally: &Tally, has_succeeded: bool) -> Option<Message> {
        let [count, only_or_list, _] = self.frame.kept;
        let list =
            if count > 1 { only_or_list as *const u64 } else { ptr::from_ref(&only_or_list) };
        // SAFETY: it is the one from above.
        let before = unsafe { slice::from_raw_parts(list, count as usize) };
        let mut message = None;
        for (at, before) in (0..).zip(before).filter(|_| has_succeeded) {
            message = self.start(tally, *before, self.out(at));
            if let Some(own) = message.take_if(|_| self.has(Role::Count)) {
                tally.trace_started(self.signature.operation(), own);
            }
        }
        if count > 1 {
            // SAFETY: as above.
            unsafe { libc::free(only_or_list as _) };
        }
        message
    }

    /// A request whose making was not counted may move anything.
    fn start(&self, tally: &Tally, before: u64, now: u64) -> Option<Message> {
        let unknown = [STARTER, UNKNOWN, UNKNOWN_NUMBER.into()];
        let words @ [operation, bytes, peer] =
            handles::find(Class::Request, before).unwrap_or(unknown);
        if now != before {
            handles::forget(before);
            remember(tally, now, words);
        }
        let operation = match operation {
            IDLE => return None,
            STARTER => self.signature.operation(),
            own => own as u16,
        };
        let message = Message { bytes, peer: peer as u32 };
        tally.message(operation, message);
        Some(message)
    }
}

fn remember(tally: &Tally, request: u64, words: [u64; 3]) {
    handles::forget(request);
    if handles::remember(Class::Request, request, words).is_none() {
        tally.lose();
    }
}
