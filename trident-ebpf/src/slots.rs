//! Gives a watched thread a slot, finds it again, and hands it back to userspace.
//!
//! With several jobs, one job can take three quarters of the slots that the others leave, and one
//! user seven eighths, so that some remain for the next job.
//!
//! BPF has no memory barrier. A slot's `state` is therefore written after an operation on `TASKS`,
//! whose locks order that write after those to the rest of the slot on a weakly ordered CPU.

use aya_ebpf::bindings::BPF_NOEXIST;
use trident_ebpf::{NOBODY, Owner, Slot, TASK_TOTALS, overflow_slot, state, wakeup};

use crate::constants::{constant, unrolled};
use crate::kernel::Task;
use crate::maps::{self, FREE_SLOTS, TASKS, add};
use crate::slotless;

/// A thread's first slices are always read, so that a short-lived one is exact even in a storm.
const FIRST_SLICES: u32 = 16;
const HINT_COUNT: usize = 1 << 15;
const USER_COUNT: usize = 1 << 11;

/// The slot last found for a thread id's low bits. When it is right, it saves the hash look-up.
static mut HINTS: [u32; HINT_COUNT] = [0; HINT_COUNT];
/// This only paces the collector's wake-ups, so a lost update does no harm.
static mut TAKEN_SINCE_WAKEUP: u32 = 0;

/// The number of slots that each user holds, by the low bits of the user id, and last their total.
static mut HELD: [u64; USER_COUNT + 1] = [0; USER_COUNT + 1];

/// The number of the task's slot under this owner, and the slot. If the task can get none, this
/// gives the owner's overflow slot.
#[inline(always)]
pub fn find<const TYPED: bool>(
    task: Task<TYPED>,
    owner: Owner,
) -> Option<(u32, &'static mut Slot)> {
    // SAFETY: the index is in range.
    let hint = unsafe { &raw mut HINTS[task.tid() as usize % HINT_COUNT] };
    // SAFETY: any value will do, as it is checked against the slot.
    let number = unsafe { hint.read_volatile() };
    if let Some(slot) = maps::slot(number)
        && slot.task == task.address()
        && slot.owner == owner
    {
        return Some((number, slot));
    }
    let number = look_up(task.0.number(), owner);
    // SAFETY: as above.
    unsafe { hint.write_volatile(number) };
    Some((number, maps::slot(number)?))
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn look_up(address: u64, owner: Owner) -> u32 {
    let task = Task::<false>::at(address as *const u8);
    if let Some((number, slot)) = held_by(task.address()) {
        // If a thread's last switch was not seen, a new thread at its address finds its slot.
        let pid = task.visible_pid();
        let replaced = pid != 0 && pid != slot.pid;
        if slot.owner == owner && !replaced {
            return number;
        }
        release(slot, if replaced { state::EXITED } else { state::MOVED });
    }
    // `trident_sleepers` may just have given the thread a slot, while it slept.
    let taken = take(task, owner, |_| {}).or_else(|| Some(held_by(address)?.0));
    slotless::resume_slotless(address, if taken.is_some() { NOBODY } else { owner });
    taken.unwrap_or_else(|| {
        slotless::note_slotless_totals(address);
        overflow_slot(owner)
    })
}

/// The numbers of slots held by this job, by this user, and in all.
#[inline(always)]
fn held(owner: Owner, user: u32) -> Option<[&'static mut u64; 3]> {
    // SAFETY: the index is in range. The totals change only by `add`.
    let total = |index: usize| maps::entry(Some(unsafe { &raw mut HELD[index] }));
    let (by_user, by_all) = (total(user as usize % USER_COUNT)?, total(USER_COUNT)?);
    Some([&mut maps::overflow(owner)?.slots, by_user, by_all])
}

#[inline(always)]
fn count_held(slot: &Slot, step: u64) {
    if constant!(SETTINGS.shared_slots) != 0
        && let Some([by_job, by_user, by_all]) = held(slot.owner, slot.quota_user)
    {
        add(by_job, step);
        add(by_user, step);
        add(by_all, step);
    }
}

#[inline(always)]
fn is_over_quota(owner: Owner, user: u32) -> bool {
    constant!(SETTINGS.shared_slots) != 0
        && held(owner, user).is_some_and(|[by_job, by_user, by_all]| {
            let free = u64::from(constant!(SETTINGS.shared_slots)).saturating_sub(*by_all);
            *by_job >= 3 * free || *by_user >= 7 * free
        })
}

#[inline(always)]
pub fn held_by(address: u64) -> Option<(u32, &'static mut Slot)> {
    // SAFETY: only the CPU that runs a task changes its entry.
    let number = *unsafe { TASKS.get(address) }?;
    Some((number, maps::slot(number)?))
}

/// Gives a slot to a thread that is blocked in a wait of this kind, as if the wait began now.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn take_for_sleeper(address: u64, owner: Owner, kind: u32) -> i32 {
    let task = Task::<false>::at(address as *const u8);
    if held_by(address).is_none() && !slotless::has_run(task) {
        let taken = take(task, owner, |slot| {
            // The thread may wake on another CPU once the slot is in `TASKS`, so fill it in first.
            (slot.task, slot.state) = (address, state::LIVE);
            (slot.blocked_since, slot.wait) = (Task::current().clock(), kind);
            slot.in_iowait = task.in_iowait().into();
            (slot.seen_runtime, slot.seen_faults) = (task.runtime(), task.faults());
            (slot.seen_delay, slot.seen_migrations) = (task.run_delay(0).0, task.migrations());
            unrolled!(INDEX in [0, 1, 2, 3, 4, 5, 6, 7] of TASK_TOTALS => {
                slot.seen_totals[INDEX] = task.total::<INDEX>();
            });
            slot.user = task.user();
        });
        if taken.is_none() && held_by(address).is_none() {
            slotless::resume_slotless(address, owner);
            slotless::block_slotless(address, kind);
        }
    }
    0
}

