//! Run by the collector on every task at the end, for the waits that have none.

use trident_ebpf::stacks::{Worth, kind};

use crate::{
    kernel::{TASK_RUNNING, Task, Visit},
    owner,
    sampler::{self, send::send_trace},
    slots,
};

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
extern "C" fn trident_blocked(visit: &Visit) -> i32 {
    let Some(typed) = visit.task() else { return 0 };
    let task = typed.numbered();
    let owner = owner::of(task, task.tgid());
    let Some((_, slot)) = slots::held_by(task.address()).filter(|(_, own)| own.blocked_since != 0)
    else {
        return 0;
    };
    let blocked_ns = Task::current().clock().saturating_sub(slot.blocked_since);
    if task.state() != TASK_RUNNING
        && sampler::is_sampled(owner)
        && let Some(trace) = sampler::draft(kind::BLOCKED)
    {
        sampler::describe(trace, kind::BLOCKED, task, owner);
        if trace.has_user_mode != 0 {
            trace.worth = Worth { samples: 0, events: 0, blocked_ns, run_queue_ns: 0 };
            sampler::add_frames_of(trace, typed.0.0);
            send_trace(kind::BLOCKED);
        }
    }
    0
}
