//! Reads a job's binaries, to unwind call stacks and to map addresses to source code.

mod binary;
mod blocking_pool;
mod mapped;
mod naming;
mod ranges;
mod root;
mod source;
mod unwind;

pub use binary::{Binary, Copies, Stamp, module_name, stamp};
pub use blocking_pool::{BlockingPool, Outcome, Pending};
pub use mapped::MappedFile;
pub use naming::{Namer, serve};
pub use ranges::Ranges;
pub use root::Root;
pub use unwind::{Code, End, Registers, Sampled, Table, Unwinder};
