//! Catches up with a task that is running although no switch to it was seen.
//!
//! That happens on every CPU when the run starts. Some sandboxes' kernels also fire no tracepoint
//! while one of the sandbox's own threads is current, so the switch away from it is never reported.
//! The task's totals still give its time, waits and page faults. But the counters were not read
//! when the task arrived, so their time is marked as missed, or the thread as estimated.

use trident_ebpf::{Cpu, NOBODY, SOFTWARE, UNSEEN, UNSEEN_SOFTWARE, overflow_slot, slice};

use crate::constants::constant;
use crate::counters::{self, Charge};
use crate::kernel::Task;
use crate::maps::{self, add};
use crate::{owner, slots, task_totals};

/// Updates `cpu` as if the switch to `task` had been seen. `leaving` is true if the task is being
/// switched out now.
#[inline(always)]
pub fn catch_up<const TYPED: bool>(cpu: &mut Cpu, task: Task<TYPED>, leaving: bool) {
    maps::mark_shared(cpu);
    catch_up_with(task.0.number(), leaving.into());
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn catch_up_with(address: u64, leaving: u64) -> i32 {
    if let Some(cpu) = maps::this_cpu() {
        recover(cpu, Task::at(address as *const u8), leaving != 0);
    }
    0
}

#[inline(always)]
fn recover(cpu: &mut Cpu, task: Task<false>, leaving: bool) {
    cpu.catch_ups += 1;
    let owner = owner::of(task, task.tgid());
    let just_read =
        core::mem::take(&mut cpu.read_for) == cpu.task && cpu.task != 0 && cpu.owner == NOBODY;
    let same_job = core::mem::replace(&mut cpu.owner, owner) == owner;
    cpu.slice = slice::READ;
    if !same_job {
        cpu.unread_ns = 0;
    }
    if owner == NOBODY {
        return;
    }
    let runtime = task.runtime();
    (cpu.slot, cpu.runtime) = (overflow_slot(owner), runtime);
    let Some((number, slot)) = slots::find(task, owner) else { return };
    cpu.slot = number;

    // An overflow slot keeps no baselines, so it knows only the start of a thread's first slice.
    let known = slot.seen_runtime != 0 || task.switches() == u64::from(leaving);
    let start = if known { slot.seen_runtime } else { task.slice_start() };
    let ran = runtime.saturating_sub(start);
    let came = task.clock().saturating_sub(ran);
    if number != overflow_slot(owner) {
        task_totals::end_wait(slot, task, came, known);
    }
    if same_job {
        // The counts belong to the job, whichever of its threads made them.
        cpu.runtime = start;
        add(&mut slot.splits, 1);
        return;
    }

    let Some(row) = maps::row(number, cpu) else { return };
    add(&mut row.read_ns, ran);
    add(&mut row.missed_ns[UNSEEN], ran);
    let faults_first = constant!(SETTINGS.faults_first);
    let totals_suffice = known && constant!(SETTINGS.max_counters[SOFTWARE]) == faults_first;
    if just_read && !totals_suffice {
        // Only the unreported thread ran in between. It adds cycles, but seldom a software event.
        add(&mut slot.splits, 1);
        counters::read::<SOFTWARE>(cpu, &Charge { cpu_ns: ran, watched: true, ..Charge::NOBODY });
    } else {
        add(&mut row.missed_ns[UNSEEN_SOFTWARE], ran);
        add(&mut row.missed_ns[SOFTWARE], if known { 0 } else { ran });
        if known
            && faults_first != 0
            && let Some(faults) = maps::tally(number, cpu.counter_set.first_tally.into())
        {
            add(&mut faults.count, task.faults() - slot.seen_faults);
        }
    }
    counters::read_all(cpu, &Charge::NOBODY);
}
