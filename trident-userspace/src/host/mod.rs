//! What this machine is.

pub mod perf;
