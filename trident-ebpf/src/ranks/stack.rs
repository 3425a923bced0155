//! Tells whether a thread is still inside its last call, without a probe on the return.
//!
//! A return probe replaces the return address, and so breaks exceptions and coroutines. This code
//! only reads the stack. On arm64 the chain of frame pointers gives the answer. x86-64 has no such
//! chain. There, an overwritten return address shows that the call is over, but an intact one may
//! lie in the unused part of a later frame, and so needs further evidence.
#![expect(unexpected_cfgs, reason = "the build names the architecture")]

use trident_ebpf::mpi::{CODE_RANGES, Frame, code, shape};
use trident_mpi::signature::Role;

use super::arguments::read;
use super::{Caller, global_method};

const HAS_CHAIN: bool = cfg!(not(bpf_target_arch = "x86_64"));
/// The most frames that are examined, or without a chain the most words.
const MAX_STEPS: u64 = 64;
/// How far below an MPI call on the stack a callback of that call may make another. The arguments
/// that the caller pushes for its next call take less, and a coroutine's stack is further away.
const CALLBACK_DEPTHS: core::ops::Range<u64> = 80..16 << 10;
/// arm64's pointer authentication keeps a signature above these bits of a return address.
const ADDRESS_BITS: u64 = (1 << 48) - 1;

global_method! {
    /// Returns one if the call that the thread is entering is part of another.
    mpi_is_nested fn is_nested(caller, operation) {
        let Frame { stack, returns_to, .. } = caller.thread.now;
        if caller.code_at(returns_to) == code::LIBRARY {
            return Some(1);
        }
        let (outer, entry) = (caller.thread.signature, caller.thread.entry);
        if outer.shape() == shape::RENAMED && (stack, returns_to) == (entry.stack, entry.returns_to) {
            return Some((operation != outer.operation().into()).into());
        }
        // The call may come from a callback. In doubt it is counted, because the opposite mistake
        // would lose every call that is made from that frame.
        let depth = entry.stack.checked_sub(stack).filter(|depth| *depth != 0)?;
        let may_call_back = HAS_CHAIN || CALLBACK_DEPTHS.contains(&depth) && match outer.shape() {
            shape::WAIT if caller.rank.has_generalized_requests == 0 => false,
            shape::FINALIZE if !caller.has(Role::Out) => true,
            // These functions change their handle just before they return.
            shape::WAIT | shape::FINALIZE | shape::FREE | shape::OPEN => {
                caller.handle_out()? == caller.thread.handle
            }
            _ => false,
        };
        may_call_back.then(|| caller.may_be_in_call())
    }
}

global_method! {
    /// Returns one if the return address of the thread's last call is still on the stack.
    mpi_in_call fn may_be_in_call(caller) {
        let (now, entry) = (caller.thread.now, caller.thread.entry);
        if now.stack > entry.stack {
            return None;
        }
        if !HAS_CHAIN {
            return Some((read::<u64>(entry.stack)? == entry.returns_to).into());
        }
        // The function has not yet pushed its frame.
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

global_method! {
    /// The kind of `code` that the thread is running. In shared code, it is that of the caller.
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

global_method! {
    /// x86-64: the kind of `code` that returns to this address, or `SHARED` if no call ends there.
    mpi_code_of_call fn code_of_call(caller, address) {
        let is_plausible = (1 << 16..1 << 47).contains(&address);
        let before = if is_plausible { read::<u64>(address - 8).unwrap_or(0) } else { 0 };
        let starting = |length: u64| before >> (64 - 8 * length);
        // `call` is e8 with an offset, or ff with 2 in the reg field of its ModRM byte.
        let is_indirect = |length| starting(length) & 0x38ff == 0x10ff;
        let is_call = starting(5) & 0xff == 0xe8 || [2, 3, 4, 6, 7].into_iter().any(is_indirect);
        Some(if is_call { caller.code_at(address) } else { code::SHARED })
    }
}

global_method! {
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
