//! At the interrupt that a CPU sends itself when it has [chosen a wait](crate::sampler::wait).

use aya_ebpf::{EbpfContext, macros::raw_tracepoint, programs::RawTracePointContext};
use trident_ebpf::{Owner, stacks::kind};

use crate::{
    kernel::Task,
    sampler::{self, send::send_trace},
};

#[raw_tracepoint]
#[expect(clippy::needless_pass_by_value, reason = "the macro fixes the signature")]
fn trident_woken(context: RawTracePointContext) -> i32 {
    let Some(state) = sampler::state().filter(|state| state.waiter != 0) else { return 0 };
    let task = Task::current();
    if state.waiter == task.address()
        && let Some(trace) = sampler::draft(kind::WOKEN)
    {
        state.waiter = 0;
        sampler::describe(trace, kind::WOKEN, task, state.owner as Owner);
        trace.worth = state.wait;
        sampler::add_kernel_frames(trace, context.as_ptr());
        send_trace(kind::WOKEN);
    }
    0
}
