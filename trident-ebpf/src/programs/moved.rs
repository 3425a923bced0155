//! After a thread or process was moved to another cgroup, in the context of the mover.

use aya_ebpf::{macros::raw_tracepoint, programs::RawTracePointContext};
use aya_log_ebpf::debug;
use trident_ebpf::{NOBODY, bell};

use crate::{constants::constant, cut, kernel::Task, maps, owner, slots};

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
    // The rest of its wait is not its old job's.
    if let Some((_, slot)) = slots::held_by(task.address()).filter(|(_, own)| own.owner != owner) {
        slot.blocked_since = 0;
    }
    // Only the collector can reach the other CPUs.
    let owner = if constant!(SETTINGS.discovers) == 0 { NOBODY } else { owner };
    maps::ring_for(bell::MOVED, tgid, owner);
    0
}
