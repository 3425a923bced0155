//! Run by the collector at the end, for the waits that have none. It is attached to nothing.

use aya_ebpf::{macros::raw_tracepoint, programs::RawTracePointContext};
use trident_ebpf::stacks::{Worth, kind};

use crate::{
    kernel::{TASK_RUNNING, Task},
    maps,
    sampler::{self, send::send_trace},
};

/// Sends a trace if the thread of the slot in the first argument is blocked.
#[raw_tracepoint]
#[expect(clippy::needless_pass_by_value, reason = "the macro fixes the signature")]
fn trident_blocked(context: RawTracePointContext) -> i32 {
    let Some(slot) = maps::slot(context.arg::<u64>(0) as u32) else { return 0 };
    let task = Task::<false>::at(slot.task as *const u8);
    if slot.task != 0
        && slot.blocked_since != 0
        && task.state() != TASK_RUNNING
        && sampler::is_sampled(slot.owner)
        && let Some(trace) = sampler::draft(kind::BLOCKED)
    {
        sampler::describe(trace, kind::BLOCKED, task, slot.owner);
        let blocked_ns = Task::current().clock().saturating_sub(slot.blocked_since);
        trace.worth = Worth { samples: 0, events: 0, blocked_ns, run_queue_ns: 0 };
        send_trace(kind::BLOCKED);
    }
    0
}
