//! Run by the collector on every task as the run begins, for the waits that began before it.
//!
//! A thread otherwise gets its slot when it first runs, and a job that hangs would show no wait.

use trident_ebpf::{NOBODY, OTHER, wait};

use crate::{
    constants::constant,
    kernel::{TASK_DEAD, TASK_RUNNING, Task, Visit},
    owner, sampler, slots, waits,
};

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
extern "C" fn trident_sleepers(visit: &Visit) -> i32 {
    let Some(task) = visit.task().map(Task::numbered) else { return 0 };
    let (owner, state) = (owner::of(task, task.tgid()), task.state());
    if owner == NOBODY || state == TASK_RUNNING || state & TASK_DEAD != 0 {
        return 0;
    }
    let kind = waits::kind_of(task);
    // Most of a node's own threads are parked for good, and not worth a slot.
    let is_rest = owner == OTHER && constant!(SETTINGS.default_owner) == OTHER;
    let is_parked = kind == wait::SLEEP || kind == wait::FUTEX || kind == wait::SOCKET;
    if !(is_rest && is_parked)
        || constant!(SETTINGS.wait_period_ns) != 0 && sampler::is_sampled(owner)
    {
        slots::take_for_sleeper(task.address(), owner, kind);
    }
    0
}
