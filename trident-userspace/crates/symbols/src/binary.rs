//! An open executable or shared library of a job.

use std::{
    fs::File,
    io::Write,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use anyhow::{Context, Result};
use procfs::process::{MMapPath, Process};
use rustix::fs::{AtFlags, MemfdFlags, StatxFlags};
use trident_files::rights::Rights;

use crate::{copies::Copies, root::Root};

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
