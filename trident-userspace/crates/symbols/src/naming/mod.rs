//! Turns addresses into frames. Binaries are parsed in a confined child, which holds nothing but
//! caches: each request brings its file, so the child can be replaced at any time.

mod child;
mod confine;
mod jit;
mod kernel;
mod serve;
#[cfg(test)]
mod tests;
mod wire;

use std::{collections::HashMap, time::Duration};

use child::{Child, Fault};
pub use serve::serve;
use trident_core::model::profile::Frame;
use wire::Detail;

use super::{Binary, Root};

/// The most offsets in a request, and the time that the child has for it.
const BATCH: usize = 1024;
const PATIENCE: Duration = Duration::from_secs(20);

/// Its calls block. The child ends with the thread that started it.
pub struct Namer {
    child: Option<Child>,
    /// Killed, but a file system that hangs can delay their end.
    dying: Vec<Child>,
    ended_cpu: Duration,
    patience: Duration,
    /// The binaries that have failed: what is still asked of each, or why nothing is.
    failed: HashMap<u64, Result<Detail, String>>,
    kernel: kernel::Kernel,
    maps: jit::Maps,
}

impl Default for Namer {
    fn default() -> Self {
        Self {
            child: None,
            dying: Vec::new(),
            ended_cpu: Duration::ZERO,
            patience: PATIENCE,
            failed: HashMap::new(),
            kernel: kernel::Kernel::default(),
            maps: jit::Maps::default(),
        }
    }
}

impl Namer {
    /// For the instruction at each offset in the file: its function, the loops and inlined calls
    /// around it from the outside in, and its line. Or else why the binary has no symbols.
    pub fn name(&mut self, binary: &Binary, offsets: &[u64]) -> Result<Vec<Vec<Frame>>, String> {
        let mut named = Vec::with_capacity(offsets.len());
        for batch in offsets.chunks(BATCH) {
            named.extend(self.name_batch(binary, batch)?);
        }
        Ok(named)
    }

    fn name_batch(&mut self, binary: &Binary, offsets: &[u64]) -> Result<Vec<Vec<Frame>>, String> {
        loop {
            let detail = self.failed.get(&binary.id).cloned().unwrap_or(Ok(Detail::Source))?;
            let patience = self.patience;
            let next = match self.child()?.name(binary, detail, offsets, patience) {
                Ok(named) => return Ok(named),
                Err(Fault::Refused(reason)) => Err(reason),
                Err(Fault::Broken(reason)) => {
                    log::warn!("{}: {reason}", binary.path.display());
                    self.retire();
                    // Debug information that is too large or corrupt need not cost the symbols.
                    if detail == Detail::Source { Ok(Detail::Symbols) } else { Err(reason) }
                }
            };
            self.failed.insert(binary.id, next);
        }
    }

    fn child(&mut self) -> Result<&mut Child, String> {
        if self.child.as_ref().is_some_and(Child::has_ended) {
            self.retire();
        }
        let child = self.child.take().map_or_else(|| Child::start(PATIENCE), Ok);
        let failure = |error| format!("the process that reads symbols cannot start: {error:#}");
        Ok(self.child.insert(child.map_err(failure)?))
    }

    fn retire(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill();
            self.ended_cpu += child.cpu_time();
            self.dying.push(child);
        }
        self.dying.retain(|child| !child.has_ended());
    }

    /// Frees what is held for a binary.
    pub fn forget(&mut self, id: u64) {
        self.failed.remove(&id);
        if self.child.as_mut().is_some_and(|child| child.forget(id).is_err()) {
            self.retire();
        }
    }

    pub fn kernel(&mut self, addresses: &[u64]) -> Vec<Option<Frame>> {
        self.kernel.name(addresses)
    }

    /// Code that a process has generated. `folder` is its `/tmp`, and `pid` is as it sees it.
    pub fn jit(&mut self, folder: &Root, pid: u32, addresses: &[u64]) -> Vec<Option<Frame>> {
        self.maps.name(folder, pid, addresses).unwrap_or_else(|_| vec![None; addresses.len()])
    }

    /// Of the children, ended ones included.
    pub fn cpu_time(&self) -> Duration {
        self.ended_cpu + self.child.as_ref().map_or(Duration::ZERO, Child::cpu_time)
    }
}
