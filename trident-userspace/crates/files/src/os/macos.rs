//! macOS, for an ordinary user. `linux.rs` says what each function is for.

use std::ffi::{CStr, CString, OsStr};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use nix::unistd::{Gid, Uid};
use rustix::fs::{self as at, AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;

use super::{AclWriters, unsupported};

pub const SUPPORTS_OTHER_USERS: bool = false;

pub fn mode(bits: u32) -> Mode {
    Mode::from_raw_mode((bits & 0o7777) as u16)
}

/// There is no `O_PATH`, so a device or a pipe, which would notice being opened, is refused.
pub fn open_handle(folder: impl AsFd, name: &Path, flags: OFlags) -> rustix::io::Result<OwnedFd> {
    let follows = !flags.contains(OFlags::NOFOLLOW);
    let how = if follows { AtFlags::empty() } else { AtFlags::SYMLINK_NOFOLLOW };
    let flags = match FileType::from_raw_mode(at::statat(&folder, name, how)?.st_mode) {
        FileType::Directory => flags | OFlags::from_bits_retain(libc::O_SEARCH.cast_unsigned()),
        _ if flags.contains(OFlags::DIRECTORY) => return Err(Errno::NOTDIR),
        FileType::Symlink => OFlags::SYMLINK,
        FileType::RegularFile => flags | OFlags::NONBLOCK,
        _ => return Err(Errno::NOTSUP),
    };
    at::openat(folder, name, flags | OFlags::CLOEXEC, Mode::empty())
}

pub fn reopen(file: impl AsFd, flags: OFlags) -> rustix::io::Result<OwnedFd> {
    at::open(at::getpath(file)?, flags, Mode::empty())
}

pub fn read_link(_link: &OwnedFd, folder: &OwnedFd, name: &OsStr) -> rustix::io::Result<CString> {
    at::readlinkat(folder, name, Vec::new())
}

pub fn is_procfs(_folder: &OwnedFd) -> io::Result<bool> {
    Ok(false)
}

/// There are no POSIX lists. The lists of macOS are not read, so every folder counts as one that
/// others can write: see `Destination::others_can_write`.
pub fn acl_writers(_folder: &OwnedFd) -> AclWriters {
    AclWriters::default()
}

pub fn groups_of(_user: &CStr, _gid: u32) -> anyhow::Result<Vec<u32>> {
    Err(unsupported().into())
}

pub fn file_ids() -> [u32; 2] {
    [Uid::effective().as_raw(), Gid::effective().as_raw()]
}

pub fn set_file_ids(_uid: u32, _gid: u32, _groups: &[u32]) -> io::Result<()> {
    Err(unsupported())
}
