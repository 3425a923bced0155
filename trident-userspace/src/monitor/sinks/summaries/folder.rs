//! One owner's folder, reached with that owner's rights alone.
//!
//! Whoever can write to the parent folder can put anything under this folder's name, and its owner
//! can put anything in it. So it is opened once, without following a link, and every file is opened
//! relative to that descriptor.

use std::fs::{File, Permissions};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use nix::unistd::Uid;
use rustix::fs::{self as at, AtFlags, Dir, Mode, OFlags};
use rustix::io::Errno;
use trident_files::caller::{Caller, without_root};
use trident_files::destination::{Destination, Missing};
use trident_files::rights::{Acting, NOBODY, Rights};

use super::name::{self, Name};

/// The rights of a job's owner, or `None` for uid -1. The group need not be known, since the files
/// give their group no access.
pub fn owner(uid: u32, gid: Option<u32>) -> Option<Rights> {
    let gid = gid.filter(|gid| *gid != u32::MAX).unwrap_or(NOBODY);
    (uid != u32::MAX).then(|| Rights::of(uid, gid))
}

/// Makes the folder above the owners' folders if it is missing, such that each can reach their own.
///
/// The counting thread waits for this, so a folder that takes over a second is assumed to be fine.
pub fn make_top(top: &Path, caller: Option<Caller>) -> Result<()> {
    let (path, (sender, outcome)) = (top.to_owned(), mpsc::channel());
    thread::Builder::new().spawn(move || {
        let make = || Destination::of_folder(&path, Missing::Make(0o755)).map(drop);
        sender.send(without_root(caller.as_ref(), make).map_or_else(make, |done| done.map(drop)))
    })?;
    let outcome = outcome.recv_timeout(Duration::from_secs(1)).unwrap_or(Ok(()));
    outcome.with_context(|| format!("cannot make the folder {}", top.display()))
}

/// This thread has the owner's rights while it is open.
pub struct Folder {
    handle: File,
    _acting: Acting,
}

