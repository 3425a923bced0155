//! Keeps a job's totals exact for its threads that found no slot.
//!
//! Their counts go to the job's overflow slot, which cannot hold each thread's baselines. I/O
//! totals change only while a thread runs, so the CPU keeps their baselines. The others take eight
//! bytes for each thread id, in a table that cannot fill up. The table is large, so the collector
//! creates it only when slots are getting scarce.
//!
//! There is no space for the time at which a wait began either. So that time is subtracted from the
//! job's total when the thread blocks, and the time of its waking is added: see
//! [`Overflow::waits`].

use aya_ebpf::helpers::generated::bpf_map_lookup_elem;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use trident_ebpf::{NOBODY, Overflow, Owner, Slotless, TASK_TOTALS, overflow_slot, wait};

use crate::constants::unrolled;
use crate::kernel::{self, Task};
use crate::maps::{self, add};

/// Userspace turns this into an array of one map, which has a [`Slotless`] for each thread id.
#[map]
static SLOTLESS: Array<u32> = Array::with_max_entries(1, 0);

/// Flags in [`Slotless::wait`], above the kind of wait.
const BLOCKED: u8 = 0x40;
const IN_IOWAIT: u8 = 0x80;
/// [`Slotless::delay`] is in nanoseconds, shifted right by this many bits.
const DELAY_SHIFT: u32 = 10;

#[inline(always)]
fn record(task: Task<false>) -> Option<&'static mut Slotless> {
    let (first, tid) = (0_u32, task.tid());
    // SAFETY: both maps are arrays, whose keys have four bytes.
    maps::entry(unsafe {
        let table =
            bpf_map_lookup_elem((&raw const SLOTLESS).cast_mut().cast(), (&raw const first).cast());
        if table.is_null() {
            return None;
        }
        Some(bpf_map_lookup_elem(table, (&raw const tid).cast()).cast::<Slotless>())
            .filter(|record| !record.is_null())
    })
}

/// Whether a thread that has no slot has been on a CPU since the run began.
#[inline(always)]
pub fn has_run(task: Task<false>) -> bool {
    record(task).is_some_and(|record| record.owner != 0)
}

/// Call this when the thread at `address` gets a CPU, or is cut while it runs. It charges what has
/// happened since the thread was last seen without a slot. The thread continues without a slot
/// under `owner`, unless that is [`NOBODY`].
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn resume_slotless(address: u64, owner: Owner) -> i32 {
    let task = Task::<false>::at(address as *const u8);
    let Some(record) = record(task) else { return 0 };
    let earlier = Owner::from(record.owner);
    if earlier | owner == NOBODY {
        return 0;
    }
    let (earlier_delay, last_delay) = task.run_delay(task.clock());
    let migrations = task.migrations() as u8;
    if let Some(slot) = maps::slot(overflow_slot(earlier)).filter(|_| earlier != NOBODY) {
        // The thread's time on other CPUs' run queues before it was moved here. The caller charges
        // the time on this one.
        let moved = ((earlier_delay >> DELAY_SHIFT) as u32).wrapping_sub(record.delay);
        let moved_ns = u64::from(moved.cast_signed().max(0).cast_unsigned()) << DELAY_SHIFT;
        add(&mut slot.sched.run_queue_ns, moved_ns);
        add(&mut slot.sched.migrations, migrations.wrapping_sub(record.migrations).into());
        if record.wait != 0 {
            let woken = kernel::monotonic_ns().saturating_sub(moved_ns + last_delay);
            add_to_waits(earlier, record.wait.into(), Overflow::edge(woken).wrapping_neg());
            add(&mut slot.sched.disk_waits, (u32::from(record.wait % 8) == wait::DISK).into());
        }
    }
    if earlier != owner {
        count_thread(earlier, u64::MAX);
        count_thread(owner, 1);
    }
    let delay = ((earlier_delay + last_delay) >> DELAY_SHIFT) as u32;
    *record = Slotless { owner: owner as u16, wait: 0, migrations, delay };
    0
}

/// Saves the baselines of a thread that is about to run without a slot.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn note_slotless_totals(address: u64) -> i32 {
    let Some(cpu) = maps::this_cpu() else { return 0 };
    let task = Task::<false>::at(address as *const u8);
    unrolled!(INDEX in [0, 1, 2, 3, 4, 5, 6, 7] of TASK_TOTALS => {
        cpu.seen_totals[INDEX] = task.total::<INDEX>();
    });
    0
}

/// Charges the I/O of the running thread, which has no slot, since its baselines were saved.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn take_slotless_totals() -> i32 {
    let Some(cpu) = maps::this_cpu() else { return 0 };
    let Some(slot) = maps::slot(cpu.slot) else { return 0 };
    let task = Task::current();
    unrolled!(INDEX in [0, 1, 2, 3, 4, 5, 6, 7] of TASK_TOTALS => {
        add(&mut slot.sched.totals[INDEX], task.total::<INDEX>() - cpu.seen_totals[INDEX]);
    });
    0
}

/// Records that the thread at `address`, which has no slot, begins a wait of this kind.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn block_slotless(address: u64, kind: u32) -> i32 {
    let task = Task::<false>::at(address as *const u8);
    if let Some(record) = record(task).filter(|record| record.owner != 0 && record.wait == 0) {
        record.wait = kind as u8 | BLOCKED | if task.in_iowait() { IN_IOWAIT } else { 0 };
        let now = kernel::monotonic_ns();
        add_to_waits(record.owner.into(), record.wait.into(), Overflow::edge(now));
    }
    0
}

/// Call this at the last switch of the running thread, if it has no slot.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn retire_slotless() -> i32 {
    let task = Task::current();
    if let Some(record) = record(task).filter(|record| record.owner != 0) {
        if let Some(slot) = maps::slot(overflow_slot(record.owner.into())) {
            add(&mut slot.sched.oom_victims, task.leads_oom_victim().into());
        }
        resume_slotless(task.address(), NOBODY);
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn add_to_waits(owner: Owner, flagged_kind: u32, amount: u64) -> i32 {
    if let Some(overflow) = maps::overflow(owner) {
        add(&mut overflow.waits[flagged_kind as usize % 8], amount);
        if flagged_kind as u8 & IN_IOWAIT != 0 {
            add(&mut overflow.waits[Overflow::IO_WAIT], amount);
        }
    }
    0
}

#[inline(always)]
fn count_thread(owner: Owner, step: u64) {
    if let Some(overflow) = maps::overflow(owner) {
        add(&mut overflow.threads, step);
    }
}
