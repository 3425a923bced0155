//! Asks the kernel which processes are watched, and which owners they have.

use std::{
    io::Read,
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
};

use trident_ebpf::mpi::Watched;

/// The program `trident_list`, which every supported kernel can load.
#[derive(Clone)]
pub struct WatchedProcesses(Arc<OwnedFd>);

impl WatchedProcesses {
    pub fn new(program: OwnedFd) -> Self {
        Self(program.into())
    }

    /// `None` if that process is not watched.
    pub fn find(&self, pid: u32) -> Option<Watched> {
        // Before Linux 6.1 the kernel ignores the pid, or refuses it.
        let visited = self.visit(pid).or_else(|| self.visit(0))?;
        visited.into_iter().find(|process| process.pid == pid && pid != 0)
    }

    pub(super) fn all(&self) -> Vec<Watched> {
        let mut all = self.visit(0).unwrap_or_default();
        // A process outside the collector's pid namespace has the pid zero.
        all.retain(|process| process.pid != 0);
        all
    }

    fn visit(&self, pid: u32) -> Option<Vec<Watched>> {
        let mut bytes = Vec::new();
        let _ = sys::visit_tasks(self.0.as_fd(), pid).ok()?.read_to_end(&mut bytes);
        Some(bytes.chunks_exact(size_of::<Watched>()).map(bytemuck::pod_read_unaligned).collect())
    }
}
