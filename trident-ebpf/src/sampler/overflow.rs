//! Takes a sample of a hardware event in two steps.
//!
//! When overflow interrupts take over 2.5 µs on average, the kernel permanently lowers the whole
//! host's limit on sampling (`perf_sample_event_took`). So that interrupt, an NMI on x86, only
//! saves the registers. The CPU then interrupts itself, to read the counters and both stacks.
//!
//! The second interrupt comes at the same instruction, unless the kernel had interrupts off. In
//! that case the sample keeps its own address, and takes its callers from the code that turned
//! interrupts on. If another thread is running by then, the sample waits in its thread's slot until
//! that thread runs again.
#![expect(unexpected_cfgs, reason = "the build names the architecture")]

use core::ffi::c_void;

use aya_ebpf::macros::map;
use aya_ebpf::maps::PerCpuArray;
use trident_ebpf::stacks::{Hit, REGISTERS, kind};
use trident_ebpf::{Cpu, Owner};

use super::counts::count_since_last;
use super::one_sample;
use super::send::send_trace;
use crate::constants::unrolled;
use crate::kernel::Task;
use crate::maps::{self, entry};
use crate::slots;

/// The number of registers in a program's context, and the index of the instruction pointer.
const WORDS: usize = if cfg!(bpf_target_arch = "x86_64") { 21 } else { REGISTERS };
const ADDRESS: usize = if cfg!(bpf_target_arch = "x86_64") { 16 } else { 32 };

#[repr(C)]
struct PendingSample {
    /// While this is non-zero, only the second step may use the other fields.
    task: u64,
    owner: u64,
    hit: Hit,
    registers: [u64; REGISTERS],
}

#[map]
static OVERFLOWS: PerCpuArray<PendingSample> = PerCpuArray::with_max_entries(1, 0);

/// The first step. `context` starts with the interrupted registers.
#[inline(always)]
pub fn note(context: *mut c_void, task: Task<false>, owner: Owner, events: u64) {
    let Some(noted) = entry(OVERFLOWS.get_ptr_mut(0)) else { return };
    // This overflow came before the thread has moved on, or during the second step. Copying the
    // stack again could keep the thread here forever, so the events go to the next sample.
    if noted.task == task.address() {
        noted.hit.events += events;
        return;
    }
    if noted.task != 0 || !super::interrupt_self(context) {
        return super::lose(owner, &one_sample(events));
    }
    unrolled!(WORD in [
        0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24,
        25, 26, 27, 28, 29, 30, 31, 32
    ] of REGISTERS => {
        if WORD < WORDS {
            // SAFETY: the verifier checks the access.
            noted.registers[WORD] = unsafe { context.cast::<u64>().add(WORD).read_volatile() };
        }
    });
    let address = noted.registers[ADDRESS];
    let kernel_address = if address.cast_signed() < 0 { address } else { 0 };
    let mut carried = noted.hit.events;
    if carried != 0 && noted.owner != u64::from(owner) {
        super::lose(noted.owner as Owner, &one_sample(core::mem::take(&mut carried)));
    }
    noted.hit = Hit { events: events + carried, kernel_address };
    (noted.task, noted.owner) = (task.address(), owner.into());
}

/// The second step, if a sample is pending.
#[inline(always)]
pub fn send_noted(context: *mut c_void) {
    let Some(noted) = entry(OVERFLOWS.get_ptr_mut(0)).filter(|noted| noted.task != 0) else {
        return;
    };
    send(context, noted);
    // SAFETY: the instruction writes only to `task`. It is last, as an overflow can follow at once.
    unsafe {
        core::arch::asm!("*(u64 *)({} + 0) = {}", in(reg) &raw mut noted.task, in(reg) 0_u64);
    };
}

#[inline(always)]
fn send(context: *mut c_void, noted: &mut PendingSample) {
    let Some(trace) = super::scratch_trace(kind::RUNNING) else { return };
    let (task, owner, hit) = (Task::at(noted.task as _), noted.owner as Owner, noted.hit);
    maps::add(&mut noted.hit.events, hit.events.wrapping_neg());
    super::describe(trace, kind::RUNNING, task, owner);
    (trace.weight, trace.kernel_address) = (one_sample(hit.events), hit.kernel_address);
    if hit.kernel_address == 0 {
        trace.registers = noted.registers;
    }

    if task.address() == Task::current().address() {
        if hit.kernel_address != 0 {
            super::add_kernel_frames(trace, context);
        }
        count_since_last();
    } else if trace.has_user_mode != 0 {
        match slots::held_by(task.address()) {
            Some((_, slot)) if slot.late_sample.events == 0 => slot.late_sample = hit,
            _ => super::lose(owner, &trace.weight),
        }
        return;
    }
    send_trace(kind::RUNNING);
}

/// Whether the thread that this CPU is about to run has a sample in its slot.
#[inline(always)]
pub fn has_late_sample(cpu: &Cpu) -> bool {
    maps::slot(cpu.slot).is_some_and(|slot| slot.late_sample.events != 0)
}

/// Sends the sample in the running thread's slot. The thread is still inside the context switch in
/// which the sample fell.
#[inline(always)]
pub fn send_late(context: *mut c_void) {
    let (task, Some(cpu)) = (Task::current(), maps::this_cpu()) else { return };
    if let Some(slot) = maps::slot(cpu.slot)
        && slot.late_sample.events != 0
        && slot.task == task.address()
        && let Some(trace) = super::scratch_trace(kind::RUNNING)
    {
        let hit = core::mem::take(&mut slot.late_sample);
        super::describe(trace, kind::RUNNING, task, slot.owner);
        (trace.weight, trace.kernel_address) = (one_sample(hit.events), hit.kernel_address);
        super::add_kernel_frames(trace, context);
        send_trace(kind::RUNNING);
    }
}
