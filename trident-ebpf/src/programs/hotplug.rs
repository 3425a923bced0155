//! Runs at each step of taking a CPU offline or online, which stops its counters permanently.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use aya_log_ebpf::debug;
use trident_ebpf::wakeup;

use crate::{kernel, maps};

#[raw_tracepoint(tracepoint = "cpuhp_exit")]
fn trident_hotplug(context: RawTracePointContext) -> i32 {
    let subject = context.arg::<u64>(0) as u32;
    // The steps just before and after perf's run on the affected CPU.
    if subject == kernel::cpu_number()
        && let Some(cpu) = maps::this_cpu()
    {
        if cpu.hotplug_steps == cpu.opened_at_step {
            debug!(&context, "the counters of CPU {} are dead", subject);
        }
        cpu.hotplug_steps += 1;
        maps::wake_collector(wakeup::HOTPLUG);
    }
    0
}
