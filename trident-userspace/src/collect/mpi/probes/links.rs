//! Puts probes into one process, and takes them out.

use std::{
    fs::File,
    io,
    os::fd::{AsFd, OwnedFd},
    thread::{self, JoinHandle},
};

use trident_ebpf::mpi::Probe;

use super::Probes;
use crate::sys;

/// The probes at some functions' entries, and at their returns: closed in that order, so that no
/// call is seen to begin that cannot be seen to end.
pub struct Links {
    _call: OwnedFd,
    _back: OwnedFd,
}

impl Links {
    pub fn attach(
        programs: &Probes,
        place: (&File, u32),
        rank: u16,
        probes: impl Iterator<Item = (u64, Probe)>,
    ) -> io::Result<Option<Self>> {
        let probes: Vec<_> = probes.map(|(offset, probe)| (offset, probe.of(rank).0)).collect();
        if probes.is_empty() {
            return Ok(None);
        }
        let back = sys::attach_probes(programs.back.as_fd(), place, &probes, true)?;
        let call = sys::attach_probes(programs.call.as_fd(), place, &probes, false)?;
        Ok(Some(Self { _call: call, _back: back }))
    }
}

/// Closing a link waits for a grace period. Those of many threads pass together.
#[derive(Default)]
pub struct Closing(Vec<JoinHandle<()>>);

impl Closing {
    pub fn add(&mut self, links: Links) {
        let closer = thread::Builder::new().name("detach".to_owned()).stack_size(64 << 10);
        self.0.extend(closer.spawn(move || drop(links)));
    }

    pub fn is_done(&self) -> bool {
        self.0.iter().all(JoinHandle::is_finished)
    }
}
