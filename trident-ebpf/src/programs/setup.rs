//! Run by the collector before it attaches anything. It is attached to nothing.

use aya_ebpf::{macros::raw_tracepoint, programs::RawTracePointContext};
use trident_ebpf::STOCK_BATCH;

use crate::{kernel::Task, maps::FREE_SLOTS};

/// Frees a batch of the slots from the first argument up to the second, from the top down, so that
/// the lowest is taken first. A system call for each would be a large part of start-up.
#[raw_tracepoint]
fn trident_stock(context: RawTracePointContext) -> i32 {
    Task::current().adopt_pid_namespace();
    let first = context.arg::<u64>(0) as u32;
    let mut slot = context.arg::<u64>(1) as u32;
    for _ in 0..STOCK_BATCH {
        if slot == first {
            break;
        }
        slot -= 1;
        let _ = FREE_SLOTS.push(slot, 0);
    }
    0
}
