//! An open executable or shared library of a job.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};
use procfs::process::{MMapPath, Process};
use rustix::fs::{AtFlags, MemfdFlags, StatxFlags};
use rustix::mount::OpenTreeFlags;
use trident_files::rights::Rights;

use crate::root::{Root, open_regular};

/// A file that a job has mapped as code. It may have been deleted since, and is not trusted.
pub struct Binary {
    /// Ids are never reused.
    pub id: u64,
    pub file: File,
    /// The path within `root`.
    pub path: PathBuf,
    /// The root of the first process that was seen to run the binary.
    pub(crate) root: Arc<Root>,
    pub(crate) copies: Arc<Copies>,
    stamp: Stamp,
}

impl Binary {
    pub fn new(file: File, path: PathBuf, root: Arc<Root>, copies: Copies) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Self { id, stamp: stamp(&file), file, path, root, copies: copies.into() }
    }

    /// Returns our vDSO and its bytes. The vDSO is the same in every 64-bit process.
    pub fn vdso() -> Result<(Self, Vec<u8>)> {
        let process = Process::myself()?;
        let map = process.maps()?.into_iter().find(|map| map.pathname == MMapPath::Vdso);
        let (start, end) = map.context("there is no vDSO")?.address;
        let mut image = vec![0; (end - start).try_into()?];
        process.mem()?.read_exact_at(&mut image, start)?;
        let mut file = File::from(rustix::fs::memfd_create("vdso", MemfdFlags::CLOEXEC)?);
        file.write_all(&image)?;
        let root = Root::of(std::process::id(), Rights::own())?.into();
        Ok((Self::new(file, "[vdso]".into(), root, Copies::default()), image))
    }

    pub fn is_overwritten(&self) -> bool {
        stamp(&self.file) != self.stamp
    }
}

pub fn module_name(path: &Path) -> Arc<str> {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into()
}

/// A file's size and modification time.
pub type Stamp = Option<(u64, i64, u32)>;

/// Uses cached attributes, so it never waits for a file server.
pub fn stamp(file: &File) -> Stamp {
    let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    let status = rustix::fs::statx(file, "", flags, StatxFlags::SIZE | StatxFlags::MTIME).ok()?;
    Some((status.stx_size, status.stx_mtime.tv_sec, status.stx_mtime.tv_nsec))
}

/// The limits on the size of one copy in memory, and of all copies together.
const MAX_COPY_BYTES: u64 = 32 << 20;
const MAX_TOTAL_BYTES: u64 = 256 << 20;

static TOTAL_BYTES: AtomicU64 = AtomicU64::new(0);

/// Keeps a job's files readable without keeping their file system busy. A binary is still needed
/// after its process has exited. But an open file makes `umount` fail, and jobs and epilogs unmount
/// as soon as a program ends.
///
/// It reserves memory for the copies of one binary and its debug files, until it is dropped.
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
