//! Tells whether a thread is still inside its last call, without a probe on the return.
//!
//! Such a probe replaces the return address, and so breaks exceptions and coroutines. Here the stack
//! is only read. On arm64 the chain of frames gives the answer. On x86-64 there is none: a return
//! address that has been overwritten shows that the call is over, but one that is intact may lie in
//! the unused part of a later frame, and so it never decides alone.
#![expect(unexpected_cfgs, reason = "the build names the architecture")]

use trident_ebpf::mpi::{CODE_RANGES, Frame, code, shape};
use trident_mpi::signature::Role;

use super::{Caller, arguments::read, checked_once};

const HAS_CHAIN: bool = cfg!(not(bpf_target_arch = "x86_64"));
/// The frames, or without a chain the words, that are looked at.
const MAX_STEPS: u64 = 64;
/// How far beneath its call a callback makes one. The arguments that the caller pushes for its next
/// call take less, and another coroutine's stack is further away.
const CALLBACK_DEPTHS: core::ops::Range<u64> = 80..16 << 10;
/// arm64 keeps a signature above these bits of a return address.
const ADDRESS_BITS: u64 = (1 << 48) - 1;

checked_once! {
    /// One if the call that the thread is entering is part of another.
    mpi_is_nested fn is_nested(caller, operation) {
        let Frame { stack, returns_to, .. } = caller.thread.now;
        if caller.code_at(returns_to) == code::LIBRARY {
            return Some(1);
        }
        let (outer, entry) = (caller.thread.signature, caller.thread.entry);
        if outer.shape() == shape::RENAMED && (stack, returns_to) == (entry.stack, entry.returns_to) {
            return Some((operation != outer.operation().into()).into());
        }
        // It may come from a callback. If in doubt it counts, as a mistake would lose every call
        // that is made from that frame.
        let depth = entry.stack.checked_sub(stack).filter(|depth| *depth != 0)?;
        let may_call_back = HAS_CHAIN || CALLBACK_DEPTHS.contains(&depth) && match outer.shape() {
            shape::WAIT if caller.rank.has_own_requests == 0 => false,
            shape::FINALIZE if !caller.has(Role::Out) => true,
            // These change their handle last.
            shape::WAIT | shape::FINALIZE | shape::FREE | shape::OPEN => {
                caller.handle_out()? == caller.thread.handle
            }
            _ => false,
        };
        may_call_back.then(|| caller.may_be_in_call())
    }
}

checked_once! {
    /// One if the return address of its last call is still on the stack.
    mpi_in_call fn may_be_in_call(caller) {
        let (now, entry) = (caller.thread.now, caller.thread.entry);
        if now.stack > entry.stack {
            return None;
        }
        if !HAS_CHAIN {
            return Some((read::<u64>(entry.stack)? == entry.returns_to).into());
        }
        // The function has yet to make its frame.
        if now.frame_pointer == entry.frame_pointer {
            let is_same = now.returns_to & ADDRESS_BITS == entry.returns_to;
            return Some((is_same && caller.code_at(now.address) != code::APPLICATION).into());
        }
        let mut frame = now.frame_pointer;
        for _ in 0..MAX_STEPS {
            let [outer, returns_to]: [u64; 2] = read(frame)?;
            if outer >= entry.stack || outer == entry.frame_pointer {
                return Some((returns_to & ADDRESS_BITS == entry.returns_to).into());
            }
            frame = outer;
        }
        None
    }
}

checked_once! {
    /// Whose code the thread is running, or who has called the shared code that it is in.
    mpi_running_code fn running_code(caller) {
        let now = caller.thread.now;
        let mut found = caller.code_at(now.address);
        if HAS_CHAIN && found == code::SHARED {
            found = caller.code_at(now.returns_to & ADDRESS_BITS);
        }
        let mut at = if HAS_CHAIN { now.frame_pointer } else { now.stack };
        for _ in 0..MAX_STEPS {
            if found != code::SHARED {
                break;
            }
            let Some([first, second]) = read::<[u64; 2]>(at) else { break };
            (found, at) = if HAS_CHAIN {
                (caller.code_at(second & ADDRESS_BITS), first)
            } else {
                (caller.code_of_call(first), at + 8)
            };
        }
        Some(found)
    }
}

checked_once! {
    /// x86-64: whose call ends at this address. `SHARED` if it is no return address.
    mpi_code_of_call fn code_of_call(caller, address) {
        let is_plausible = (1 << 16..1 << 47).contains(&address);
        let before = if is_plausible { read::<u64>(address - 8).unwrap_or(0) } else { 0 };
        let starting = |length: u64| before >> (64 - 8 * length);
        // `call` is e8 with an offset, or ff with 2 in the middle of its next byte.
        let is_indirect = |length| starting(length) & 0x38ff == 0x10ff;
        let is_call = starting(5) & 0xff == 0xe8 || [2, 3, 4, 6, 7].into_iter().any(is_indirect);
        Some(if is_call { caller.code_at(address) } else { code::SHARED })
    }
}

checked_once! {
    mpi_code_at fn code_at(caller, address) {
        for index in 0..CODE_RANGES {
            let range = caller.rank.code[index];
            if range.0 == 0 {
                break;
            }
            if address.wrapping_sub(range.start()) < range.bytes() {
                return Some(range.kind());
            }
        }
        Some(code::APPLICATION)
    }
}
