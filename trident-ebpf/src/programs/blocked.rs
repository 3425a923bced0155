//! Run by the collector on every task at the end, for the waits that have none.

use trident_ebpf::stacks::{SINCE_THE_START, Worth, kind};

use crate::{
    kernel::{TASK_RUNNING, Task},
    owner,
    sampler::{self, send::send_trace},
    slots,
};

/// The kernel's `bpf_iter__task`.
#[repr(C)]
struct Visit {
    meta: *const u8,
    /// Null after the last.
    task: *const u8,
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
extern "C" fn trident_blocked(visit: &Visit) -> i32 {
    // SAFETY: a reference is valid to read.
    let typed = unsafe { core::ptr::read_volatile(&raw const visit.task) };
    if typed.is_null() {
        return 0;
    }
    let task = Task::<false>::at(Task::<true>::at(typed).0.number() as *const u8);
    let owner = owner::of(task, task.tgid());
    // A thread without a slot has not run since we began.
    let blocked_ns = match slots::held_by(task.address()) {
        None => SINCE_THE_START,
        Some((_, slot)) if slot.blocked_since == 0 => return 0,
        Some((_, slot)) => Task::current().clock().saturating_sub(slot.blocked_since),
    };
    if task.state() != TASK_RUNNING
        && sampler::is_sampled(owner)
        && let Some(trace) = sampler::draft(kind::BLOCKED)
    {
        sampler::describe(trace, kind::BLOCKED, task, owner);
        if trace.has_user_mode != 0 {
            trace.worth = Worth { samples: 0, events: 0, blocked_ns, run_queue_ns: 0 };
            sampler::add_frames_of(trace, typed);
            send_trace(kind::BLOCKED);
        }
    }
    0
}