#[inline(always)]
fn take(task: Task<false>, owner: Owner, prepare: impl FnOnce(&mut Slot)) -> Option<u32> {
    let user = if constant!(SETTINGS.shared_slots) == 0 { 0 } else { task.user()[0] };
    if is_over_quota(owner, user) {
        return None;
    }
    let number = FREE_SLOTS.pop().ok()??;
    let slot = maps::slot(number)?;
    let leader = task.leader();
    (slot.owner, slot.quota_user) = (owner, user);
    slot.exact_slices = FIRST_SLICES;
    slot.pid = task.visible_pid();
    slot.tid = task.visible_tid();
    slot.comm = task.comm();
    slot.process_start = leader.start_time();
    slot.process_comm = leader.comm();
    if constant!(SETTINGS.discovers) != 0 {
        slot.parent = leader.parent().visible_pid().into();
    }
    prepare(slot);
    let is_prepared = slot.task != 0;
    if TASKS.insert(task.address(), number, u64::from(BPF_NOEXIST)).is_err() {
        // Only userspace can clear the slot for reuse.
        (slot.task, slot.state) = (0, state::UNUSED);
        return None;
    }
    count_held(slot, 1);
    if !is_prepared {
        slot.task = task.address();
        slot.state = state::LIVE;
    }

    // SAFETY: a lost update does no harm.
    unsafe {
        TAKEN_SINCE_WAKEUP += 1;
        if TAKEN_SINCE_WAKEUP >= constant!(SETTINGS.slots_per_wakeup) {
            TAKEN_SINCE_WAKEUP = 0;
            maps::wake_collector(wakeup::SLOTS);
        }
    }
    Some(number)
}

/// Call this at every task's last switch. Even an unwatched task may have been watched earlier, and
/// its address will be reused.
#[inline(never)]
pub fn retire(task: Task<false>) {
    if let Some((_, slot)) = held_by(task.address()) {
        // The cgroup counts OOM kills too, but is often gone before the collector can read it.
        slot.sched.oom_victims = task.leads_oom_victim().into();
        release(slot, state::EXITED);
    } else {
        slotless::retire_slotless();
    }
}

#[inline(always)]
fn release(slot: &mut Slot, state: u32) {
    let address = slot.task;
    count_held(slot, u64::MAX);
    slot.task = 0;
    let _ = TASKS.remove(address);
    // SAFETY: a reference is valid to write. It is volatile, as userspace may free the slot at
    // once.
    unsafe { core::ptr::write_volatile(&raw mut slot.state, state) };
}
