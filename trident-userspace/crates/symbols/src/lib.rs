//! What a job's binaries say: how to find a function's caller, and what an address is in the source.

mod errands;
mod held;
mod mapped;
mod naming;
mod ranges;
mod root;
mod source;
mod unwind;

use std::{fs::File, path::PathBuf, sync::Arc};

pub use errands::{BlockingPool, Late, Outcome};
pub use held::Copies;
pub use mapped::{MappedFile, own_vdso};
pub use naming::{Namer, serve};
pub use ranges::Ranges;
pub use root::Root;
pub use source::module_name;
pub use unwind::{Code, End, Registers, Sampled, Table, Unwinder};

/// A file that a job has mapped as code. It may since have been deleted, and may hold anything.
pub struct Binary {
    /// Never reused.
    pub id: u64,
    pub file: File,
    /// Within `root`.
    pub path: PathBuf,
    /// Of the first process that was seen to run it.
    pub root: Arc<Root>,
    pub copies: Arc<Copies>,
}
