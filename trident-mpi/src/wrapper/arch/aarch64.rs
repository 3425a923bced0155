use core::{
    arch::{asm, global_asm},
    mem::offset_of,
};

use crate::wrapper::{calls, rank, threads::Thread};

pub const REGISTERS: usize = 8;

/// Fills a page, whatever the kernel's size of those.
#[repr(C, align(65536))]
pub struct Page<T>(pub T);

pub mod call {
    pub const FCNTL: usize = 25;
    pub const FTRUNCATE: usize = 46;
    pub const OPENAT: usize = 56;
    pub const CLOSE: usize = 57;
    pub const READ: usize = 63;
    pub const WRITE: usize = 64;
    pub const PPOLL: usize = 73;
    pub const EXIT_GROUP: usize = 94;
    pub const PRCTL: usize = 167;
    pub const GETTID: usize = 178;
    pub const SOCKET: usize = 198;
    pub const CONNECT: usize = 203;
    pub const GETSOCKOPT: usize = 209;
    pub const SENDMSG: usize = 211;
    pub const RECVMSG: usize = 212;
    pub const MUNMAP: usize = 215;
    pub const MMAP: usize = 222;
    pub const MPROTECT: usize = 226;
    pub const MADVISE: usize = 233;
    pub const PRLIMIT: usize = 261;
    pub const SECCOMP: usize = 277;
    pub const MEMFD_CREATE: usize = 279;
}

/// The relocations that put a function's address into a word: absolute, for data, and for a call.
pub const ADDRESS_RELOCATIONS: [u32; 3] = [257, 1025, 1026];

global_asm!(
    r#"
    .section .tbss, "awT", @nobits
    .balign 16
    .globl trident_mpi_thread
    .hidden trident_mpi_thread
trident_mpi_thread:
    .zero {thread_bytes}

    .macro thread into
    adrp \into, :gottprel:trident_mpi_thread
    ldr \into, [\into, :gottprel_lo12:trident_mpi_thread]
    mrs x17, tpidr_el0
    add \into, \into, x17
    .endm

    .text
    .balign 64
    .globl trident_mpi_poll
    .hidden trident_mpi_poll
    .type trident_mpi_poll, %function
trident_mpi_poll:
    .cfi_startproc
    .cfi_personality 0x1b, {personality}
    thread x10
    adrp x16, {live}
    ldr x16, [x16, x9, lsl 3]
    cbz x16, trident_mpi_call
    ldr x11, [x10, {outer}]
    cbnz x11, trident_mpi_call
    ldr x11, [x10, {countdown}]
    cbz x11, trident_mpi_call
    add x12, x10, x9, lsl 3
    ldr x12, [x12, {counts}]
    cbz x12, trident_mpi_call
    mov x13, sp
    str x13, [x10, {outer}]
    ldr x13, [x12]
    add x13, x13, 1
    str x13, [x12]
    sub x11, x11, 1
    str x11, [x10, {countdown}]
    stp x29, x30, [sp, -16]!
    .cfi_def_cfa_offset 16
    .cfi_offset x29, -16
    .cfi_offset x30, -8
    mov x29, sp
    blr x16
    thread x10
    str xzr, [x10, {outer}]
    ldp x29, x30, [sp], 16
    .cfi_def_cfa_offset 0
    .cfi_restore x29
    .cfi_restore x30
    ret
    .cfi_endproc
    .size trident_mpi_poll, . - trident_mpi_poll

    .globl trident_mpi_call
    .hidden trident_mpi_call
    .type trident_mpi_call, %function
trident_mpi_call:
    .cfi_startproc
    .cfi_personality 0x1b, {personality}
    stp x29, x30, [sp, -16]!
    .cfi_def_cfa_offset 16
    .cfi_offset x29, -16
    .cfi_offset x30, -8
    mov x29, sp
    .cfi_def_cfa_register x29
    sub sp, sp, 144
    stp x0, x1, [x29, -96]
    stp x2, x3, [x29, -80]
    stp x4, x5, [x29, -64]
    stp x6, x7, [x29, -48]
    str x9, [x29, -32]
    sub x0, x29, 96
    bl {before}
    mov x16, x0
    mov x10, x1
    ldp x0, x1, [x29, -96]
    ldp x2, x3, [x29, -80]
    ldp x4, x5, [x29, -64]
    ldp x6, x7, [x29, -48]
    tbnz x10, 63, 4f
    cbz x10, 3f
    add x12, x29, 16
2:  sub x10, x10, 1
    ldr x11, [x12, x10, lsl 3]
    str x11, [sp, x10, lsl 3]
    cbnz x10, 2b
3:  blr x16
    mov w1, w0
    sub x0, x29, 96
    bl {after}
    .cfi_remember_state
    mov sp, x29
    ldp x29, x30, [sp], 16
    .cfi_def_cfa sp, 0
    .cfi_restore x29
    .cfi_restore x30
    ret
    .cfi_restore_state
4:  mov sp, x29
    ldp x29, x30, [sp], 16
    .cfi_def_cfa sp, 0
    .cfi_restore x29
    .cfi_restore x30
    br x16
    .cfi_endproc
    .size trident_mpi_call, . - trident_mpi_call
    "#,
    thread_bytes = const size_of::<Thread>(),
    outer = const offset_of!(Thread, outer),
    countdown = const offset_of!(Thread, polls.countdown),
    counts = const offset_of!(Thread, polls.counts),
    live = sym rank::LIVE,
    before = sym calls::before,
    after = sym calls::after,
    personality = sym super::personality,
);

/// The calling thread's own, which starts as zeros.
#[inline]
pub fn thread() -> *const Thread {
    let address;
    // SAFETY: it only reads what the loader has set up.
    unsafe {
        asm!(
            "adrp {0}, :gottprel:trident_mpi_thread",
            "ldr {0}, [{0}, :gottprel_lo12:trident_mpi_thread]",
            "mrs {1}, tpidr_el0",
            "add {0}, {0}, {1}",
            out(reg) address,
            out(reg) _,
            options(nostack, readonly),
        );
    }
    address
}

pub unsafe fn system_call(number: usize, arguments: [usize; 6]) -> isize {
    let result;
    // SAFETY: the caller answers for what it does.
    unsafe {
        asm!(
            "svc 0",
            in("x8") number,
            inout("x0") arguments[0] => result, in("x1") arguments[1], in("x2") arguments[2],
            in("x3") arguments[3], in("x4") arguments[4], in("x5") arguments[5],
            options(nostack),
        );
    }
    result
}

pub fn ticks_per_millisecond() -> u64 {
    let hertz: u64;
    // SAFETY: it only reads a register.
    unsafe { asm!("mrs {}, cntfrq_el0", out(reg) hertz, options(nomem, nostack)) };
    hertz / 1000
}

/// The kernel must have allowed it, and given the counter's number. It waits for the instructions
/// before it.
#[inline]
pub unsafe fn read_counter(number: u32) -> u64 {
    let value;
    // Each counter has an instruction of its own. After the general ones come those of cycles and,
    // from Armv9.4 on, of instructions.
    // SAFETY: see above. The jump stays within the table.
    unsafe {
        asm!(
            "isb",
            "adr {0}, 2f",
            "add {0}, {0}, {1}, lsl 3",
            "br {0}",
            "2:",
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30",
            "mrs {0}, pmevcntr\\n\\()_el0",
            "b 3f",
            ".endr",
            "mrs {0}, pmccntr_el0",
            "b 3f",
            "mrs {0}, s3_3_c9_c4_0",
            "3:",
            out(reg) value,
            in(reg) u64::from(number.min(32)),
            options(nostack),
        );
    }
    value
}