impl Folder {
    pub fn open_or_make(top: &Path, owner: &Rights) -> io::Result<Self> {
        let top = open_top(top, owner)?;
        let name = owner.uid.to_string();
        match Self::find(&top, owner) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(taken) if taken.kind() == ErrorKind::AlreadyExists => {
                // Another user has taken the usual name. Nobody can take a random one first.
                let spare = format!("{name}-{:016x}", RandomState::new().hash_one(owner.uid));
                let made = owner.act().map(|_acting| at::mkdirat(&top, &spare, Mode::RWXU))?;
                return made.map_or(Err(taken), |()| Self::enter(&top, &spare, owner));
            }
            entered => return entered,
        }
        match owner.act().map(|_acting| at::mkdirat(&top, &name, Mode::RWXU))? {
            Ok(()) | Err(Errno::EXIST) => {}
            Err(Errno::ACCESS) if owner.uid != Uid::effective().as_raw() => {
                make_as_root(&top, owner)?;
            }
            Err(error) => return Err(error.into()),
        }
        Self::enter(&top, &name, owner)
    }

    pub fn open(top: &Path, owner: &Rights) -> io::Result<Self> {
        Self::find(&open_top(top, owner)?, owner)
    }

    /// Opens the folder with the usual name or, if another user has taken that, with a spare name.
    fn find(top: &OwnedFd, owner: &Rights) -> io::Result<Self> {
        Self::enter(top, &owner.uid.to_string(), owner).or_else(|error| {
            if error.kind() != ErrorKind::AlreadyExists {
                return Err(error);
            }
            let listing = owner.act().map(|_acting| open_folder(top, "."))??;
            let mut entries = Dir::new(listing)?.map_while(Result::ok);
            let enter = |name: &str| {
                (name::owner(name)? == owner.uid).then(|| Self::enter(top, name, owner).ok())?
            };
            entries.find_map(|entry| enter(entry.file_name().to_str().ok()?)).ok_or(error)
        })
    }

    /// Fails with [`ErrorKind::AlreadyExists`] if something else has the name.
    fn enter(top: &OwnedFd, name: &str, owner: &Rights) -> io::Result<Self> {
        let acting = owner.act()?;
        let refuse = |why: String| io::Error::new(ErrorKind::AlreadyExists, why);
        let maker = |uid| refuse(format!("it belongs to user {uid}; remove it"));
        let handle = match open_folder(top, name) {
            Err(Errno::LOOP | Errno::NOTDIR) => {
                return Err(refuse("it is a link or a file, and no folder; remove it".into()));
            }
            Err(Errno::ACCESS) => match at::statat(top, name, AtFlags::SYMLINK_NOFOLLOW)?.st_uid {
                uid if uid == owner.uid => return Err(Errno::ACCESS.into()),
                uid => return Err(maker(uid)),
            },
            opened => opened?,
        };
        let found = handle.metadata()?;
        if found.uid() != owner.uid {
            return Err(maker(found.uid()));
        }
        if found.mode() & 0o777 != 0o700 {
            handle.set_permissions(Permissions::from_mode(0o700))?;
        }
        Ok(Self { handle, _acting: acting })
    }

    /// `stem` if no file has it, or else `stem-2`, `stem-3` and so on.
    pub fn unused_stem(&self, stem: &str) -> io::Result<String> {
        const MAX_TRIES: u32 = 1000;
        let is_taken = |stem: &str| {
            let found =
                |kind| at::statat(&self.handle, file(stem, kind), AtFlags::SYMLINK_NOFOLLOW);
            name::KINDS.into_iter().any(|kind| found(kind).is_ok())
        };
        let others = (2..=MAX_TRIES).map(|number| format!("{stem}-{number}"));
        let mut stems = [stem.to_owned()].into_iter().chain(others);
        stems.find(|stem| !is_taken(stem)).ok_or(ErrorKind::AlreadyExists.into())
    }

    /// A reader finds the old contents or the new. With `sync`, that holds after a power cut too.
    pub fn write(&self, stem: &str, kind: &str, bytes: &[u8], sync: bool) -> io::Result<()> {
        let name = file(stem, kind);
        let draft = name::draft(&name);
        let discard = || _ = at::unlinkat(&self.handle, &draft, AtFlags::empty());
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let create = || at::openat(&self.handle, &draft, flags, Mode::RUSR | Mode::WUSR);
        let write = || -> io::Result<()> {
            let mut file = File::from(create().or_else(|_| (discard(), create()).1)?);
            file.write_all(bytes)?;
            if sync {
                file.sync_data()?;
            }
            // NFS reports a full disk only when the file is closed.
            nix::unistd::close(file)?;
            Ok(at::renameat(&self.handle, &draft, &self.handle, &name)?)
        };
        write().inspect_err(|_| discard())
    }

    pub fn remove(&self, stem: &str) {
        for kind in name::KINDS {
            // A missing file is fine, and the owner can remove a file that we cannot.
            let _ = at::unlinkat(&self.handle, file(stem, kind), AtFlags::empty());
        }
    }

    /// Removes the files of `host` that were last written more than `age` ago. Each host removes
    /// only its own, so that in a shared folder it need not `stat` the files of all the others.
    pub fn sweep(&self, host: &str, age: Duration) -> io::Result<()> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let oldest = i64::try_from(now.saturating_sub(age).as_secs()).unwrap_or(0);
        for entry in Dir::read_from(&self.handle)? {
            let entry = entry?;
            let Ok(file) = entry.file_name().to_str() else { continue };
            let found = || at::statat(&self.handle, file, AtFlags::SYMLINK_NOFOLLOW);
            if Name::parse(name::without_draft(file)).is_some_and(|name| name.host == host)
                && found().is_ok_and(|found| found.st_mtime < oldest)
            {
                let _ = at::unlinkat(&self.handle, file, AtFlags::empty());
            }
        }
        Ok(())
    }
}

fn file(stem: &str, kind: &str) -> String {
    format!("{stem}.{kind}")
}

/// Opens the top folder anew, since something may have been mounted on it. Where NFS squashes root,
/// only the owner may be able to reach it.
fn open_top(top: &Path, owner: &Rights) -> io::Result<OwnedFd> {
    let open = || Destination::of_folder(top, Missing::Fail).map(|destination| destination.folder);
    open().or_else(|_| owner.act().and_then(|_acting| open()))
}

fn open_folder(top: impl AsFd, name: &str) -> rustix::io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    at::openat(top, name, flags, Mode::empty()).map(File::from)
}

/// Makes the folder as root and gives it to its owner. It is renamed into place last, since a crash
/// would otherwise leave a folder of root's, which [`Folder::enter`] refuses.
fn make_as_root(top: &OwnedFd, owner: &Rights) -> io::Result<()> {
    let name = owner.uid.to_string();
    let draft = name::draft(&format!("{name}.{}", std::process::id()));
    let discard = || _ = at::unlinkat(top, &draft, AtFlags::REMOVEDIR);
    discard();
    at::mkdirat(top, &draft, Mode::RWXU)?;
    let hand_over = || -> io::Result<()> {
        let folder = open_folder(top, &draft)?;
        if folder.metadata()?.uid() != Uid::effective().as_raw() {
            return Err(ErrorKind::PermissionDenied.into());
        }
        owner.adopt(&folder)?;
        match at::renameat(top, &draft, top, &name) {
            // Another host was quicker.
            Err(Errno::EXIST | Errno::NOTEMPTY) => discard(),
            renamed => renamed?,
        }
        Ok(())
    };
    hand_over().inspect_err(|_| discard())
}
