//! MPI's functions as the wrapper, the probes and the collector all know them.

#![no_std]

pub mod functions;
pub mod interface;
pub mod signature;

/// The file that is preloaded.
pub const WRAPPER_FILE: &str = "libtrident-mpi.so";
/// A function of the wrapper's that does nothing, for a probe. A thread calls it with a weight at
/// the start of one in so many of its stretches between calls, and with zero at that stretch's end.
pub const STRETCH_MARK: &str = "trident_mpi_stretch";
