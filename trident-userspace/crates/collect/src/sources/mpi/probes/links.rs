//! Puts probes into one process, and takes them out.

use std::{
    fs::File,
    io,
    os::fd::{AsFd, OwnedFd},
    thread::{self, JoinHandle},
};

use rustix::mount::{OpenTreeFlags, open_tree};
use trident_ebpf::mpi::with_rank;
use trident_mpi::signature::Signature;

/// The probes are at these offsets of the file, and stay until the link is closed.
pub fn attach(
    program: &OwnedFd,
    (file, pid): (&File, u32),
    rank: u16,
    probes: impl IntoIterator<Item = (u64, Signature)>,
) -> io::Result<Option<OwnedFd>> {
    let probes: Vec<_> =
        probes.into_iter().map(|(at, signature)| (at, with_rank(rank, signature.0))).collect();
    if probes.is_empty() {
        return Ok(None);
    }
    // A link keeps its file's mount busy until a grace period after it is closed. So the link gets
    // a clone of the mount if the collector may make one, and the job's can be unmounted at any
    // time.
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH;
    let private_mount = open_tree(file, "", flags);
    let file = private_mount.as_ref().map_or(file.as_fd(), AsFd::as_fd);
    sys::attach_probes(program.as_fd(), (file, pid), &probes).map(Some)
}

/// Closing a link waits for a grace period, so each gets a thread and the waits overlap.
#[derive(Default)]
pub struct Closing(Vec<JoinHandle<()>>);

impl Closing {
    pub fn add(&mut self, link: Option<OwnedFd>) {
        let closer = thread::Builder::new().name("detach".to_owned()).stack_size(64 << 10);
        self.0.extend(link.and_then(|link| closer.spawn(move || drop(link)).ok()));
    }

    pub fn is_done(&self) -> bool {
        self.0.iter().all(JoinHandle::is_finished)
    }
}
