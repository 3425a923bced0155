//! How both the probes and the wrapper's listener wait for events and find processes.

use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use rustix::event::{EventfdFlags, epoll, eventfd};
use trident_ebpf::mpi::Watched;

/// The data of the event that tells an [`EpollThread`] to return.
pub const STOP: u64 = u64::MAX;

/// Dropping this value stops the thread and waits for it.
pub struct EpollThread {
    stop: OwnedFd,
    thread: Option<JoinHandle<()>>,
}

impl EpollThread {
    pub fn spawn(
        name: &str,
        epoll: &OwnedFd,
        run: impl FnOnce() + Send + 'static,
    ) -> io::Result<Self> {
        let stop = eventfd(0, EventfdFlags::CLOEXEC)?;
        register(epoll, &stop, STOP)?;
        Ok(Self { stop, thread: Some(thread::Builder::new().name(name.to_owned()).spawn(run)?) })
    }
}

impl Drop for EpollThread {
    fn drop(&mut self) {
        let _ = rustix::io::write(&self.stop, &1_u64.to_ne_bytes());
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

pub fn register(epoll: &OwnedFd, source: impl AsFd, data: u64) -> io::Result<()> {
    Ok(epoll::add(epoll, source, epoll::EventData::new_u64(data), epoll::EventFlags::IN)?)
}

/// Lists the watched processes and their owners, by `trident_list`, a program that loads on
/// every supported kernel.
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

    pub fn all(&self) -> Vec<Watched> {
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
