//! MPI's functions as the wrapper, the probes and the collector all know them.
//!
//! With `--cfg wrapper`, as the collector's `build.rs` gives it, this is the wrapper itself.

#![no_std]

pub mod board;
pub mod functions;
pub mod interface;
pub mod signature;
pub mod talk;
#[cfg(wrapper)]
mod wrapper;

/// The file that is preloaded.
pub const WRAPPER_FILE: &str = "libtrident-mpi.so";
/// From a folder to that file, as `LD_PRELOAD` has it.
///
/// `AddressSanitizer` ends a program whose first library has no `libasan.so` in its path, lest that
/// define `malloc`; ours does not. The loader expands `$PLATFORM`, which leads a 32-bit program to
/// an empty library of its own kind.
pub const WRAPPER_PATH: [&str; 3] = ["before-libasan.so", "$PLATFORM", WRAPPER_FILE];
/// A function of the wrapper's that does nothing, for a probe. A thread calls it with a weight at
/// the start of one in so many of its stretches between calls, and with zero at that stretch's end.
pub const STRETCH_MARK: &core::ffi::CStr = c"trident_mpi_stretch";
