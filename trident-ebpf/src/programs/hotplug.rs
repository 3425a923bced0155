//! At each step of a CPU's going offline or coming online, which kills its counters for good.

use aya_ebpf::{
    helpers::bpf_get_smp_processor_id, macros::raw_tracepoint, programs::RawTracePointContext,
};
use aya_log_ebpf::debug;
use trident_ebpf::bell;

use crate::maps;

#[raw_tracepoint(tracepoint = "cpuhp_exit")]
fn trident_hotplug(context: RawTracePointContext) -> i32 {
    let subject = context.arg::<u64>(0) as u32;
    // The steps around perf's own run on the CPU itself.
    // SAFETY: the helper has no preconditions.
    if subject == unsafe { bpf_get_smp_processor_id() }
        && let Some(cpu) = maps::this_cpu()
    {
        if cpu.hotplug_steps == cpu.opened_at_step {
            debug!(&context, "the counters of CPU {} are dead", subject);
        }
        cpu.hotplug_steps += 1;
        maps::ring(bell::HOTPLUG);
    }
    0
}
