//! What works on this host, whether it counts right, and what each CPU table holds.
//!
//! Whatever takes privilege is learnt from a run of our own binary, so that it is the real
//! collector that is tried.

mod checks;
mod counts;
mod kernels;
mod listing;
mod saved;
mod stand_in;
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

/// What a command has found: for people, or serialised for scripts.
pub trait Findings: serde::Serialize {
    fn write(&self, page: &mut Page);
}
