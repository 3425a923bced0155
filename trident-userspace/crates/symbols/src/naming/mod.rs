//! Turns addresses into frames. Binaries are parsed in a confined child process. The child keeps
//! only caches, and each request carries its file, so the child can be replaced at any time.

mod child;
mod confine;
mod jit;
mod kernel;
mod protocol;
mod serve;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::time::Duration;

use child::{Child, Failure};
use protocol::Detail;
pub use serve::serve;
use trident_core::model::profile::Frame;

use crate::binary::Binary;
use crate::root::Root;

/// The most offsets in one request.
const MAX_BATCH: usize = 1024;

/// The methods block. The child process is killed when the thread that started it exits.
#[derive(Default)]
pub struct Namer {
    child: Option<Child>,
    /// Children that were killed but have not exited yet, which a hung file system can cause.
    dying: Vec<Child>,
    ended_cpu: Duration,
    /// Tests set this in place of [`child::TIMEOUT`].
    timeout: Option<Duration>,
    /// For each binary that has failed, the lower detail to ask for now, or why it has no names.
    failed: HashMap<u64, Result<Detail, String>>,
    kernel: kernel::Kernel,
    maps: jit::Maps,
}

impl Namer {
    /// Returns the frames of the instruction at each file offset: its function, the loops and
    /// inlined calls around it from the outermost, and its line. The error says why the binary has
    /// no names.
    pub fn name(&mut self, binary: &Binary, offsets: &[u64]) -> Result<Vec<Vec<Frame>>, String> {
        let mut named = Vec::with_capacity(offsets.len());
        for batch in offsets.chunks(MAX_BATCH) {
            named.extend(self.name_batch(binary, batch)?);
        }
        Ok(named)
    }

    fn name_batch(&mut self, binary: &Binary, offsets: &[u64]) -> Result<Vec<Vec<Frame>>, String> {
        loop {
            let detail = self.failed.get(&binary.id).cloned().unwrap_or(Ok(Detail::Source))?;
            let timeout = self.timeout.unwrap_or(child::TIMEOUT);
            let next = match self.child()?.name(binary, detail, offsets, timeout) {
                Ok(named) => return Ok(named),
                Err(Failure::BadBinary(reason)) => Err(reason),
                Err(Failure::BadChild(reason)) => {
                    log::warn!("{}: {reason}", binary.path.display());
                    self.discard_child();
                    // If the debug information is too large or corrupt, the symbols may still work.
                    if detail == Detail::Source { Ok(Detail::Symbols) } else { Err(reason) }
                }
            };
            self.failed.insert(binary.id, next);
        }
    }

    fn child(&mut self) -> Result<&mut Child, String> {
        if self.child.as_ref().is_some_and(Child::has_ended) {
            self.discard_child();
        }
        let child = self.child.take().map_or_else(Child::start, Ok);
        let failure = |error| format!("the process that reads symbols cannot start: {error:#}");
        Ok(self.child.insert(child.map_err(failure)?))
    }

    fn discard_child(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill();
            self.ended_cpu += child.cpu_time();
            self.dying.push(child);
        }
        self.dying.retain(|child| !child.has_ended());
    }

    /// Frees what is cached for a binary.
    pub fn forget(&mut self, id: u64) {
        self.failed.remove(&id);
        if self.child.as_mut().is_some_and(|child| child.forget(id).is_err()) {
            self.discard_child();
        }
    }

    pub fn kernel(&mut self, addresses: &[u64]) -> Vec<Option<Frame>> {
        self.kernel.name(addresses)
    }

    /// Names code that a process has generated. `folder` is the process's `/tmp`, and `pid` is its
    /// id in its own pid namespace.
    pub fn jit(&mut self, folder: &Root, pid: u32, addresses: &[u64]) -> Vec<Option<Frame>> {
        self.maps.name(folder, pid, addresses).unwrap_or_else(|_| vec![None; addresses.len()])
    }

    /// The CPU time of all child processes, including those that have exited.
    pub fn cpu_time(&self) -> Duration {
        self.ended_cpu + self.child.as_ref().map_or(Duration::ZERO, Child::cpu_time)
    }
}
