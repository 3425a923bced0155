//! Linux: `O_PATH`, `/proc`, POSIX access control lists, and file system ids for each thread.

use std::ffi::{CStr, CString, OsStr};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;

use nix::unistd::{self, Gid, Uid, setfsgid, setfsuid};
use rustix::fs::{self as at, Mode, OFlags};

use super::AclWriters;

/// Whether this system lets us find every user who can write to a folder, and act as that user.
pub const SUPPORTS_OTHER_USERS: bool = true;
/// To `setfsuid` and `setfsgid`, this id means "unchanged".
const UNCHANGED: u32 = u32::MAX;

pub fn mode(bits: u32) -> Mode {
    Mode::from(bits)
}

/// Opens a descriptor that only refers to a file. Even a device or a pipe does not notice.
pub fn open_handle(folder: impl AsFd, name: &Path, flags: OFlags) -> rustix::io::Result<OwnedFd> {
    at::openat(folder, name, flags | OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
}

/// Opens the same file again, with other flags.
pub fn reopen(file: impl AsFd, flags: OFlags) -> rustix::io::Result<OwnedFd> {
    at::open(proc_path(&file), flags, Mode::empty())
}

fn proc_path(file: &impl AsFd) -> String {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd())
}

/// The target of `link`, which is a handle on the entry `_name` of `_folder`.
pub fn read_link(link: &OwnedFd, _folder: &OwnedFd, _name: &OsStr) -> rustix::io::Result<CString> {
    at::readlinkat(link, "", Vec::new())
}

pub fn is_procfs(folder: &OwnedFd) -> io::Result<bool> {
    Ok(at::fstatfs(folder)?.f_type == at::PROC_SUPER_MAGIC)
}

/// The entries apply only if the mode's group bits, which are the list's mask, allow writing too.
pub fn acl_writers(folder: &OwnedFd) -> AclWriters {
    // From the kernel's `posix_acl.h`.
    const USER: u16 = 0x02;
    const GROUP: u16 = 0x08;
    const WRITE: u8 = 0x02;
    const XATTR_SIZE_MAX: usize = 64 << 10;
    let (mut list, mut writers) = (vec![0; XATTR_SIZE_MAX], AclWriters::default());
    let length = at::getxattr(proc_path(folder), "system.posix_acl_access", &mut list[..]);
    // After the version, each `posix_acl_xattr_entry` is a tag, rights and an id, in little-endian.
    let (entries, _) = list.get(4..length.unwrap_or(0)).unwrap_or_default().as_chunks::<8>();
    for &[low, high, rights, _, id @ ..] in entries {
        match u16::from_le_bytes([low, high]) {
            USER if rights & WRITE != 0 => writers.users.push(u32::from_le_bytes(id)),
            GROUP if rights & WRITE != 0 => writers.groups.push(u32::from_le_bytes(id)),
            _ => {}
        }
    }
    writers
}

/// All the groups of a user whose primary group is `gid`.
pub fn groups_of(user: &CStr, gid: u32) -> anyhow::Result<Vec<u32>> {
    Ok(unistd::getgrouplist(user, gid.into())?.into_iter().map(Gid::as_raw).collect())
}

/// The user and the group as which this thread opens files.
pub fn file_ids() -> [u32; 2] {
    [setfsuid(Uid::from_raw(UNCHANGED)).as_raw(), setfsgid(Gid::from_raw(UNCHANGED)).as_raw()]
}

pub fn set_file_ids(uid: u32, gid: u32, groups: &[u32]) -> io::Result<()> {
    let groups = groups.iter().copied().filter(|group| *group != UNCHANGED);
    let groups: Vec<_> = groups.map(rustix::thread::Gid::from_raw).collect();
    // The C library's `setgroups` would change every thread of the process.
    let has_groups = rustix::thread::set_thread_groups(&groups).is_ok();
    // These two calls do not report failure, so the ids are read back.
    setfsgid(Gid::from_raw(gid));
    setfsuid(Uid::from_raw(uid));
    if has_groups && file_ids() == [uid, gid] {
        return Ok(());
    }
    let why = format!("cannot act as user {uid}, which takes CAP_SETUID and CAP_SETGID");
    Err(io::Error::new(ErrorKind::PermissionDenied, why))
}
