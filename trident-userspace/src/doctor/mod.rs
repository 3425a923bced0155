//! What works on this host, whether it counts right, and what each CPU table holds.
//!
//! Whatever needs privilege is tested by running this binary as a child, so that the test covers
//! the real collector.

mod absent_cpu;
mod checks;
mod counts;
mod judge;
mod kernels;
mod listing;
mod saved;
#[cfg(test)]
mod tests;
mod trial;
mod validate;

use trident_render::Page;

pub use checks::examine;
pub use kernels::Kernel;
pub use listing::Listing;
pub use trial::Collector;
pub use validate::validate;

/// The result of a command, which is either written for people or serialised for scripts.
pub trait Findings: serde::Serialize {
    fn write(&self, page: &mut Page);
}
