//! The file system as a job's process sees it. The view stays usable after the process exits.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, ResolveFlags, StatxFlags};
use trident_files::rights::Rights;

pub struct Root {
    folder: Folder,
    /// The device and inode of the root folder.
    pub identity: [u64; 2],
    /// The process's real user, and its groups.
    pub user: Rights,
}

enum Folder {
    /// The root of a mount namespace. It is never unmounted by name, so it can be kept open.
    Open(OwnedFd),
    /// The root of a `chroot`. Keeping it open would keep its file system busy.
    ByPath(PathBuf),
}

impl Root {
    /// Returns the root of process `pid`, or our own root if the process has exited.
    pub fn of(pid: u32, user: Rights) -> io::Result<Self> {
        let link = PathBuf::from(format!("/proc/{pid}/root"));
        let folder = open_folder(&link).or_else(|_| open_folder("/".as_ref()))?;
        let name = fs::read_link(link).ok().filter(|name| name != Path::new("/"));
        Self::new(folder, name, user)
    }

    /// If the path `name` leads to `folder`, keeps the path and closes the descriptor.
    fn new(folder: OwnedFd, name: Option<PathBuf>, user: Rights) -> io::Result<Self> {
        let identity = identity(&folder)?;
        let name = name.filter(|name| open_same(name, identity).is_ok());
        Ok(Self { folder: name.map_or(Folder::Open(folder), Folder::ByPath), identity, user })
    }

    /// Whether `file` is on a mount that this root keeps busy anyway.
    pub fn keeps_mount_of(&self, file: &File) -> bool {
        matches!(&self.folder, Folder::Open(folder) if mount(folder) == mount(file))
    }

    /// Opens a regular file with the rights of the process's user: a job must not read other files
    /// through us, and NFS gives root fewer rights. Blocks for as long as the file system does.
    pub fn open(&self, path: &Path) -> io::Result<File> {
        self.find(path, |handle| open_regular(&handle))
    }

    /// Returns the process's `/tmp`. A container's private `/tmp` stays readable after it ends.
    pub fn temporary(&self) -> io::Result<Self> {
        let name =
            if let Folder::ByPath(name) = &self.folder { Some(name.join("tmp")) } else { None };
        Self::new(self.find("/tmp".as_ref(), Ok)?, name, self.user.clone())
    }

    /// Resolves `path` and passes the result to `then`, both as the process's user.
    fn find<T>(&self, path: &Path, then: impl FnOnce(OwnedFd) -> io::Result<T>) -> io::Result<T> {
        let folder = match &self.folder {
            Folder::Open(folder) => folder,
            Folder::ByPath(name) => &open_same(name, self.identity)?,
        };
        let _acting = self.user.act()?;
        let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        then(rustix::fs::openat2(folder, path, flags, Mode::empty(), resolve)?)
    }
}

fn open_folder(path: &Path) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?)
}

fn open_same(path: &Path, wanted: [u64; 2]) -> io::Result<OwnedFd> {
    let folder = open_folder(path)?;
    if identity(&folder)? == wanted { Ok(folder) } else { Err(io::ErrorKind::NotFound.into()) }
}

fn identity(folder: &OwnedFd) -> io::Result<[u64; 2]> {
    let status = rustix::fs::fstat(folder)?;
    Ok([status.st_dev, status.st_ino])
}

/// Returns the file's mount id, or zero on an older kernel. Never waits for a file server.
fn mount(file: impl AsFd) -> u64 {
    let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    rustix::fs::statx(file, "", flags, StatxFlags::MNT_ID).map_or(0, |status| status.stx_mnt_id)
}

/// Reopens an `O_PATH` descriptor, but not of a pipe or device, where opening has side effects.
pub fn open_regular(handle: &OwnedFd) -> io::Result<File> {
    if FileType::from_raw_mode(rustix::fs::fstat(handle)?.st_mode) != FileType::RegularFile {
        return Err(io::Error::other("it is not a plain file"));
    }
    // Without `O_NONBLOCK`, the file's owner could stall us by holding a lease.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::open(format!("/proc/self/fd/{}", handle.as_raw_fd()), flags, Mode::empty())?
        .into())
}
