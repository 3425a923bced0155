//! Run by the collector on one CPU, so that a task that never switches is charged too, and to tell
//! that CPU of other counters. It is attached to nothing.

use aya_ebpf::{
    helpers::{bpf_get_smp_processor_id, bpf_ktime_get_ns},
    macros::raw_tracepoint,
    programs::RawTracePointContext,
};
use trident_ebpf::{ROTATING, request};

use crate::{
    counters::{self, Charge},
    cut,
    kernel::Task,
    maps,
};

/// From the monotonic clock to the scheduler's, which a program cannot read.
static mut CLOCK_OFFSET: u64 = 0;

#[raw_tracepoint]
fn trident_flush(context: RawTracePointContext) -> i32 {
    let Some(cpu) = maps::this_cpu() else { return 1 };
    let request: u64 = context.arg(0);
    // SAFETY: the helper has no preconditions, and only the collector's one thread writes there.
    let now = unsafe {
        let monotonic = bpf_ktime_get_ns();
        if request == request::SET_CLOCK {
            CLOCK_OFFSET = Task::current().clock().wrapping_sub(monotonic);
            return 0;
        }
        monotonic.wrapping_add(CLOCK_OFFSET)
    };
    if request == request::JOIN
        && let Some(member) = maps::member(Task::current().visible_pid())
    {
        *member = 1;
    }
    let has_clock = request == request::CUT || request == request::ROTATE;
    cut::while_running(cpu, if has_clock { Task::current().unaccounted(now) } else { 0 });

    if request == request::ROTATE || request == request::START {
        counters::mark_unread(cpu);
        cpu.phase = bytemuck::must_cast(context.arg::<u64>(1));
    }
    if request == request::ROTATE {
        // The other counters keep their baselines, so none of their counts is lost.
        counters::read::<ROTATING>(cpu, &Charge::NOBODY);
        counters::mark_read(cpu);
    } else if request == request::START {
        // SAFETY: the helper has no preconditions.
        cpu.cpu = unsafe { bpf_get_smp_processor_id() };
        cpu.opened_at_step = context.arg::<u64>(2) as u32;
        counters::read_all(cpu, &Charge::NOBODY);
    }
    0
}
