//! The assembly through which every wrapped call passes.
//!
//! Every export is a stub that puts its number into a register and jumps to `trident_mpi_call`.
//! That routine saves the arguments in a [`Frame`](super::arch::Frame) and asks
//! [`before`](super::calls::before) where to go. It then either jumps there, or calls the function
//! and afterwards calls [`after`](super::calls::after). The stubs of polls first go to
//! `trident_mpi_poll`, which counts a poll that need not be timed without entering Rust.
//!
//! No Rust frame is therefore on the stack while MPI runs, and any exception, `longjmp` or
//! cancellation may pass. `extern "C-unwind"` would need the standard library for that, and with it
//! `libgcc_s` and one release of glibc in every process of the job.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod native;

/// An unwinder calls this when an exception passes through a trampoline's frame.
extern "C" fn personality(_version: i32, actions: i32) -> i32 {
    const CLEANUP_PHASE: i32 = 2;
    const CONTINUE_UNWIND: i32 = 8;
    if actions & CLEANUP_PHASE != 0 {
        super::timing::abandon();
    }
    CONTINUE_UNWIND
}
