//! Loops over the arrays among a call's arguments, which can have an entry for every rank.

use aya_ebpf::helpers::generated::bpf_loop;
use trident_ebpf::mpi::{Rank, Thread, UNKNOWN};

use super::{Caller, global_method, known};

/// What the loop does with the entries.
pub mod pass {
    pub const SUM: u64 = 0;
    /// Sums each count times the size of its type in the second list.
    pub const BYTES: u64 = 1;
    /// Counts the start of each request in the list.
    pub const START: u64 = 2;
}

/// For a longer list, the result is unknown.
const MAX_LENGTH: u64 = 1 << 20;

struct Pass {
    rank: *mut Rank,
    thread: *mut Thread,
    what: u64,
}

impl Caller {
    /// This is inlined, because the kernel allows only eight call frames.
    #[inline(always)]
    pub fn walk(&mut self, what: u64, length: u64, lists: [u64; 2]) -> Option<u64> {
        if length > MAX_LENGTH {
            return None;
        }
        self.thread.walk.lists = lists;
        self.thread.walk.result = 0;
        let mut pass = Pass { rank: self.rank, thread: self.thread, what };
        // SAFETY: the callback takes a `Pass` as its context.
        unsafe { bpf_loop(length as u32, each as _, (&raw mut pass).cast(), 0) };
        // SAFETY: a reference is valid to read.
        known(unsafe { core::ptr::read_volatile(&raw const self.thread.walk.result) })
    }
}

/// Returns whether to stop.
extern "C" fn each(index: u64, pass: &Pass) -> u64 {
    let Some(mut caller) = Caller::at(pass.rank, pass.thread) else { return 1 };
    caller.thread.walk.result = caller.step(pass.what, index);
    (caller.thread.walk.result == UNKNOWN).into()
}

global_method! {
    mpi_step fn step(caller, what, index) {
        let ([list, types], so_far) = (caller.thread.walk.lists, caller.thread.walk.result);
        match what {
            pass::SUM => Some(so_far + caller.count_in(list, index)?),
            pass::BYTES => {
                let (count, datatype) = (caller.count_in(list, index)?, caller.handle_in(types, index)?);
                Some(so_far + known(caller.bytes(count, datatype))?)
            }
            _ => {
                if caller.start(caller.handle_in(list, index)?) == 1 {
                    caller.trace();
                }
                Some(0)
            }
        }
    }
}
