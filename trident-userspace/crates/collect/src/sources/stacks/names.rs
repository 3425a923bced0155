//! The frames that sites stand for.

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use trident_core::model::profile::{Frame, FrameKind};
use trident_symbols::{Binary, Namer, module_name};

use super::{
    binaries::{Stamp, stamp},
    tally::{Origin, Site, Tally},
};

const MAX_KNOWN: usize = 1 << 16;
const UNKNOWN: &str = "[unknown]";

/// From the outermost, and not empty.
pub type Frames = Arc<[Frame]>;

#[derive(Default)]
pub struct Names {
    pub namer: Namer,
    /// Those that the namer has been shown, by id.
    binaries: HashMap<u64, Weak<Origin>>,
    /// By binary and offset.
    known: HashMap<(u64, u64), Frames>,
}

impl Names {
    pub fn of<'a>(&mut self, tally: &'a Tally) -> HashMap<&'a Site, Frames> {
        let mut sites: Vec<_> = tally.nodes.iter().map(|(_, site)| site).collect();
        sites.sort_unstable_by_key(|site| (Arc::as_ptr(&site.origin), site.address));
        sites.dedup();
        let mut named = HashMap::default();
        for sites in sites.chunk_by(|a, b| Arc::ptr_eq(&a.origin, &b.origin)) {
            let addresses: Vec<_> = sites.iter().map(|site| site.address).collect();
            named.extend(sites.iter().copied().zip(self.within(&sites[0].origin, &addresses)));
        }
        named
    }

    fn within(&mut self, origin: &Arc<Origin>, addresses: &[u64]) -> Vec<Frames> {
        let unknown = |kind, name, module: &str| Frame::named(kind, name, module.into());
        let (found, otherwise) = match &**origin {
            Origin::File(binary, then) => {
                self.binaries.insert(binary.id, Arc::downgrade(origin));
                return self.in_file(binary, *then, addresses);
            }
            Origin::Generated(map) => {
                let otherwise = unknown(FrameKind::Function, "[generated code]", "[jit]");
                let found =
                    map.as_ref().map(|(folder, pid)| self.namer.jit(folder, *pid, addresses));
                (found.unwrap_or_default(), otherwise)
            }
            Origin::Kernel | Origin::Interrupted => {
                (self.namer.kernel(addresses), unknown(FrameKind::Kernel, "[kernel]", "[kernel]"))
            }
            Origin::Unread(module) => (Vec::new(), unnamed(module)),
            Origin::Unmapped => (Vec::new(), unknown(FrameKind::Function, UNKNOWN, UNKNOWN)),
            Origin::Mark(name) => (Vec::new(), Frame::mark(name)),
        };
        let found = found.into_iter().chain(std::iter::repeat(None)).take(addresses.len());
        found.map(|frame| [frame.unwrap_or_else(|| otherwise.clone())].into()).collect()
    }

    fn in_file(&mut self, binary: &Binary, then: Stamp, offsets: &[u64]) -> Vec<Frames> {
        if self.known.len() > MAX_KNOWN {
            self.known.clear();
        }
        let is_new = |offset: &u64| !self.known.contains_key(&(binary.id, *offset));
        let new: Vec<_> = offsets.iter().copied().filter(is_new).collect();
        let named = self.namer.name(binary, &new);
        match if stamp(&binary.file) == then { named } else { Err("it was overwritten".to_owned()) }
        {
            Ok(named) => {
                let keys = new.iter().map(|offset| (binary.id, *offset));
                self.known.extend(keys.zip(named.into_iter().map(Frames::from)));
            }
            Err(reason) => log::info!("{}: {reason}", binary.path.display()),
        }
        let otherwise = Frames::from([unnamed(&module_name(&binary.path))]);
        offsets
            .iter()
            .map(|at| self.known.get(&(binary.id, *at)).unwrap_or(&otherwise).clone())
            .collect()
    }

    /// Lets go of the binaries that have been closed.
    pub fn sweep(&mut self) {
        let gone = self.binaries.extract_if(|_, origin| origin.strong_count() == 0);
        if gone.map(|(id, _)| self.namer.forget(id)).count() > 0 {
            self.known.retain(|(id, _), _| self.binaries.contains_key(id));
        }
    }
}

/// Somewhere in a binary that gives no names.
fn unnamed(module: &str) -> Frame {
    Frame::named(FrameKind::Function, &format!("[{module}]"), module.into())
}
