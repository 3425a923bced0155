//! The file system as a job's process sees it, which outlives the process.

use std::{
    fs::{self, File},
    io,
    os::fd::{AsFd, AsRawFd, OwnedFd},
    path::{Path, PathBuf},
};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, ResolveFlags, StatxFlags};
use trident_files::rights::Rights;

pub struct Root {
    folder: Folder,
    /// The folder's device and inode.
    pub identity: [u64; 2],
    /// The process's real user, and its groups.
    pub user: Rights,
}

enum Folder {
    /// Of a mount namespace, and so never unmounted by name.
    Held(OwnedFd),
    /// Of a `chroot`, whose file system we must not keep busy.
    Named(PathBuf),
}

impl Root {
    /// That of process `pid`, or our own if it has gone.
    pub fn of(pid: u32, user: Rights) -> io::Result<Self> {
        let link = PathBuf::from(format!("/proc/{pid}/root"));
        let folder = open_folder(&link).or_else(|_| open_folder("/".as_ref()))?;
        let name = fs::read_link(link).ok().filter(|name| name != Path::new("/"));
        Self::new(folder, name, user)
    }

    /// It goes by `name` if that leads to the `folder`.
    fn new(folder: OwnedFd, name: Option<PathBuf>, user: Rights) -> io::Result<Self> {
        let identity = identity(&folder)?;
        let name = name.filter(|name| open_same(name, identity).is_ok());
        Ok(Self { folder: name.map_or(Folder::Held(folder), Folder::Named), identity, user })
    }

    /// Whether `file` is on a mount that this keeps anyway.
    pub fn holds_mount_of(&self, file: &File) -> bool {
        matches!(&self.folder, Folder::Held(folder) if mount(folder) == mount(file))
    }

    /// Opens a plain file with the rights of the process's user: a job must not learn of other
    /// files through us, and NFS gives root fewer. It blocks for as long as the file system does.
    pub fn open(&self, path: &Path) -> io::Result<File> {
        self.find(path, |place| open_plain(&place))
    }

    /// Its `/tmp`, which this keeps even if that is a container's own and the container ends.
    pub fn temporary(&self) -> io::Result<Self> {
        let name =
            if let Folder::Named(name) = &self.folder { Some(name.join("tmp")) } else { None };
        Self::new(self.find("/tmp".as_ref(), Ok)?, name, self.user.clone())
    }

    /// Looks `path` up and calls `then` with it, both as the process's user.
    fn find<T>(&self, path: &Path, then: impl FnOnce(OwnedFd) -> io::Result<T>) -> io::Result<T> {
        let folder = match &self.folder {
            Folder::Held(folder) => folder,
            Folder::Named(name) => &open_same(name, self.identity)?,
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

/// Its mount's id, or zero on a kernel that does not tell. It asks no server.
fn mount(file: impl AsFd) -> u64 {
    let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    rustix::fs::statx(file, "", flags, StatxFlags::MNT_ID).map_or(0, |status| status.stx_mnt_id)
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
