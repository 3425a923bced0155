//! Holds a job's file without keeping its file system busy.
//!
//! A binary must be at hand after its process has gone, but an open file makes `umount` fail, and
//! jobs and epilogs unmount as soon as a program ends.

use std::{
    fs::File,
    io::{self, Read},
    os::fd::AsFd,
    sync::atomic::{AtomicU64, Ordering},
};

use rustix::{fs::MemfdFlags, mount::OpenTreeFlags};

use crate::root::{Root, open_plain};

/// The largest file that is copied into memory, and the size of all copies.
const MAX_COPY_BYTES: u64 = 32 << 20;
const MAX_BYTES: u64 = 256 << 20;

static BYTES: AtomicU64 = AtomicU64::new(0);

/// The room that the copies of a binary and of its debug files take, until this is dropped.
#[derive(Default)]
pub struct Copies(AtomicU64);

impl Copies {
    /// `file` itself if it is on `root`'s own mount. Otherwise a copy or, if it is large, the same
    /// file on a mount that is ours alone, where we may make one. It can block.
    pub fn hold(&self, file: File, root: &Root) -> File {
        if root.holds_mount_of(&file) {
            return file;
        }
        self.copy(&file).or_else(|_| on_own_mount(&file)).unwrap_or(file)
    }

    fn copy(&self, file: &File) -> io::Result<File> {
        let size = file.metadata()?.len();
        let reserve =
            |all| Some(all + size).filter(|all| size <= MAX_COPY_BYTES && *all <= MAX_BYTES);
        if BYTES.fetch_update(Ordering::Relaxed, Ordering::Relaxed, reserve).is_err() {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.fetch_add(size, Ordering::Relaxed);
        let mut copy = File::from(rustix::fs::memfd_create("binary", MemfdFlags::CLOEXEC)?);
        io::copy(&mut file.take(size), &mut copy)?;
        Ok(copy)
    }
}

/// It takes `CAP_SYS_ADMIN`. The file system stays alive, as after a lazy unmount.
fn on_own_mount(file: &File) -> io::Result<File> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH;
    open_plain(&rustix::mount::open_tree(file.as_fd(), "", flags)?)
}

impl Drop for Copies {
    fn drop(&mut self) {
        BYTES.fetch_sub(*self.0.get_mut(), Ordering::Relaxed);
    }
}
