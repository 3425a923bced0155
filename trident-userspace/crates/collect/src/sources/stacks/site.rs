//! A frame of a call stack before it has a name: an address, and what the address lies in.

use std::{
    hash::{Hash, Hasher},
    sync::{Arc, LazyLock},
};

use trident_core::model::profile::mark;
use trident_symbols::{Binary, Root};

/// What an address lies in.
pub enum Origin {
    File(Binary),
    /// Generated code, with the `/tmp` and the process id that locate its perf map file.
    Generated(Option<(Root, u32)>),
    /// A file of this name that could not be opened.
    Unreadable(Arc<str>),
    Unmapped,
    Kernel,
    /// A kernel stack taken in our own interrupt, whose innermost frames belong to the sampling.
    Interrupted,
    Mark(&'static str),
}

macro_rules! origins {
    ($($name:ident: $origin:expr;)*) => {
        $(pub static $name: LazyLock<Arc<Origin>> = LazyLock::new(|| $origin.into());)*
    };
}

origins! {
    UNMAPPED: Origin::Unmapped;
    OUTSIDE_NAMESPACE: Origin::Unreadable("outside this pid namespace".into());
    KERNEL: Origin::Kernel;
    INTERRUPTED: Origin::Interrupted;
    TRUNCATED: Origin::Mark(mark::TRUNCATED);
    LOST: Origin::Mark(mark::LOST);
    OTHER_PATHS: Origin::Mark(mark::OTHER_PATHS);
}

#[derive(Clone)]
pub struct Site {
    pub origin: Arc<Origin>,
    /// For a file, the offset in the file.
    pub address: u64,
}

impl Site {
    pub fn new(origin: &Arc<Origin>, address: u64) -> Self {
        Self { origin: origin.clone(), address }
    }

    fn key(&self) -> (*const Origin, u64) {
        (Arc::as_ptr(&self.origin), self.address)
    }
}

impl PartialEq for Site {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Site {}

impl Hash for Site {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}
