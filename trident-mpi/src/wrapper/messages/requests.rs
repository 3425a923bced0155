//! Persistent requests, whose messages move each time that they are started.

use core::{ptr, slice};

use super::Call;
use crate::shared_totals::{UNKNOWN, UNKNOWN_NUMBER};
use crate::signature::{IDLE, Role, STARTER};
use crate::wrapper::arch::Saved;
use crate::wrapper::handles::{self, Class};
use crate::wrapper::libc;
use crate::wrapper::recorder::{Message, Recorder};

impl Call<'_> {
    /// Stores the message of the request that this call has created.
    pub fn remember_request(&self, recorder: &Recorder, message: Option<Message>) {
        // Only a collective has a buffer that can be in place.
        let operation =
            if self.has(Role::Buffer) { self.signature.operation().into() } else { STARTER };
        remember(
            recorder,
            self.out(0),
            message.map_or([IDLE, 0, 0], |sent| [operation, sent.bytes, sent.peer.into()]),
        );
    }

    /// Runs before `MPI_Start`, in which Open MPI replaces a request that it is still using. Saves
    /// the number of requests, and either the only handle or a copy of the array.
    pub fn note_requests(&self) -> Saved {
        match self.number(Role::Count).unwrap_or(0) {
            count @ ..=1 => [count, if count == 1 { self.out(0) } else { 0 }, 0],
            count => {
                let list = libc::calloc(count as usize, 8).cast::<u64>();
                let count = if list.is_null() { 0 } else { count };
                // SAFETY: the array has that length.
                (0..count).for_each(|at| unsafe { list.add(at as usize).write(self.out(at)) });
                [count, list as u64, 0]
            }
        }
    }

    /// Runs after `MPI_Start`. Returns the message that the trace shows with the call.
    pub fn count_started(&self, recorder: &Recorder, has_succeeded: bool) -> Option<Message> {
        let [count, only_or_list, _] = self.frame.saved;
        let list =
            if count > 1 { only_or_list as *const u64 } else { ptr::from_ref(&only_or_list) };
        // SAFETY: this is the array that `note_requests` saved.
        let before = unsafe { slice::from_raw_parts(list, count as usize) };
        let mut message = None;
        for (at, before) in (0..).zip(before).filter(|_| has_succeeded) {
            message = self.start(recorder, *before, self.out(at));
            if let Some(started) = message.take_if(|_| self.has(Role::Count)) {
                recorder.trace_started(self.signature.operation(), started);
            }
        }
        if count > 1 {
            // SAFETY: as above.
            unsafe { libc::free(only_or_list as _) };
        }
        message
    }

    /// A request whose creation was not seen counts as a message of unknown size and peer.
    fn start(&self, recorder: &Recorder, before: u64, now: u64) -> Option<Message> {
        let unknown = [STARTER, UNKNOWN, UNKNOWN_NUMBER.into()];
        let words @ [operation, bytes, peer] =
            handles::find(Class::Request, before).unwrap_or(unknown);
        if now != before {
            handles::forget(before);
            remember(recorder, now, words);
        }
        let operation = match operation {
            IDLE => return None,
            STARTER => self.signature.operation(),
            operation => operation as u16,
        };
        let message = Message { bytes, peer: peer as u32 };
        recorder.message(operation, message);
        Some(message)
    }
}

fn remember(recorder: &Recorder, request: u64, words: [u64; 3]) {
    handles::forget(request);
    if handles::remember(Class::Request, request, words).is_none() {
        recorder.lose();
    }
}
