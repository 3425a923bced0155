//! Runs as a process exits or execs, while it still has its memory, and records its peak RSS.
//!
//! Userspace reads the peaks of live processes from procfs, but misses a process that lives only
//! between two of its reads. Linux 6.10 has a tracepoint before an exec, and 6.16 one before an
//! exit; older kernels need a kprobe.

use aya_ebpf::macros::{kprobe, raw_tracepoint};
use aya_ebpf::programs::{ProbeContext, RawTracePointContext};
use trident_ebpf::{MemoryMark, NOBODY};

use crate::constants::constant;
use crate::kernel::{Pointer, Task};
use crate::maps;

const PF_EXITING: u32 = 0x4;
const PF_FORKNOEXEC: u32 = 0x40;

macro_rules! at {
    ($($field:tt)+) => { constant!(OFFSETS.memory.$($field)+) };
}

#[raw_tracepoint]
fn trident_release(_: RawTracePointContext) -> i32 {
    note_mark()
}

#[kprobe]
fn trident_release_probe(_: ProbeContext) -> u32 {
    note_mark().cast_unsigned()
}

#[inline(always)]
fn note_mark() -> i32 {
    let task = Task::current();
    let Some(cpu) = maps::this_cpu() else { return 0 };
    // After a switch that was not seen, the CPU's slot is another thread's.
    let number = match crate::slots::held_by(task.address()) {
        _ if cpu.task == task.address() && cpu.owner == NOBODY => return 0,
        Some((number, _)) => number,
        None if cpu.task == task.address() => cpu.slot,
        None => return 0,
    };
    let (Some(slot), Some(memory)) = (maps::slot(number), task.0.follow(at!(task_memory))) else {
        return 0;
    };
    let signal = Pointer::<false>(task.0.read(at!(task_signal)));
    let has_live_threads = task.0.read::<u32>(at!(task_flags)) & PF_EXITING != 0
        && signal.read::<u32>(at!(signal_live)) != 0;
    // The child of a `vfork` has only borrowed its parent's memory.
    if has_live_threads || task.0.follow(at!(task_vfork_done)).is_some() {
        return 0;
    }
    // The per-CPU parts of these counters are not added in, so a value can be slightly negative.
    let pages = |offset| u32::try_from(memory.read::<i64>(offset)).unwrap_or(0);
    let file = pages(at!(mm_file_pages));
    let shared = pages(at!(mm_shared_pages));
    let held = pages(at!(mm_anonymous_pages)).saturating_add(shared);
    let high_water = pages(at!(mm_high_water)).max(file.saturating_add(held));
    let mark =
        MemoryMark { high_water, file, held, pid: task.visible_pid(), shared: shared.into() };
    let keep_larger = |kept: &mut MemoryMark| {
        if high_water - file > kept.high_water - kept.file {
            *kept = mark;
        }
    };
    if task.leader().0.read::<u32>(at!(task_flags)) & PF_FORKNOEXEC == 0 {
        keep_larger(&mut slot.memory_marks[0]);
    } else {
        keep_larger(&mut slot.memory_marks[1]);
    }
    0
}
