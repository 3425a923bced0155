//! A tree of call paths that have no names yet, with the weight sampled on each.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock};

use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};
use trident_core::model::profile::{Weight, mark};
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

pub static UNMAPPED: LazyLock<Arc<Origin>> = LazyLock::new(|| Origin::Unmapped.into());
pub static OUTSIDE_NAMESPACE: LazyLock<Arc<Origin>> =
    LazyLock::new(|| Origin::Unreadable("outside this pid namespace".into()).into());
pub static KERNEL: LazyLock<Arc<Origin>> = LazyLock::new(|| Origin::Kernel.into());
pub static INTERRUPTED: LazyLock<Arc<Origin>> = LazyLock::new(|| Origin::Interrupted.into());
pub static TRUNCATED: LazyLock<Arc<Origin>> =
    LazyLock::new(|| Origin::Mark(mark::TRUNCATED).into());
pub static LOST: LazyLock<Arc<Origin>> = LazyLock::new(|| Origin::Mark(mark::LOST).into());
pub static OTHER_PATHS: LazyLock<Arc<Origin>> =
    LazyLock::new(|| Origin::Mark(mark::OTHER_PATHS).into());

/// A frame of a call stack before it has a name: an address, and what the address lies in.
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

/// Beyond `MAX_NODES` a new path loses its callers, and beyond `MAX_WEIGHTS` a sample its thread.
const MAX_NODES: usize = 1 << 18;
const MAX_WEIGHTS: usize = 1 << 17;

/// Identifies a thread. The default value stands for all threads that are not told apart.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct ThreadKey {
    pub pid: u32,
    pub tid: u32,
    pub comm: [u64; 2],
    pub rank: Option<u32>,
}

#[derive(Default)]
pub struct Tally {
    /// Each site with the index of its caller, which comes before it.
    pub nodes: IndexSet<(Option<usize>, Site), RandomState>,
    pub weights: IndexMap<(usize, ThreadKey), Weight, RandomState>,
}

impl Tally {
    /// `path` starts at the innermost site, and must not be empty.
    pub fn charge(&mut self, path: &[Site], mut thread: ThreadKey, weight: &Weight) {
        let node = self.insert_path(path, MAX_NODES).or_else(|| {
            let other = [Site::new(&OTHER_PATHS, 0)];
            let shortened: Vec<_> = path.iter().take(1).chain(&other).cloned().collect();
            self.insert_path(&shortened, 2 * MAX_NODES)
                .or_else(|| self.insert_path(&other, usize::MAX))
        });
        let Some(node) = node else { return };
        if self.weights.len() >= MAX_WEIGHTS && !self.weights.contains_key(&(node, thread)) {
            thread = ThreadKey::default();
        }
        *self.weights.entry((node, thread)).or_default() += weight;
    }

    fn insert_path(&mut self, path: &[Site], limit: usize) -> Option<usize> {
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

    /// Whether the tally should be named early, before it reaches its limits.
    pub fn is_large(&self) -> bool {
        self.nodes.len() > MAX_NODES / 4 || self.weights.len() > MAX_WEIGHTS / 4
    }

    /// Calls `visit` with each path, thread and weight that was charged.
    pub fn for_each(&self, mut visit: impl FnMut(&[Site], ThreadKey, &Weight)) {
        let mut path = Vec::new();
        for (&(node, thread), weight) in &self.weights {
            let nodes = std::iter::successors(Some(node), |node| self.nodes[*node].0);
            path.clear();
            path.extend(nodes.map(|node| self.nodes[node].1.clone()));
            visit(&path, thread, weight);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_tally_keeps_every_sample_and_stops_growing() {
        let (mut tally, one) = (Tally::default(), Weight { samples: 1, ..Weight::default() });
        let count = 3000;
        for caller in 0..count {
            let path: Vec<_> = (0..200).map(|depth| Site::new(&KERNEL, caller * depth)).collect();
            tally.charge(&path, ThreadKey::default(), &one);
        }
        assert!(tally.nodes.len() <= MAX_NODES + 2);
        let (mut whole, mut others) = (0, 0);
        tally.for_each(|path, _, weight| match path {
            [_, root] if *root == Site::new(&OTHER_PATHS, 0) => others += weight.samples,
            _ => whole += weight.samples * path.len() as u64 / 200,
        });
        assert_eq!((whole, whole + others), (MAX_NODES as u64 / 200, count));
    }
}
