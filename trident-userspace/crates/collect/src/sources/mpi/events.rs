//! How both the probes and the wrapper's listener wait for events.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
    thread::{self, JoinHandle},
};

use rustix::event::{EventfdFlags, epoll, eventfd};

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
