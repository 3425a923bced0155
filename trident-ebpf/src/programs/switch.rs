//! At every context switch on the node.

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use trident_ebpf::NOBODY;

use crate::{
    cut,
    kernel::{TASK_DEAD, Task},
    maps, owner, slots, unseen,
};

#[btf_tracepoint(function = "sched_switch")]
#[expect(clippy::needless_pass_by_value, reason = "the macro fixes the signature")]
fn trident_switch(context: BtfTracePointContext) -> i32 {
    let Some(cpu) = maps::this_cpu() else { return 0 };
    let prev = Task::<true>::at(context.arg(1));
    let next = Task::<true>::at(context.arg(2));
    if cpu.task != prev.address() {
        unseen::catch_up(cpu, prev.untyped(), true);
    }
    let tgid = next.tgid();
    (cpu.task, cpu.tgid) = (next.address(), tgid);
    let owner = owner::of(next, tgid);
    let state = prev.state();
    if cpu.owner | owner != NOBODY {
        cut::at_switch(cpu, prev, next, owner, state);
    }
    if state == TASK_DEAD {
        slots::retire(prev.untyped());
    }
    0
}
