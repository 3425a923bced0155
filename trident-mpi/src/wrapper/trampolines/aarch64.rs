use core::arch::global_asm;
use core::mem::offset_of;

use crate::wrapper::threads::Thread;
use crate::wrapper::{calls, rank};

global_asm!(
    r#"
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
    outer = const offset_of!(Thread, outer),
    countdown = const offset_of!(Thread, polls.countdown),
    counts = const offset_of!(Thread, polls.counts),
    live = sym rank::LIVE,
    before = sym calls::before,
    after = sym calls::after,
    personality = sym super::personality,
);
