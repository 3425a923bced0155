//! The kernel programs, which charge per-CPU counters to the tasks that ran.
//!
//! A *cut* ends the running slice and starts the next. Only `switch`, `flush` and `moved` cut, and
//! none can interrupt another: `switch` and `moved` run with interrupts off, `flush` runs in an
//! interrupt or in the collector itself with preemption off.
//!
//! The large functions are global (`extern "C"`, and taking only numbers). The verifier checks a
//! global function once, but any other function again for each path that leads to it.

#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]
#![expect(
    unsafe_code,
    reason = "kernel memory and maps are raw pointers, which the verifier checks"
)]
#![expect(
    clippy::inline_always,
    reason = "a BPF call takes five words, and spills the caller's registers"
)]
#![expect(
    clippy::cast_possible_truncation,
    reason = "arguments and helper results are 64-bit words"
)]

#[expect(clippy::pointers_in_nomem_asm_block, reason = "they point to no memory of ours")]
mod constants;
mod counters;
mod cut;
mod kernel;
mod maps;
mod owner;
mod programs;
mod ranks;
mod sampler;
mod slotless;
mod slots;
mod task_totals;
mod unseen;
mod waits;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses any program that can reach this loop.
    loop {}
}
