//! The programs that the collector runs on every task, through a task iterator.

use aya_ebpf::helpers::generated::bpf_seq_write;
use trident_ebpf::mpi::Watched;
use trident_ebpf::stacks::{SampleWeight, kind};
use trident_ebpf::{NOBODY, OTHER, wait};

use crate::constants::constant;
use crate::kernel::{TASK_DEAD, TASK_RUNNING, Task, TaskIterator};
use crate::sampler::send::send_trace;
use crate::sampler::{self};
use crate::{owner, slots, waits};

/// Counts the waits that are already in progress when the run begins.
///
/// A thread otherwise gets its slot when it first runs, and a job that hangs would show no wait.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
extern "C" fn trident_sleepers(iterator: &TaskIterator) -> i32 {
    let Some(task) = iterator.task().map(Task::numbered) else { return 0 };
    let (owner, state) = (owner::of(task, task.tgid()), task.state());
    if owner == NOBODY || state == TASK_RUNNING || state & TASK_DEAD != 0 {
        return 0;
    }
    let kind = waits::kind_of(task);
    // Most threads outside jobs sleep indefinitely, and are not worth a slot.
    let is_rest = owner == OTHER && constant!(SETTINGS.default_owner) == OTHER;
    let is_parked = kind == wait::SLEEP || kind == wait::FUTEX || kind == wait::SOCKET;
    if !(is_rest && is_parked)
        || constant!(SETTINGS.wait_period_ns) != 0 && sampler::is_sampled(owner)
    {
        slots::take_for_sleeper(task.address(), owner, kind);
    }
    0
}

/// Samples the waits that are still in progress when the run ends.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
extern "C" fn trident_blocked(iterator: &TaskIterator) -> i32 {
    let Some(typed) = iterator.task() else { return 0 };
    let task = typed.numbered();
    let owner = owner::of(task, task.tgid());
    let Some((_, slot)) =
        slots::held_by(task.address()).filter(|(_, slot)| slot.blocked_since != 0)
    else {
        return 0;
    };
    let blocked_ns = Task::current().clock().saturating_sub(slot.blocked_since);
    if task.state() != TASK_RUNNING
        && sampler::is_sampled(owner)
        && let Some(trace) = sampler::scratch_trace(kind::BLOCKED)
    {
        sampler::describe(trace, kind::BLOCKED, task, owner);
        if trace.has_user_mode != 0 {
            trace.weight = SampleWeight { samples: 0, events: 0, blocked_ns, run_queue_ns: 0 };
            sampler::add_task_frames(trace, typed.0.0);
            send_trace(kind::BLOCKED);
        }
    }
    0
}

/// Lists the watched processes. The collector may limit the iterator to one process.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
extern "C" fn trident_list(iterator: &TaskIterator) -> i32 {
    let Some(task) = iterator.task().map(Task::numbered) else { return 0 };
    let owner = owner::of(task, task.tgid());
    if task.tid() == task.tgid() && sampler::is_sampled(owner) {
        let watched = Watched { pid: task.visible_pid(), owner, user: task.user() };
        let size = size_of::<Watched>() as u32;
        // SAFETY: the buffer has the size given.
        unsafe { bpf_seq_write(iterator.output().cast(), (&raw const watched).cast(), size) };
    }
    0
}
