//! The file system as a job's process sees it, which outlives the process.

use std::{
    fs::File,
    io,
    os::fd::{AsRawFd, OwnedFd},
    path::Path,
};

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags};

use super::rights::Rights;

pub struct Root {
    folder: OwnedFd,
    /// The process's real user, and its groups.
    pub user: Rights,
}

impl Root {
    /// That of process `pid`, or our own if it has gone.
    pub fn of(pid: u32, user: Rights) -> io::Result<Self> {
        let open = |path: &str| {
            rustix::fs::open(
                path,
                OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC,
                Mode::empty(),
            )
        };
        Ok(Self { folder: open(&format!("/proc/{pid}/root")).or_else(|_| open("/"))?, user })
    }

    /// Its folder's device and inode.
    pub fn identity(&self) -> io::Result<[u64; 2]> {
        let status = rustix::fs::fstat(&self.folder)?;
        Ok([status.st_dev, status.st_ino])
    }

    /// Opens a plain file with the rights of the process's user: a job must not learn of other
    /// files through us, and NFS gives root fewer. It blocks for as long as the file system does.
    pub fn open(&self, path: &Path) -> io::Result<File> {
        let _acting = self.user.act()?;
        open_plain(&self.find(path)?)
    }

    /// Its `/tmp`, which this keeps even if that is a container's own and the container ends.
    pub fn temporary(&self) -> io::Result<Self> {
        let _acting = self.user.act()?;
        Ok(Self { folder: self.find("/tmp".as_ref())?, user: self.user.clone() })
    }

    fn find(&self, path: &Path) -> io::Result<OwnedFd> {
        let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        Ok(rustix::fs::openat2(&self.folder, path, flags, Mode::empty(), resolve)?)
    }
}

/// Opens what an `O_PATH` descriptor names, unless that is a pipe or a device, which would notice.
pub fn open_plain(place: &OwnedFd) -> io::Result<File> {
    if FileType::from_raw_mode(rustix::fs::fstat(place)?.st_mode) != FileType::RegularFile {
        return Err(io::Error::other("it is not a plain file"));
    }
    // Otherwise its owner could keep us waiting, with a lease.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::open(format!("/proc/self/fd/{}", place.as_raw_fd()), flags, Mode::empty())?
        .into())
}
