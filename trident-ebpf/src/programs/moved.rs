//! Runs after a thread or process was moved to another cgroup, in the task that moved it.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use aya_log_ebpf::debug;
use trident_ebpf::{NOBODY, wakeup};

use crate::constants::constant;
use crate::kernel::Task;
use crate::{cut, maps, owner, slots};

#[raw_tracepoint(tracepoint = "cgroup_attach_task")]
fn trident_moved(context: RawTracePointContext) -> i32 {
    let task = Task::<false>::at(context.arg::<u64>(2) as *const u8);
    let tgid = task.tgid();
    debug!(&context, "process {} changed cgroup", tgid);
    if let Some(cpu) = maps::this_cpu()
        && Task::current().tgid() == tgid
    {
        cut::while_running(cpu, 0);
    }
    let owner = owner::of(task, tgid);
    // The rest of the thread's wait must not be charged to its old job.
    if let Some((_, slot)) = slots::held_by(task.address()).filter(|(_, slot)| slot.owner != owner)
    {
        slot.blocked_since = 0;
    }
    // Only the collector can cut the slices that are running on other CPUs.
    let owner = if constant!(SETTINGS.discovers) == 0 { NOBODY } else { owner };
    maps::wake_collector_for(wakeup::MOVED, tgid, owner);
    0
}
