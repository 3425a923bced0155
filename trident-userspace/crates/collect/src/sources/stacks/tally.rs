//! Call paths as addresses, and what was sampled on them.

use std::{
    hash::{Hash, Hasher},
    sync::{Arc, LazyLock},
};

use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};
use trident_core::model::profile::{Weight, mark};
use trident_symbols::{Binary, Root};

use super::binaries::Stamp;

/// Between two namings. Past the first, samples lose their callers, and past the second their thread.
const MAX_NODES: usize = 1 << 18;
const MAX_WEIGHTS: usize = 1 << 17;

/// What an address is within.
pub enum Origin {
    /// With its stamp when it was opened.
    File(Binary, Stamp),
    /// The `/tmp` and the process id that name its map file.
    Generated(Option<(Root, u32)>),
    /// A file of this name that could not be opened.
    Unread(Arc<str>),
    Unmapped,
    Kernel,
    /// The kernel, as we interrupted it: the innermost frames are the sampling's own.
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
    OUTSIDE: Origin::Unread("outside this pid namespace".into());
    KERNEL: Origin::Kernel;
    INTERRUPTED: Origin::Interrupted;
    TRUNCATED: Origin::Mark(mark::TRUNCATED);
    LOST: Origin::Mark(mark::LOST);
    OTHER_PATHS: Origin::Mark(mark::OTHER_PATHS);
}

#[derive(Clone)]
pub struct Site {
    pub origin: Arc<Origin>,
    /// In a file, the offset.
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

/// A thread. The default stands for many.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Runner {
    pub pid: u32,
    pub tid: u32,
    pub comm: [u64; 2],
    pub rank: Option<u32>,
}

#[derive(Default)]
pub struct Tally {
    /// Each with its caller, which comes before it.
    pub nodes: IndexSet<(Option<usize>, Site), RandomState>,
    pub weights: IndexMap<(usize, Runner), Weight, RandomState>,
}

impl Tally {
    /// `path` runs from the innermost site, and is not empty.
    pub fn charge(&mut self, path: &[Site], mut runner: Runner, weight: &Weight) {
        let node = self.enter(path, MAX_NODES).or_else(|| {
            let other = [Site::new(&OTHER_PATHS, 0)];
            let alone: Vec<_> = path.iter().take(1).chain(&other).cloned().collect();
            self.enter(&alone, 2 * MAX_NODES).or_else(|| self.enter(&other, usize::MAX))
        });
        let Some(node) = node else { return };
        if self.weights.len() >= MAX_WEIGHTS && !self.weights.contains_key(&(node, runner)) {
            runner = Runner::default();
        }
        *self.weights.entry((node, runner)).or_default() += weight;
    }

    fn enter(&mut self, path: &[Site], limit: usize) -> Option<usize> {
        let mut node = None;
        for site in path.iter().rev() {
            let key = (node, site.clone());
            node = Some(if self.nodes.len() < limit {
                self.nodes.insert_full(key).0
            } else {
                self.nodes.get_index_of(&key)?
            });
        }
        node
    }

    /// Whether it should be named now, before it is full.
    pub fn is_large(&self) -> bool {
        self.nodes.len() > MAX_NODES / 4 || self.weights.len() > MAX_WEIGHTS / 4
    }

    /// Calls `take` with what was charged.
    pub fn for_each(&self, mut take: impl FnMut(&[Site], Runner, &Weight)) {
        let mut path = Vec::new();
        for (&(node, runner), weight) in &self.weights {
            let nodes = std::iter::successors(Some(node), |node| self.nodes[*node].0);
            path.clear();
            path.extend(nodes.map(|node| self.nodes[node].1.clone()));
            take(&path, runner, weight);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn past_its_limits_it_keeps_every_sample_and_stops_growing() {
        let (mut tally, one) = (Tally::default(), Weight { samples: 1, ..Weight::default() });
        let count = 3000;
        for caller in 0..count {
            let path: Vec<_> = (0..200).map(|depth| Site::new(&KERNEL, caller * depth)).collect();
            tally.charge(&path, Runner::default(), &one);
        }
        assert!(tally.nodes.len() <= MAX_NODES + 2);
        let (mut whole, mut others) = (0, 0);
        tally.for_each(|path, _, weight| match path {
            [_, root] if Arc::ptr_eq(&root.origin, &OTHER_PATHS) => others += weight.samples,
            _ => whole += weight.samples * path.len() as u64 / 200,
        });
        assert_eq!((whole, whole + others), (MAX_NODES as u64 / 200, count));
    }
}
