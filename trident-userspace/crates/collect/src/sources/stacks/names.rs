//! Turns sites into named frames, with a cache for those in binaries.

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use trident_core::model::profile::{Frame, FrameKind};
use trident_symbols::{Binary, Namer, module_name};

use super::tally::{Origin, Site, Tally};

const MAX_CACHED: usize = 1 << 16;
const UNKNOWN: &str = "[unknown]";

/// The frames of one site, from the outermost. Never empty.
pub type Frames = Arc<[Frame]>;

#[derive(Default)]
pub struct Names {
    pub namer: Namer,
    /// The binaries that the namer may have cached, by id.
    binaries: HashMap<u64, Weak<Origin>>,
    /// By binary id and file offset.
    cache: HashMap<(u64, u64), Frames>,
}

impl Names {
    pub fn of<'a>(&mut self, tally: &'a Tally) -> HashMap<&'a Site, Frames> {
        let mut sites: Vec<_> = tally.nodes.iter().map(|(_, site)| site).collect();
        sites.sort_unstable_by_key(|site| (Arc::as_ptr(&site.origin), site.address));
        sites.dedup();
        let mut named = HashMap::default();
        for sites in sites.chunk_by(|a, b| Arc::ptr_eq(&a.origin, &b.origin)) {
            let addresses: Vec<_> = sites.iter().map(|site| site.address).collect();
            named.extend(sites.iter().copied().zip(self.in_origin(&sites[0].origin, &addresses)));
        }
        named
    }

    fn in_origin(&mut self, origin: &Arc<Origin>, addresses: &[u64]) -> Vec<Frames> {
        let unknown = |kind, name, module: &str| Frame::named(kind, name, module.into());
        let (found, fallback) = match &**origin {
            Origin::File(binary) => {
                self.binaries.insert(binary.id, Arc::downgrade(origin));
                return self.in_file(binary, addresses);
            }
            Origin::Generated(map) => {
                let fallback = unknown(FrameKind::Function, "[generated code]", "[jit]");
                let found =
                    map.as_ref().map(|(folder, pid)| self.namer.jit(folder, *pid, addresses));
                (found.unwrap_or_default(), fallback)
            }
            Origin::Kernel | Origin::Interrupted => {
                (self.namer.kernel(addresses), unknown(FrameKind::Kernel, "[kernel]", "[kernel]"))
            }
            Origin::Unreadable(module) => (Vec::new(), unnamed(module)),
            Origin::Unmapped => (Vec::new(), unknown(FrameKind::Function, UNKNOWN, UNKNOWN)),
            Origin::Mark(name) => (Vec::new(), Frame::mark(name)),
        };
        let found = found.into_iter().chain(std::iter::repeat(None)).take(addresses.len());
        found.map(|frame| [frame.unwrap_or_else(|| fallback.clone())].into()).collect()
    }

    fn in_file(&mut self, binary: &Binary, offsets: &[u64]) -> Vec<Frames> {
        if self.cache.len() > MAX_CACHED {
            self.cache.clear();
        }
        let is_new = |offset: &u64| !self.cache.contains_key(&(binary.id, *offset));
        let new: Vec<_> = offsets.iter().copied().filter(is_new).collect();
        let named = self.namer.name(binary, &new);
        match if binary.is_overwritten() { Err("it was overwritten".to_owned()) } else { named } {
            Ok(named) => {
                let keys = new.iter().map(|offset| (binary.id, *offset));
                self.cache.extend(keys.zip(named.into_iter().map(Frames::from)));
            }
            Err(reason) => log::info!("{}: {reason}", binary.path.display()),
        }
        let fallback = Frames::from([unnamed(&module_name(&binary.path))]);
        let frames = |at: &u64| self.cache.get(&(binary.id, *at)).unwrap_or(&fallback).clone();
        offsets.iter().map(frames).collect()
    }

    /// Drops what is cached for binaries that have been closed.
    pub fn sweep(&mut self) {
        let gone = self.binaries.extract_if(|_, origin| origin.strong_count() == 0);
        if gone.map(|(id, _)| self.namer.forget(id)).count() > 0 {
            self.cache.retain(|(id, _), _| self.binaries.contains_key(id));
        }
    }
}

/// The frame for any address in a binary that yields no names.
fn unnamed(module: &str) -> Frame {
    Frame::named(FrameKind::Function, &format!("[{module}]"), module.into())
}
