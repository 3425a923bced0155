//! The programs that the collector runs itself, with `BPF_PROG_TEST_RUN`. None is attached.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use trident_ebpf::{ROTATING, SETUP_BATCH, UNCACHE_BATCH, request};

use crate::counters::{self, Charge};
use crate::kernel::{self, Task};
use crate::maps::{self, FREE_SLOTS};
use crate::{cut, owner};

/// The scheduler's clock, which a program cannot read, minus the monotonic clock.
static mut CLOCK_OFFSET: u64 = 0;

/// Cuts one CPU's slice, to charge a task that never switches or to change the counter set.
#[raw_tracepoint]
fn trident_flush(context: RawTracePointContext) -> i32 {
    let Some(cpu) = maps::this_cpu() else { return 1 };
    let request: u64 = context.arg(0);
    // SAFETY: only one thread of the collector uses the offset.
    let now = unsafe {
        let monotonic = kernel::monotonic_ns();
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
        cpu.counter_set = bytemuck::must_cast(context.arg::<u64>(1));
    }
    if request == request::ROTATE {
        // The other counters keep their baselines, so none of their counts is lost.
        counters::read::<ROTATING>(cpu, &Charge::NOBODY);
        counters::mark_read(cpu);
    } else if request == request::START {
        cpu.cpu = kernel::cpu_number();
        cpu.opened_at_step = context.arg::<u64>(2) as u32;
        counters::read_all(cpu, &Charge::NOBODY);
    }
    0
}

/// Runs before any program is attached, and adds a batch of slots to `FREE_SLOTS`. It counts down
/// from the second argument towards the first, so that the lowest slot is taken first. A system
/// call for each slot would be a large part of start-up.
#[raw_tracepoint]
fn trident_setup(context: RawTracePointContext) -> i32 {
    Task::current().adopt_pid_namespace();
    let first = context.arg::<u64>(0) as u32;
    let mut slot = context.arg::<u64>(1) as u32;
    for _ in 0..SETUP_BATCH {
        if slot == first {
            break;
        }
        slot -= 1;
        let _ = FREE_SLOTS.push(slot, 0);
    }
    0
}

/// Clears a batch of the cache of cgroups' owners, from the entry in the first argument on. The
/// collector runs this after it has changed `TARGETS`.
#[raw_tracepoint]
fn trident_uncache(context: RawTracePointContext) -> i32 {
    let first = context.arg::<u64>(0) as u32;
    for entry in 0..UNCACHE_BATCH {
        owner::uncache(first.wrapping_add(entry));
    }
    0
}
