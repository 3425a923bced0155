//! What the trampolines call before and after a wrapped function.

use super::{
    EXPORTS, Export, NEW_THREAD, TRIAL_EXPORT,
    arch::{Frame, Onward},
    handles, hooks,
    messages::Call,
    nesting, next,
    rank::Rank,
    startup,
    tally::Message,
    threads::Thread,
    timing::{abandon, end_poll, enter, leave},
    visibility,
};
use crate::{
    board,
    signature::{Role, shape},
};

/// What a call returns that the program's MPI lacks. It is an error in every one.
const NO_SUCH_FUNCTION: i64 = 16;

fn export(frame: &Frame) -> &'static Export {
    EXPORTS.get(frame.export).unwrap_or(&TRIAL_EXPORT)
}

pub extern "C" fn before(frame: &mut Frame) -> Onward {
    if frame.export >= NEW_THREAD {
        return hooks::before(frame);
    }
    let (thread, &Export { signature, arguments, .. }) = (Thread::own(), export(frame));
    let is_nested = nesting::is_nested(thread, frame);
    if signature.shape() == shape::INIT && !is_nested {
        let is_session = signature.place(Role::Out) != 0;
        if let Some(other) = startup::before_init(frame.export, frame.return_address, is_session) {
            return Onward::jump(other);
        }
    }
    let mut counted = None;
    if let Some(rank) = Rank::live() {
        if !is_nested {
            thread.outer.set(frame.address());
            thread.last_call.set([frame.export, frame.return_address]);
            let instructions = thread.counter.read();
            counted = thread.tally(rank).map(|tally| (tally, instructions));
            counted = counted.or_else(|| Some((thread.join(rank)?, thread.counter.read())));
            match counted {
                Some((tally, instructions)) => enter(thread, rank, &tally, signature, instructions),
                None => thread.outer.set(0),
            }
        }
        let call = Call { frame, signature, rank };
        match signature.shape() {
            shape::FREE => handles::forget(call.out(0)),
            _ if counted.is_none() => {}
            shape::FINALIZE => rank.close(session(&call)),
            _ => frame.kept = call.prepare(),
        }
    }
    match (next::target(frame.export, frame.return_address), counted) {
        (Some(target), Some(_)) => Onward::call(target, arguments),
        (Some(target), None) => Onward::jump(target),
        (None, _) => {
            counted.inspect(|_| abandon());
            visibility::mend_weak_references(visibility::ALL);
            Onward::answer(frame, NO_SUCH_FUNCTION)
        }
    }
}

fn session(call: &Call) -> Option<u64> {
    (call.signature.place(Role::Out) != 0).then(|| call.out(0))
}

pub extern "C" fn after(frame: &Frame, result: i32) -> i32 {
    // A call may return in another thread, or in the child of a fork.
    let (thread, signature) = (Thread::own(), export(frame).signature);
    let Some(rank) = Rank::live() else { return result };
    let Some(tally) = thread.tally(rank).or_else(|| thread.join(rank)) else { return result };
    // What we ask of MPI is part of the call, even of one that was taken for left.
    let outer = thread.outer.replace(frame.address());
    let call = Call { frame, signature, rank };
    let message = call.count(&tally, result == 0).unwrap_or(Message::NONE);
    if signature.shape() == shape::INIT && result == 0 {
        rank.open(session(&call));
    }
    if outer != frame.address() {
        thread.outer.set(outer);
        return result;
    }
    let now = board::ticks();
    if signature.shape() == shape::POLL {
        end_poll(thread, rank, &tally, frame, now);
    }
    leave(thread, rank, &tally, message, now);
    result
}
