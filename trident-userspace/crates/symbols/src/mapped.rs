//! Opens the file that a process has mapped, even if it has since been renamed or deleted.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{Mode, OFlags};

use crate::binary::module_name;
use crate::root::{Root, open_regular};

#[derive(Clone)]
pub struct MappedFile {
    pub device: [u32; 2],
    pub inode: u64,
    /// The path within the process's root.
    pub path: PathBuf,
}

impl MappedFile {
    /// `name` is as in `/proc/PID/maps`.
    pub fn new(device: [u32; 2], inode: u64, name: &[u8]) -> Self {
        let path = OsStr::from_bytes(name.strip_suffix(b" (deleted)").unwrap_or(name)).into();
        Self { device, inode, path }
    }

    pub fn name(&self) -> Arc<str> {
        module_name(&self.path)
    }

    /// Opens the file by its path if that still leads to it, or else through `/proc` for one of the
    /// tasks `ids`, which map it at `address`. Blocks for as long as the file system does.
    pub fn open(&self, root: &Root, ids: [u32; 2], address: u64) -> io::Result<File> {
        let check = |file: File| {
            // Overlayfs reports another device, and may set the upper bits of the inode number.
            let is_same = (file.metadata()?.ino() ^ self.inode).trailing_zeros() >= 32;
            if is_same { Ok(file) } else { Err(io::Error::other("it has been replaced")) }
        };
        root.open(&self.path).and_then(check).or_else(|error| {
            let through = |id: u32| {
                // Following a link in `map_files` needs `CAP_SYS_ADMIN`; following `exe` does not.
                let mapped = map_files_link(id, address).and_then(|link| open_link(&link).ok());
                mapped.or_else(|| {
                    open_link(Path::new(&format!("/proc/{id}/exe"))).and_then(check).ok()
                })
            };
            ids.into_iter().find_map(through).ok_or(error)
        })
    }
}

fn map_files_link(pid: u32, address: u64) -> Option<PathBuf> {
    let links = fs::read_dir(format!("/proc/{pid}/map_files")).ok()?;
    let covers = |name: &OsStr| {
        let (start, end) = name.to_str()?.split_once('-')?;
        let [start, end] = [start, end].map(|digits| u64::from_str_radix(digits, 16).ok());
        Some((start?..end?).contains(&address))
    };
    Some(links.map_while(Result::ok).find(|link| covers(&link.file_name()) == Some(true))?.path())
}

/// Refuses an execute-only program, whose user must not learn its contents from a profile.
fn open_link(link: &Path) -> io::Result<File> {
    let handle = rustix::fs::open(link, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    let mode = rustix::fs::fstat(&handle)?.st_mode;
    if mode & 0o111 & !(mode >> 2) != 0 {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    open_regular(&handle)
}
