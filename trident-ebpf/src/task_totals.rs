//! Charges a thread the growth of the totals that the kernel keeps in its `task_struct`.

use trident_ebpf::{Cpu, NOBODY, Slot, TASK_TOTALS, overflow_slot, wait};

use crate::constants::{constant, unrolled};
use crate::kernel::Task;
use crate::maps;

/// The slot of the running thread, unless the thread is unwatched or shares the overflow slot.
#[inline(always)]
pub fn exclusive_slot(cpu: &Cpu) -> Option<&'static mut Slot> {
    if cpu.owner == NOBODY || cpu.slot == overflow_slot(cpu.owner) {
        None
    } else {
        maps::slot(cpu.slot)
    }
}

/// Charges the running thread's I/O and page faults, and records its name and user. The result does
/// not depend on when this is done, so a storm's switches can skip it.
#[inline(always)]
pub fn take_totals<const TYPED: bool>(cpu: &Cpu, task: Task<TYPED>) {
    if let Some(slot) = exclusive_slot(cpu) {
        unrolled!(INDEX in [0, 1, 2, 3, 4, 5, 6, 7] of TASK_TOTALS => {
            let total = task.total::<INDEX>();
            slot.sched.totals[INDEX] += total - core::mem::replace(&mut slot.seen_totals[INDEX], total);
        });
        slot.comm = task.comm();
        // A thread that calls exec becomes its process's leader, and takes the pid (`de_thread`).
        if slot.tid != slot.pid && task.tid() == task.tgid() {
            slot.tid = slot.pid;
        }
        if constant!(SETTINGS.discovers) != 0 {
            slot.user = task.user();
        }
    }
}

/// Records that a thread got a CPU at `now`. If the thread was `in_job` when it was last seen,
/// charges what has happened since. Returns the times charged as blocked and as queued.
#[inline(always)]
pub fn end_wait<const TYPED: bool>(
    slot: &mut Slot,
    task: Task<TYPED>,
    now: u64,
    in_job: bool,
) -> [u64; 2] {
    let (earlier_delay, last_delay) = task.run_delay(now);
    let delay = earlier_delay + last_delay;
    let migrations = task.migrations();
    let (mut blocked, mut queued) = (0, last_delay);
    if in_job {
        queued = delay.saturating_sub(slot.seen_delay);
        slot.sched.migrations += migrations - slot.seen_migrations;
        if slot.blocked_since != 0 {
            blocked = now.saturating_sub(slot.blocked_since + queued);
            slot.sched.io_wait_ns += blocked * u64::from(slot.in_iowait);
            slot.sched.disk_waits += u64::from(slot.wait == wait::DISK);
            if let Some(total) = slot.sched.blocked_ns.get_mut(slot.wait as usize) {
                *total += blocked;
            }
        }
    } else {
        unrolled!(INDEX in [0, 1, 2, 3, 4, 5, 6, 7] of TASK_TOTALS => {
            slot.seen_totals[INDEX] = task.total::<INDEX>();
        });
    }
    slot.sched.run_queue_ns += queued;
    slot.seen_delay = delay;
    slot.seen_migrations = migrations;
    [blocked, queued]
}
