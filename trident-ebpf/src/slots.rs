//! Gives a watched thread a slot, finds it again, and hands it back to userspace.
//!
//! BPF has no memory barrier. A slot's `state` is written after an operation on `TASKS`, whose
//! locks order it behind the rest of the slot on a weakly ordered CPU.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_log_ebpf::debug;
use trident_ebpf::{Owner, Slot, bell, overflow_slot, state};

use crate::{
    constants::constant,
    kernel::Task,
    maps::{self, FREE_SLOTS, TASKS},
};

/// A new thread is read for this many slices, so that a short life is exact even in a storm.
const FIRST_SLICES: u32 = 16;
const HINT_COUNT: usize = 1 << 15;

/// The slot last found for a thread id's low bits. It spares the hash look-up when it is right.
static mut HINTS: [u32; HINT_COUNT] = [0; HINT_COUNT];
/// Only paces a bell, so a lost update does no harm.
static mut TAKEN_SINCE_BELL: u32 = 0;

/// The task's slot in this job and its number, or the job's overflow slot.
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
        // A thread whose last switch went unseen has left its address to another.
        let pid = task.visible_pid();
        let replaced = pid != 0 && pid != slot.pid;
        if slot.owner == owner && !replaced {
            return number;
        }
        release(slot, if replaced { state::EXITED } else { state::MOVED });
    }
    take(task, owner).unwrap_or_else(|| {
        debug!((), "no slot is free for thread {}", task.tid());
        overflow_slot(owner)
    })
}

#[inline(always)]
pub fn held_by(address: u64) -> Option<(u32, &'static mut Slot)> {
    // SAFETY: only the CPU that runs a task changes its entry.
    let number = *unsafe { TASKS.get(address) }?;
    Some((number, maps::slot(number)?))
}

#[inline(always)]
fn take(task: Task<false>, owner: Owner) -> Option<u32> {
    let number = FREE_SLOTS.pop().ok()??;
    let slot = maps::slot(number)?;
    let leader = task.leader();
    slot.owner = owner;
    slot.exact_slices = FIRST_SLICES;
    slot.pid = task.visible_pid();
    slot.tid = task.visible_tid();
    slot.comm = task.comm();
    slot.process_start = leader.start_time();
    slot.process_comm = leader.comm();
    if constant!(SETTINGS.discovers) != 0 {
        slot.parent = leader.parent().visible_pid().into();
    }
    if TASKS.insert(task.address(), number, u64::from(BPF_NOEXIST)).is_err() {
        let _ = FREE_SLOTS.push(number, 0);
        return None;
    }
    slot.task = task.address();
    slot.state = state::LIVE;

    // SAFETY: see the static.
    unsafe {
        TAKEN_SINCE_BELL += 1;
        if TAKEN_SINCE_BELL >= constant!(SETTINGS.slots_per_bell) {
            TAKEN_SINCE_BELL = 0;
            maps::ring(bell::SLOTS);
        }
    }
    Some(number)
}

/// Call at every task's last switch, watched or not: it may have been, and its address will be
/// another task's.
#[inline(never)]
pub fn retire(task: Task<false>) {
    if let Some((_, slot)) = held_by(task.address()) {
        // The cgroup, which counts these too, is often gone before the collector can ask it.
        slot.sched.oom_victims = (task.tid() == task.tgid() && task.is_oom_victim()).into();
        release(slot, state::EXITED);
    }
}

#[inline(always)]
fn release(slot: &mut Slot, state: u32) {
    let address = slot.task;
    slot.task = 0;
    let _ = TASKS.remove(address);
    // SAFETY: a reference is valid to write. Volatile, as userspace may free the slot at once.
    unsafe { core::ptr::write_volatile(&raw mut slot.state, state) };
}
