//! Runs when any task is created, if a process tree is watched.

use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;

use crate::kernel::Task;
use crate::maps;

/// A child takes its parent's owner even if that is nobody, as its pid may have been watched
/// before.
#[btf_tracepoint(function = "sched_process_fork")]
fn trident_fork(context: BtfTracePointContext) -> i32 {
    let parent = Task::<true>::at(context.arg(0)).visible_pid();
    let child = Task::<true>::at(context.arg(1)).visible_pid();
    if child != parent
        && child != 0
        && let (Some(parent), Some(child)) = (maps::member(parent), maps::member(child))
    {
        *child = *parent;
    }
    0
}
