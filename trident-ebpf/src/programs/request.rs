//! Runs when a block request is allocated, in the task that submitted the I/O.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use trident_ebpf::NOBODY;

use crate::constants::{self, constant, word};
use crate::kernel::Pointer;
use crate::maps::{self, add};

#[raw_tracepoint(tracepoint = "block_getrq")]
fn trident_request(context: RawTracePointContext) -> i32 {
    let Some(cpu) = maps::this_cpu().filter(|cpu| cpu.owner != NOBODY) else { return 0 };
    // The offset is patched into one load. To choose between two loads, the compiler would add to
    // the context pointer, which the verifier refuses.
    let bio = constants::load::<u64, { word!(OFFSETS.request_bio) }, 0>(context.as_ptr().cast());
    // `REQ_OP_READ` is 0 and `REQ_OP_WRITE` 1; flushes and discards are left out.
    let operation: u8 = Pointer::<false>(bio as *const u8).read(constant!(OFFSETS.bio_operation));
    if bio != 0
        && let Some(slot) = maps::slot(cpu.slot)
    {
        // The operation is not used as an index, because older verifiers lose track of its bound.
        add(&mut slot.sched.disk_requests[0], (operation == 0).into());
        add(&mut slot.sched.disk_requests[1], (operation == 1).into());
    }
    0
}
