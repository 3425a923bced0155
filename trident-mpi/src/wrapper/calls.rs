//! What the trampolines call before and after a wrapped function.

use super::arch::{Destination, Frame};
use super::messages::Call;
use super::rank::Rank;
use super::recorder::Message;
use super::threads::Thread;
use super::timing::{abandon, end_poll, enter, leave};
use super::{
    CALIBRATION_EXPORT, EXPORTS, Export, NEW_THREAD, handles, hooks, nesting, next, startup,
    visibility,
};
use crate::shared_totals;
use crate::signature::{Role, shape};

/// The result of calling a function that the program's MPI lacks. It is an error in every MPI.
const NO_SUCH_FUNCTION: i64 = 16;

fn export(frame: &Frame) -> &'static Export {
    EXPORTS.get(frame.export).unwrap_or(&CALIBRATION_EXPORT)
}

pub extern "C" fn before(frame: &mut Frame) -> Destination {
    if frame.export >= NEW_THREAD {
        return hooks::before(frame);
    }
    let (thread, &Export { signature, arguments, .. }) = (Thread::current(), export(frame));
    let is_nested = nesting::is_nested(thread, frame);
    if signature.shape() == shape::INIT && !is_nested {
        let is_session = signature.place(Role::Out) != 0;
        if let Some(other) = startup::before_init(frame.export, frame.return_address, is_session) {
            return Destination::jump(other);
        }
    }
    let mut counted = None;
    if let Some(rank) = Rank::live() {
        if !is_nested {
            thread.outer.set(frame.address());
            thread.last_call.set([frame.export, frame.return_address]);
            let instructions = thread.counter.read();
            counted = thread.recorder(rank).map(|recorder| (recorder, instructions));
            counted = counted.or_else(|| Some((thread.join(rank)?, thread.counter.read())));
            match counted {
                Some((recorder, instructions)) => {
                    enter(thread, rank, &recorder, signature, instructions);
                }
                None => thread.outer.set(0),
            }
        }
        let call = Call { frame, signature, rank };
        match signature.shape() {
            shape::FREE => handles::forget(call.out(0)),
            _ if counted.is_none() => {}
            shape::FINALIZE => rank.close(session(&call)),
            _ => frame.saved = call.prepare(),
        }
    }
    match (next::target(frame.export, frame.return_address), counted) {
        (Some(target), Some(_)) => Destination::call(target, arguments),
        (Some(target), None) => Destination::jump(target),
        (None, _) => {
            counted.inspect(|_| abandon());
            visibility::fix_weak_references(visibility::ALL);
            Destination::answer(frame, NO_SUCH_FUNCTION)
        }
    }
}

fn session(call: &Call) -> Option<u64> {
    (call.signature.place(Role::Out) != 0).then(|| call.out(0))
}

pub extern "C" fn after(frame: &Frame, result: i32) -> i32 {
    // A call may return in another thread, or in the child of a fork.
    let (thread, signature) = (Thread::current(), export(frame).signature);
    let Some(rank) = Rank::live() else { return result };
    let Some(recorder) = thread.recorder(rank).or_else(|| thread.join(rank)) else { return result };
    // The wrapper's queries to MPI must count as nested, even if this call seemed abandoned.
    let outer = thread.outer.replace(frame.address());
    let call = Call { frame, signature, rank };
    let message = call.count(&recorder, result == 0).unwrap_or(Message::NONE);
    if signature.shape() == shape::INIT && result == 0 {
        rank.open(session(&call));
    }
    if outer != frame.address() {
        thread.outer.set(outer);
        return result;
    }
    let now = shared_totals::ticks();
    if signature.shape() == shape::POLL {
        end_poll(thread, rank, &recorder, frame, now);
    }
    leave(thread, rank, &recorder, message, now);
    result
}
