//! Keeps a job's file readable without keeping its file system busy.
//!
//! A binary is still needed after its process has exited. But an open file makes `umount` fail, and
//! jobs and epilogs unmount as soon as a program ends.

use std::{
    fs::File,
    io::{self, Read},
    os::fd::AsFd,
    sync::atomic::{AtomicU64, Ordering},
};

use rustix::{fs::MemfdFlags, mount::OpenTreeFlags};

use crate::root::{Root, open_regular};

/// The limits on the size of one copy in memory, and of all copies together.
const MAX_COPY_BYTES: u64 = 32 << 20;
const MAX_TOTAL_BYTES: u64 = 256 << 20;

static TOTAL_BYTES: AtomicU64 = AtomicU64::new(0);

/// Reserves memory for the copies of one binary and its debug files, until it is dropped.
#[derive(Default)]
pub struct Copies(AtomicU64);

impl Copies {
    /// Returns `file` itself if it is on the mount of `root`. Otherwise returns a copy or, for a
    /// large file, the same file on a private mount, if we may create one. Can block.
    pub fn detach(&self, file: File, root: &Root) -> File {
        if root.keeps_mount_of(&file) {
            return file;
        }
        self.copy(&file).or_else(|_| on_private_mount(&file)).unwrap_or(file)
    }

    fn copy(&self, file: &File) -> io::Result<File> {
        let size = file.metadata()?.len();
        let reserve = |total| {
            Some(total + size).filter(|total| size <= MAX_COPY_BYTES && *total <= MAX_TOTAL_BYTES)
        };
        if TOTAL_BYTES.fetch_update(Ordering::Relaxed, Ordering::Relaxed, reserve).is_err() {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.fetch_add(size, Ordering::Relaxed);
        let mut copy = File::from(rustix::fs::memfd_create("binary", MemfdFlags::CLOEXEC)?);
        io::copy(&mut file.take(size), &mut copy)?;
        Ok(copy)
    }
}

/// Needs `CAP_SYS_ADMIN`. The file system stays alive, as it does after a lazy unmount.
fn on_private_mount(file: &File) -> io::Result<File> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH;
    open_regular(&rustix::mount::open_tree(file.as_fd(), "", flags)?)
}

impl Drop for Copies {
    fn drop(&mut self) {
        TOTAL_BYTES.fetch_sub(*self.0.get_mut(), Ordering::Relaxed);
    }
}
