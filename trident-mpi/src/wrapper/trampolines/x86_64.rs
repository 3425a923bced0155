use core::arch::global_asm;
use core::mem::offset_of;

use crate::wrapper::threads::Thread;
use crate::wrapper::{calls, rank};

global_asm!(
    r#"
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
    outer = const offset_of!(Thread, outer),
    countdown = const offset_of!(Thread, polls.countdown),
    counts = const offset_of!(Thread, polls.counts),
    live = sym rank::LIVE,
    before = sym calls::before,
    after = sym calls::after,
    personality = sym super::personality,
);
