//! Run by the collector after it has changed `TARGETS`. It is attached to nothing.

use aya_ebpf::{macros::raw_tracepoint, programs::RawTracePointContext};
use trident_ebpf::FORGET_BATCH;

use crate::owner;

/// Forgets a batch of the cgroups' owners, from the entry in the first argument on.
#[raw_tracepoint]
fn trident_forget(context: RawTracePointContext) -> i32 {
    let first = context.arg::<u64>(0) as u32;
    for entry in 0..FORGET_BATCH {
        owner::forget(first.wrapping_add(entry));
    }
    0
}
