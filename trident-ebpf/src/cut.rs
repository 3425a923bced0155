//! Ends one slice and starts the next, reading the counters only where that tells something.
//!
//! Reads are the cost. At a job's boundary they cannot be avoided. Within a job they only say
//! which thread a count belongs to, so in a storm of switches most are left out: the counts of
//! those slices go to the job's pool at the next read, and a random sample of slices, read at both
//! ends, tells userspace how to share the pool out. Times and switches are exact regardless.

use trident_ebpf::{Cpu, NOBODY, Owner, overflow_slot, slice};

use crate::constants::constant;
use crate::counters::{self, Charge, WHOLE};
use crate::kernel::{TASK_DEAD, TASK_RUNNING, Task};
use crate::maps::{self, add};
use crate::task_totals::{end_wait, exclusive_slot, take_totals};
use crate::waits::IN_STORM;
use crate::{owner, slotless, slots, unseen};

/// Switches within a job are a storm if they come more often than once in this time…
const CALM_PERIOD_NS: u64 = 100_000;
/// …and are this many ahead of that rate.
const BURST: u64 = 256;
/// A slice of this length is always read, and so are its thread's next few slices.
const LONG_SLICE_NS: u64 = 200_000;
const AFTER_LONG_SLICE: u32 = 4;

/// `prev` has been running for `cpu.owner`, and `next` will run for `owner`. At least one of the
/// two is watched.
#[inline(always)]
pub fn at_switch(cpu: &mut Cpu, prev: Task<true>, next: Task<true>, owner: Owner, state: u32) {
    let now = prev.clock();
    let ran = if cpu.owner == NOBODY { 0 } else { leave(cpu, prev, now, Some(state), 0) };
    let (slot, may_skip) = if owner == NOBODY { (0, false) } else { arrive(cpu, next, owner, now) };
    let next_slice = if owner == cpu.owner && constant!(SETTINGS.exact) == 0 {
        choose(cpu, now, may_skip)
    } else {
        slice::READ
    };

    let skips = cpu.slice == slice::UNREAD
        && next_slice == slice::UNREAD
        && ran < LONG_SLICE_NS
        && state != TASK_DEAD;
    let blocks = state != TASK_RUNNING && cpu.owner != NOBODY;
    if skips {
        cpu.blocking = if blocks { IN_STORM | u64::from(cpu.slot) } else { 0 };
        skip(cpu, ran);
    } else {
        take_totals(cpu, prev);
        cpu.blocking = if blocks && state != TASK_DEAD {
            u64::from(cpu.slot) | if cpu.slice == slice::READ { 0 } else { IN_STORM }
        } else {
            0
        };
        settle(cpu, ran, cpu.slice == slice::SAMPLED);
        (cpu.read_for, cpu.last_owner) = (next.address(), cpu.owner.into());
    }
    (cpu.owner, cpu.slot, cpu.slice) = (owner, slot, next_slice);
}

/// Cuts the slice of the task that this CPU is running, and looks up that task's owner again.
///
/// The scheduler adds to a running task's CPU time only at a tick, which on an isolated CPU comes
/// once a second. So the `unaccounted` rest is charged now, and deducted at the next cut.
#[inline(always)]
pub fn while_running(cpu: &mut Cpu, unaccounted: u64) {
    let task = Task::current();
    if cpu.task != task.address() {
        unseen::catch_up(cpu, task, false);
    }
    (cpu.task, cpu.tgid) = (task.address(), task.tgid());
    let owner = owner::of(task, cpu.tgid);
    if cpu.owner | owner == NOBODY {
        return;
    }
    let now = task.clock();
    // Time that was charged in advance stays charged, even if the task continues in another job.
    let ahead = if cpu.owner == NOBODY { 0 } else { cpu.runtime.saturating_sub(task.runtime()) };
    let unaccounted = unaccounted.max(ahead);
    let mut ran = if cpu.owner == NOBODY { 0 } else { leave(cpu, task, now, None, unaccounted) };
    if let Some(slot) = exclusive_slot(cpu) {
        let repaid = slot.overcharged_ns.min(ran);
        (slot.overcharged_ns, ran) = (slot.overcharged_ns - repaid, ran - repaid);
    }
    take_totals(cpu, task);
    // This must precede `arrive`, which releases the task's old slot if its job has changed.
    settle(cpu, ran, false);
    let slot = if owner == NOBODY { 0 } else { arrive(cpu, task, owner, now).0 };
    cpu.runtime += unaccounted;
    (cpu.owner, cpu.slot, cpu.slice) = (owner, slot, slice::READ);
}

