//! Tells what a blocking thread will wait for, from its system call and that call's file.
//!
//! The kernel's `in_iowait` alone cannot tell a disk from NFS, and misses sockets, FUSE and locks.
//!
//! The deepest calls here are in a program's eighth frame, the last that Linux up to 6.12 allows.

use aya_ebpf::helpers::{bpf_probe_read_user, bpf_task_pt_regs};
use trident_ebpf::{STORAGE_BYTES, call, wait};

use crate::constants::constant;
use crate::kernel::{Pointer, Task};
use crate::maps::{self, CALLS};
use crate::slotless;

macro_rules! at {
    ($($field:tt)+) => { $crate::constants::constant!(OFFSETS.waits.$($field)+) };
}

mod files;
mod sets;
mod stack;

type Probed = Pointer<false>;

/// Finding the file takes ten helper calls, so the answer is reused for waits that follow within
/// this time in the same call on the same descriptor. It is short, as descriptors are reused too.
const REUSE_NS: u64 = 200_000;
/// In the upper half of `Cpu::blocking`: the nanoseconds that a storm adds to [`REUSE_NS`].
pub const IN_STORM: u64 = 10_000_000 << 32;
/// A provisional kind of wait for asynchronous I/O, which [`resolve`] replaces.
const ASYNCHRONOUS: u32 = wait::KINDS as u32;
/// For this long after a thread has submitted I/O to a disk, it may be waiting for that I/O.
const IN_FLIGHT_NS: u64 = 1_000_000_000;
/// glibc's and Rust's mutexes wait on this futex value. Condition variables do so only by chance.
const CONTENDED: u32 = 2;
const FUTEX_LOCK_PI: u64 = 6;
const FUTEX_LOCK_PI2: u64 = 13;
/// `__TASK_STOPPED` and `__TASK_TRACED`, and in `jobctl` the freezer's `JOBCTL_TRAP_FREEZE`.
const STOPPED: u32 = 0x4 | 0x8;
const FROZEN: u32 = 1 << 23;

/// Records the kind of wait of the current task. The lower half of `blocking` is its slot.
#[inline(always)]
pub fn classify(blocking: u64, task: Task<true>) {
    if at!(task_files) == 0 {
        return;
    }
    if constant!(SETTINGS.regs_helper) == 0 {
        let stack: *const u8 = task.untyped().0.read(at!(task_stack));
        classify_call(blocking, Pointer::<false>(stack.wrapping_add(at!(stack_regs) as usize)));
    } else {
        // SAFETY: the argument is a task that the verifier knows as one.
        let registers = unsafe { bpf_task_pt_regs(task.0.0.cast_mut().cast()) };
        classify_call(blocking, Pointer::<true>(registers as *const u8));
    }
}

#[inline(always)]
fn classify_call<const TYPED: bool>(blocking: u64, registers: Pointer<TYPED>) {
    let number = blocking as u32;
    let Some(slot) = maps::slot(number) else { return };
    let call: u32 = registers.read(at!(regs_call));
    let key = (u64::from(call) << 32) ^ registers.read::<u64>(at!(regs_arguments[0]));
    if key != slot.last_call || slot.blocked_since >= slot.wait_valid_until + (blocking >> 32) {
        slot.last_call = key;
        look_at_call(number);
    }
}

/// A kind of wait, and 1 if the answer can be reused for [`REUSE_NS`] or 0 if not.
#[derive(Clone, Copy)]
struct Answer(u32, u32);

/// The kind of wait of a blocked task other than the current one.
#[inline(always)]
pub fn kind_of(task: Task<false>) -> u32 {
    if at!(task_files) == 0 {
        wait::SLEEP
    } else {
        resolve(of_task(task).0, storage_bytes(task) != 0)
    }
}

