//! The description of MPI's functions that the wrapper, the probes and the collector share.
//!
//! The collector's `build.rs` compiles this crate a second time with `--cfg wrapper`, which makes
//! the wrapper itself.

#![no_std]

pub mod functions;
pub mod interface;
pub mod protocol;
pub mod shared_totals;
pub mod signature;
#[cfg(wrapper)]
mod wrapper;

/// The file that is preloaded.
pub const WRAPPER_FILE: &str = "libtrident-mpi.so";
/// The path from a folder to that file, as `LD_PRELOAD` names it.
///
/// `AddressSanitizer` aborts a program whose first library has no `libasan.so` in its path, in case
/// that library defines `malloc`, which the wrapper does not. The loader expands `$PLATFORM`, which
/// leads a 32-bit program to an empty 32-bit library.
pub const WRAPPER_PATH: [&str; 3] = ["before-libasan.so", "$PLATFORM", WRAPPER_FILE];
/// An empty function in the wrapper, on which the collector puts a probe. A thread picks one in n
/// of its stretches between MPI calls, and calls the function with n at that stretch's start and
/// with zero at its end.
pub const STRETCH_MARK: &core::ffi::CStr = c"trident_mpi_stretch";
