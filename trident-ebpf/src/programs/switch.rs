//! At every context switch on the node.

use aya_ebpf::{EbpfContext, macros::btf_tracepoint, programs::BtfTracePointContext};
use trident_ebpf::NOBODY;

use crate::{
    cut,
    kernel::{TASK_DEAD, Task},
    maps::{self, constant},
    owner, sampler, slots, unseen, waits,
};

#[btf_tracepoint(function = "sched_switch")]
#[expect(clippy::needless_pass_by_value, reason = "the macro fixes the signature")]
fn trident_switch(context: BtfTracePointContext) -> i32 {
    let Some(cpu) = maps::this_cpu() else { return 0 };
    let prev = Task::<true>::at(context.arg(1));
    let next = Task::<true>::at(context.arg(2));
    if cpu.task != prev.address() {
        unseen::catch_up(cpu, prev, true);
    }
    let tgid = next.tgid();
    (cpu.task, cpu.tgid) = (next.address(), tgid);
    let owner = owner::of(next, tgid);
    if cpu.owner | owner != NOBODY {
        cut::at_switch(cpu, prev, next, owner, prev.state());
        // Last, and passed through memory, so that the verifier meets it in one state.
        // SAFETY: a reference is valid to read.
        let blocking = unsafe { core::ptr::read_volatile(&raw const cpu.blocking) };
        if blocking != 0 {
            cpu.blocking = 0;
            waits::classify(blocking as u32, prev);
        }
        if constant!(SETTINGS.wait_period_ns) != 0 {
            maps::lend(cpu);
            sampler::wait::consider(context.as_ptr());
        }
    }
    if prev.state() == TASK_DEAD {
        slots::retire(prev.untyped());
    }
    0
}