#[inline(always)]
fn of_task(task: Task<false>) -> Answer {
    let packed = answer(task.address());
    let is_io = packed as u32 == wait::SLEEP && task.in_iowait();
    Answer(if is_io { wait::DISK } else { packed as u32 }, (packed >> 32) as u32)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn look_at_call(number: u32) -> i32 {
    let Some(slot) = maps::slot(number) else { return 0 };
    let task = Task::current();
    let Answer(kind, reusable) = of_task(task);
    // Only an overflow slot has no task.
    if slot.task == 0 {
        return slotless::block_slotless(task.address(), resolve(kind, storage_bytes(task) != 0));
    }
    let (now, storage) =
        (slot.blocked_since, slot.seen_totals[STORAGE_BYTES] + slot.seen_totals[STORAGE_BYTES + 1]);
    if core::mem::replace(&mut slot.seen_storage, storage) != storage && kind == ASYNCHRONOUS {
        slot.submitted_at = now;
    }
    slot.wait = resolve(kind, slot.submitted_at != 0 && now < slot.submitted_at + IN_FLIGHT_NS);
    slot.wait_valid_until = now + u64::from(reusable) * REUSE_NS;
    0
}

/// Returns an [`Answer`], packed into one word.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn answer(address: u64) -> u64 {
    let task = Task::<false>::at(address as *const u8);
    // A thread that is stopped within a call keeps that call's registers.
    if task.state() & STOPPED != 0 || task.0.read::<u32>(at!(task_jobctl)) & FROZEN != 0 {
        return wait::SLEEP.into();
    }
    let registers = Pointer::<false>(task.registers() as *const u8);
    let number: u32 = registers.read(at!(regs_call));
    // The thread is not in a system call.
    if number.cast_signed() < 0 {
        return stack::of_fault(task).into();
    }
    let is_32_bit = task.0.read::<u32>(at!(task_compat)) & at!(compat_mask) != 0;
    let read = |offset| registers.read::<u64>(offset);
    let (table, arguments) = if is_32_bit {
        let offsets =
            [at!(compat_arguments[0]), at!(compat_arguments[1]), at!(compat_arguments[2])];
        (&CALLS[1], offsets.map(|offset| u64::from(read(offset) as u32)))
    } else {
        let offsets = [at!(regs_arguments[0]), at!(regs_arguments[1]), at!(regs_arguments[2])];
        (&CALLS[0], offsets.map(read))
    };
    // SAFETY: a reference is valid to read. The read is volatile, as userspace fills the table in.
    let kind =
        unsafe { core::ptr::read_volatile(&raw const table[number as usize % call::NUMBERS]) };
    let kind = if (number as usize) < call::NUMBERS { kind } else { call::OTHER };
    let packed = of_call(kind.into(), arguments[0], arguments[1], arguments[2], address);
    // A 32-bit call's descriptor is not in the register that `classify_call` compares, so its
    // answer is never reused.
    if is_32_bit { u64::from(packed as u32) } else { packed }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn of_call(kind: u32, first: u64, second: u64, third: u64, address: u64) -> u64 {
    let task = Task::<false>::at(address as *const u8);
    // Only the current task's user memory can be read.
    let is_current = address == Task::current().address();
    let Answer(found, reusable) = match kind as u8 {
        call::FILE => Answer(files::of_descriptor(address, first as u32), 1),
        call::SENDFILE => Answer(of_copy(task, first as u32, second as u32), 0),
        call::SPLICE => Answer(of_copy(task, first as u32, third as u32), 0),
        call::FUTEX if is_lock(second, third) => Answer(wait::LOCK, 1),
        call::FUTEX | call::FUTEXES => Answer(wait::FUTEX, 1),
        call::LOCK => Answer(wait::LOCK, 1),
        call::POLL | call::SELECT if !is_current => Answer(stack::of_polled(task), 0),
        call @ (call::POLL | call::SELECT | call::EPOLL) => {
            Answer(sets::of_set(task, call, [first, second, third]), 1)
        }
        call::REAP => Answer(ASYNCHRONOUS, 1),
        call::PAGES if task.in_iowait() => Answer(stack::of_page(task), 0),
        // `SYS_ACCEPT` and `SYS_ACCEPT4` only wait for clients.
        call::SOCKETCALL if is_current && first != 5 && first != 18 => {
            // SAFETY: the helper takes any address.
            let descriptor = unsafe { bpf_probe_read_user(second as *const u32) };
            Answer(
                descriptor.map_or(wait::SLEEP, |number| files::of_descriptor(address, number)),
                0,
            )
        }
        // `SEMOP` and `SEMTIMEDOP`.
        call::IPC if matches!(first as u16, 1 | 4) => Answer(wait::LOCK, 0),
        // Each call may name another path, so the answer is not reused.
        _ => Answer(files::of_path(task), 0),
    };
    u64::from(reusable) << 32 | u64::from(found)
}

#[inline(always)]
fn is_lock(operation: u64, value: u64) -> bool {
    value as u32 == CONTENDED || matches!(operation & 0x7f, FUTEX_LOCK_PI | FUTEX_LOCK_PI2)
}

#[inline(always)]
fn storage_bytes(task: Task<false>) -> u64 {
    task.total::<STORAGE_BYTES>() + task.total::<{ STORAGE_BYTES + 1 }>()
}

/// A wait for asynchronous I/O is for a disk only if the thread has `submitted` I/O to one. The
/// kernel marks it as I/O wait even if it is for a timer.
#[inline(always)]
fn resolve(kind: u32, submitted: bool) -> u32 {
    match kind {
        ASYNCHRONOUS if submitted => wait::DISK,
        ASYNCHRONOUS => wait::SLEEP,
        kind => kind,
    }
}

/// The kind of wait of a copy between two descriptors. The kernel marks a wait for storage as I/O
/// wait. Any other wait is taken to be for the more remote end.
#[inline(never)]
fn of_copy(task: Task<false>, one: u32, other: u32) -> u32 {
    let ends = 1_u32 << (files::of_descriptor(task.address(), one) % 8)
        | 1 << (files::of_descriptor(task.address(), other) % 8);
    let has = |kind: u32| ends & 1 << kind != 0;
    if has(wait::SOCKET) && !task.in_iowait() {
        wait::SOCKET
    } else if has(wait::REMOTE_FILE) {
        wait::REMOTE_FILE
    } else if has(wait::SLEEP) {
        wait::SLEEP
    } else {
        wait::DISK
    }
}
