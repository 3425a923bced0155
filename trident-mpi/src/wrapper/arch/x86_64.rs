use core::{
    arch::{asm, global_asm},
    mem::offset_of,
};

use crate::wrapper::{calls, rank, threads::Thread};

pub const REGISTERS: usize = 6;

/// Fills a page, whatever the kernel's size of those.
#[repr(C, align(4096))]
pub struct Page<T>(pub T);

pub mod call {
    pub const READ: usize = 0;
    pub const WRITE: usize = 1;
    pub const CLOSE: usize = 3;
    pub const MMAP: usize = 9;
    pub const MPROTECT: usize = 10;
    pub const MUNMAP: usize = 11;
    pub const MADVISE: usize = 28;
    pub const SOCKET: usize = 41;
    pub const CONNECT: usize = 42;
    pub const SENDMSG: usize = 46;
    pub const RECVMSG: usize = 47;
    pub const GETSOCKOPT: usize = 55;
    pub const FCNTL: usize = 72;
    pub const FTRUNCATE: usize = 77;
    pub const PRCTL: usize = 157;
    pub const GETTID: usize = 186;
    pub const EXIT_GROUP: usize = 231;
    pub const OPENAT: usize = 257;
    pub const PPOLL: usize = 271;
    pub const PRLIMIT: usize = 302;
    pub const SECCOMP: usize = 317;
    pub const MEMFD_CREATE: usize = 319;
}

/// The relocations that put a function's address into a word: absolute, for data, and for a call.
pub const ADDRESS_RELOCATIONS: [u32; 3] = [1, 6, 7];

global_asm!(
    r#"
    .section .tbss, "awT", @nobits
    .balign 16
    .globl trident_mpi_thread
    .hidden trident_mpi_thread
trident_mpi_thread:
    .zero {thread_bytes}

    .text
    .balign 64
    .globl trident_mpi_poll
    .hidden trident_mpi_poll
    .type trident_mpi_poll, @function
trident_mpi_poll:
    .cfi_startproc
    .cfi_personality 0x1b, {personality}
    mov r10, qword ptr [rip + trident_mpi_thread@gottpoff]
    lea rax, [rip + {live}]
    mov rax, [rax + 8 * r11]
    test rax, rax
    jz trident_mpi_call
    cmp qword ptr fs:[r10 + {outer}], 0
    jne trident_mpi_call
    cmp qword ptr fs:[r10 + {countdown}], 0
    je trident_mpi_call
    cmp qword ptr fs:[r10 + 8 * r11 + {counts}], 0
    je trident_mpi_call
    mov r11, qword ptr fs:[r10 + 8 * r11 + {counts}]
    mov qword ptr fs:[r10 + {outer}], rsp
    inc qword ptr [r11]
    dec qword ptr fs:[r10 + {countdown}]
    push r10
    .cfi_adjust_cfa_offset 8
    call rax
    pop r10
    .cfi_adjust_cfa_offset -8
    mov qword ptr fs:[r10 + {outer}], 0
    ret
    .cfi_endproc
    .size trident_mpi_poll, . - trident_mpi_poll

    .balign 16
    .globl trident_mpi_call
    .hidden trident_mpi_call
    .type trident_mpi_call, @function
trident_mpi_call:
    .cfi_startproc
    .cfi_personality 0x1b, {personality}
    push rbp
    .cfi_def_cfa_offset 16
    .cfi_offset rbp, -16
    mov rbp, rsp
    .cfi_def_cfa_register rbp
    sub rsp, 144
    mov [rbp - 80], rdi
    mov [rbp - 72], rsi
    mov [rbp - 64], rdx
    mov [rbp - 56], rcx
    mov [rbp - 48], r8
    mov [rbp - 40], r9
    mov [rbp - 32], r11
    lea rdi, [rbp - 80]
    call {before}
    mov r10, rdx
    mov rdi, [rbp - 80]
    mov rsi, [rbp - 72]
    mov rdx, [rbp - 64]
    mov rcx, [rbp - 56]
    mov r8, [rbp - 48]
    mov r9, [rbp - 40]
    test r10, r10
    js 4f
    jz 3f
2:  mov r11, [rbp + 8 * r10 + 8]
    mov [rsp + 8 * r10 - 8], r11
    dec r10
    jnz 2b
3:  call rax
    lea rdi, [rbp - 80]
    mov esi, eax
    call {after}
    .cfi_remember_state
    leave
    .cfi_def_cfa rsp, 8
    .cfi_restore rbp
    ret
    .cfi_restore_state
4:  leave
    .cfi_def_cfa rsp, 8
    .cfi_restore rbp
    jmp rax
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
            "mov {0}, qword ptr [rip + trident_mpi_thread@gottpoff]",
            "add {0}, qword ptr fs:[0]",
            out(reg) address,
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
            "syscall",
            inout("rax") number => result,
            in("rdi") arguments[0], in("rsi") arguments[1], in("rdx") arguments[2],
            in("r10") arguments[3], in("r8") arguments[4], in("r9") arguments[5],
            out("rcx") _, out("r11") _,
            options(nostack),
        );
    }
    result
}

/// Roughly: the clocks of servers lie between 2 and 4 GHz.
pub fn ticks_per_millisecond() -> u64 {
    3_000_000
}

/// The kernel must have allowed it, and given the counter's number. It waits for the instructions
/// before it.
#[inline]
pub unsafe fn read_counter(number: u32) -> u64 {
    let (low, high): (u32, u32);
    // SAFETY: see above.
    unsafe {
        asm!("lfence", "rdpmc", in("ecx") number, out("eax") low, out("edx") high, options(nostack));
    }
    u64::from(high) << 32 | u64::from(low)
}