/// Records that a watched thread's slice ends, and returns the slice's CPU time. `state` is the
/// thread's state at a switch, and `None` if the thread keeps running.
#[inline(always)]
fn leave<const TYPED: bool>(
    cpu: &Cpu,
    task: Task<TYPED>,
    now: u64,
    state: Option<u32>,
    unaccounted: u64,
) -> u64 {
    let runtime = task.runtime();
    let (ran, is_overcharged) = (runtime + unaccounted).overflowing_sub(cpu.runtime);
    let ran = if is_overcharged { overcharge(cpu, ran.wrapping_neg()) } else { ran };
    let Some(slot) = maps::slot(cpu.slot) else { return ran };
    let switches = u64::from(state.is_some());
    if cpu.slot == overflow_slot(cpu.owner) {
        add(&mut slot.sched.switches, switches);
        slotless::take_slotless_totals();
        return ran;
    }
    slot.sched.switches += switches;
    slot.seen_runtime = runtime;
    slot.seen_faults = task.faults();
    slot.blocked_since = if state.is_some_and(|state| state != TASK_RUNNING) { now } else { 0 };
    slot.in_iowait = task.in_iowait().into();
    if ran >= LONG_SLICE_NS && slot.exact_slices < AFTER_LONG_SLICE {
        slot.exact_slices = AFTER_LONG_SLICE;
    }
    ran
}

/// Records that some of the time charged in advance was really spent in an interrupt or the
/// hypervisor. Returns the CPU time that is left for this slice, which is zero.
#[inline(always)]
fn overcharge(cpu: &Cpu, excess_ns: u64) -> u64 {
    if let Some(slot) = maps::slot(cpu.slot) {
        slot.overcharged_ns += excess_ns;
    }
    0
}

/// Charges a watched thread the wait that ends now. Returns the thread's slot, and whether its
/// slice may go unread.
#[inline(always)]
fn arrive<const TYPED: bool>(
    cpu: &mut Cpu,
    task: Task<TYPED>,
    owner: Owner,
    now: u64,
) -> (u32, bool) {
    let runtime = task.runtime();
    cpu.runtime = runtime;
    let Some((number, slot)) = slots::find(task, owner) else {
        return (overflow_slot(owner), false);
    };
    if number == overflow_slot(owner) {
        add(&mut slot.sched.run_queue_ns, task.run_delay(now).1);
        return (number, false);
    }
    // If the CPU times differ, the thread has run unwatched since it was last seen. They agree for
    // a new thread, whose totals are zero like those of a new slot.
    let waited = end_wait(slot, task, now, slot.seen_runtime == runtime);
    if TYPED && constant!(SETTINGS.wait_period_ns) != 0 {
        cpu.waited = waited;
    }

    let may_skip = slot.exact_slices == 0;
    if !may_skip {
        slot.exact_slices -= 1;
    }
    (number, may_skip)
}

/// Decides what kind of slice follows a switch within a job.
#[inline(always)]
fn choose(cpu: &mut Cpu, now: u64, may_skip: bool) -> u32 {
    let calm_at = cpu.calm_at.max(now) + CALM_PERIOD_NS;
    let limit = now + BURST * CALM_PERIOD_NS;
    cpu.calm_at = calm_at.min(limit);
    if calm_at <= limit || !may_skip {
        return slice::READ;
    }
    // The choice is random, because in a regular pattern every nth slice can be the same thread's.
    // The multiplier is from Numerical Recipes' 32-bit generator, whose top bits are the good ones.
    cpu.random = cpu.random.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
    if (cpu.random as u32) < constant!(SETTINGS.sampled_below) {
        slice::SAMPLED
    } else {
        slice::UNREAD
    }
}

/// Leaves a slice's counts in the counters. The next read gives them to the job's pool.
#[inline(always)]
fn skip(cpu: &mut Cpu, ran: u64) {
    cpu.unread_ns += ran + 1;
    if let Some(row) = maps::row(cpu.slot, cpu) {
        row.unread_ns += ran;
        row.unread_slices += 1;
    }
}

/// Reads the counters and charges everything since the last read.
#[inline(always)]
fn settle(cpu: &mut Cpu, ran: u64, sampled: bool) {
    maps::mark_shared(cpu);
    settle_slice(ran, sampled.into());
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn settle_slice(ran: u64, sampled: u64) -> i32 {
    if let Some(cpu) = maps::this_cpu() {
        charge_read(cpu, ran, sampled != 0);
    }
    0
}

#[inline(always)]
fn charge_read(cpu: &mut Cpu, ran: u64, sampled: bool) {
    let mut charge = Charge::NOBODY;
    if cpu.owner != NOBODY {
        charge = Charge { cpu_ns: cpu.unread_ns + ran, pooled: 0, watched: true, sampled };
        if cpu.unread_ns != 0 && ran < LONG_SLICE_NS {
            charge.pooled = WHOLE;
            skip(cpu, ran);
        } else if let Some(row) = maps::row(cpu.slot, cpu) {
            add(&mut row.read_ns, ran);
            if sampled {
                row.sampled_slices += 1;
            }
            // A long slice that began unread does not resemble the sampled slices, so its counts
            // are split from the pool's by CPU time.
            if cpu.unread_ns != 0
                && let Some(slot) = maps::slot(cpu.slot)
            {
                charge.pooled = counters::share(cpu.unread_ns, charge.cpu_ns);
                slot.splits += 1;
            }
        }
        cpu.unread_ns = 0;
    }
    cpu.reads += 1;
    counters::read_all(cpu, &charge);
}
