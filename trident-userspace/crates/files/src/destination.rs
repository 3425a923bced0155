//! Resolves a path for root, so that a user who can write along the path cannot redirect it.
//!
//! The path is walked one name at a time, each relative to the open folder before it, so nothing
//! can be swapped between a check and its use. All but root and sudo's caller are *untrusted*.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path, PathBuf};
use std::sync::LazyLock;

use nix::unistd::Uid;
use rustix::fs::{self as at, FileType, Mode, OFlags};
use rustix::io::Errno;

use crate::caller::Caller;
use crate::os;
use crate::rights::{Acting, NO_USER, NOBODY, Rights};

/// The kernel's `MAXSYMLINKS`.
const MAX_LINKS: usize = 40;
const READ: OFlags = OFlags::RDONLY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// An open folder, and a name in it that need not exist.
pub struct Destination {
    pub folder: OwnedFd,
    name: OsString,
    /// The folder's path, with all links resolved.
    path: PathBuf,
    /// The last folder on the path whose entries untrusted users can replace, and their rights.
    exposed_ancestor: Option<(PathBuf, Rights)>,
    /// Set if untrusted users can only add entries to this folder, as with `/tmp`.
    sticky_folder: Option<(PathBuf, Rights)>,
}

/// What to do about a folder on the path that does not exist.
#[derive(Clone, Copy)]
pub enum Missing {
    Fail,
    /// Create it with this mode, whatever the umask.
    Make(u32),
    /// Like `Make`, but below an untrusted user's folder, create it as that user. See
    /// [`Destination::act_by_name`].
    MakeAsOwner(u32),
}

/// What a walk is for. On the way to an output file, only root's links are followed. Sudo's caller
/// has already tried with their own rights, and their programs need no password for a link.
#[derive(Clone, Copy)]
enum Goal {
    Name,
    File,
    Input,
    Folder(Missing),
}

impl Destination {
    /// Resolves `path` without following a link in its last name.
    pub fn of_name(path: &Path) -> io::Result<Self> {
        Self::walk(path, Goal::Name)
    }

    /// Resolves `path` to an output file, following a link in its last name too.
    pub fn of_file(path: &Path) -> io::Result<Self> {
        Self::walk(path, Goal::File)
    }

    /// Like [`Self::of_file`], for a regular file that is only read.
    pub fn of_input(path: &Path) -> io::Result<Self> {
        if !fs::metadata(path)?.is_file() {
            return Err(not_regular());
        }
        let given = Self::walk(path, Goal::Input)?;
        // A link in `/proc` leads straight to its target, so that target's folders are unchecked.
        if given.path.starts_with("/proc") && !given.is_exposed() {
            return Self::walk(&path.canonicalize()?, Goal::Input);
        }
        Ok(given)
    }

    /// Opens the folder at `path`.
    pub fn of_folder(path: &Path, missing: Missing) -> io::Result<Self> {
        Self::walk(&path.join("any"), Goal::Folder(missing))
    }

    fn walk(path: &Path, goal: Goal) -> io::Result<Self> {
        if is_root() && !os::SUPPORTS_OTHER_USERS {
            return Err(os::unsupported());
        }
        let backwards = |path: &Path| path.iter().rev().map(OsStr::to_owned).collect::<Vec<_>>();
        let mut names = backwards(&path::absolute(path)?);
        let folder = os::open_handle(at::CWD, "/".as_ref(), OFlags::NOFOLLOW)?;
        let (name, path) = Default::default();
        let (mut destination, mut links) =
            (Self { folder, name, path, exposed_ancestor: None, sticky_folder: None }, 0);
        while let Some(name) = names.pop() {
            destination.name = name;
            let is_last = names.is_empty();
            let follows = !is_last || matches!(goal, Goal::File | Goal::Input);
            let link = if follows { destination.link(goal)? } else { None };
            if let Some(target) = link {
                links += 1;
                if links > MAX_LINKS {
                    return Err(Errno::LOOP.into());
                }
                names.extend(backwards(&target));
            } else if !is_last {
                let missing =
                    if let Goal::Folder(missing) = goal { missing } else { Missing::Fail };
                destination.enter(missing)?;
            }
        }
        Ok(destination)
    }

    fn handle(&self, flags: OFlags) -> rustix::io::Result<OwnedFd> {
        os::open_handle(&self.folder, self.name.as_ref(), flags)
    }

    /// The link's target if the current name is a link. Fails if the link may not be followed.
    fn link(&self, goal: Goal) -> io::Result<Option<PathBuf>> {
        let Ok(link) = self.handle(OFlags::NOFOLLOW) else {
            return Ok(None);
        };
        let found = at::fstat(&link)?;
        if FileType::from_raw_mode(found.st_mode) != FileType::Symlink || self.is_in_proc()? {
            return Ok(None);
        }
        let is_refused = match goal {
            Goal::Name | Goal::File => is_root() && found.st_uid != 0,
            Goal::Input | Goal::Folder(_) => is_untrusted(found.st_uid),
        };
        if is_refused {
            return Err(self.refusal(&format!("is a link of user {}'s", found.st_uid)));
        }
        let target = os::read_link(&link, &self.folder, &self.name)?;
        Ok(Some(OsStr::from_bytes(target.as_bytes()).into()))
    }

    /// Only the kernel makes links in `/proc`, and only the kernel can follow `/proc/self/fd/1`.
    fn is_in_proc(&self) -> io::Result<bool> {
        Ok(self.path.starts_with("/proc") && os::is_procfs(&self.folder)?)
    }

    fn enter(&mut self, missing: Missing) -> io::Result<()> {
        let flags = if self.is_in_proc()? { OFlags::empty() } else { OFlags::NOFOLLOW };
        let open = || self.handle(flags | OFlags::DIRECTORY);
        self.folder = match (open(), missing) {
            (Err(Errno::NOENT), Missing::Make(mode)) => self.make(mode).and_then(|()| Ok(open()?)),
            (Err(Errno::NOENT), Missing::MakeAsOwner(mode)) => {
                let ancestor = self.exposed_ancestor.as_ref().filter(|_| is_root());
                let _acting = ancestor.map(|(_, rights)| rights.act()).transpose()?;
                self.make(mode).and_then(|()| Ok(open()?)).map_err(|error| self.explain(error))
            }
            (opened, _) => opened.map_err(io::Error::from),
        }?;
        self.path.push(&self.name);
        let at::Stat { st_uid: uid, st_gid: gid, st_mode: mode, .. } = at::fstat(&self.folder)?;
        let shared_with = (mode & 0o020 != 0).then(|| self.sharing_group(gid)).flatten();
        self.sticky_folder = None;
        if is_other_user(uid) {
            self.exposed_ancestor =
                Some((self.path.clone(), Rights::of(uid, if gid == 0 { NOBODY } else { gid })));
        } else if shared_with.is_some() || mode & 0o002 != 0 {
            let rights = Rights::of(NO_USER, shared_with.unwrap_or(NOBODY));
            let is_sticky = mode & 0o1000 != 0;
            *(if is_sticky { &mut self.sticky_folder } else { &mut self.exposed_ancestor }) =
                Some((self.path.clone(), rights));
        }
        Ok(())
    }

    /// The group through which untrusted users can write here: the folder's group, or a group in
    /// its access control list. If the list names only users, the result is [`NOBODY`].
    fn sharing_group(&self, folder_gid: u32) -> Option<u32> {
        let os::AclWriters { users, groups } = os::acl_writers(&self.folder);
        let group =
            groups.into_iter().chain([folder_gid]).find(|gid| !Caller::is_trusted_group(*gid));
        group.or(users.into_iter().any(is_other_user).then_some(NOBODY))
    }

    fn make(&self, mode: u32) -> io::Result<()> {
        match at::mkdirat(&self.folder, &self.name, os::mode(mode)) {
            Err(Errno::EXIST) => return Ok(()),
            outcome => outcome?,
        }
        let folder = at::openat(&self.folder, &self.name, READ | OFlags::DIRECTORY, Mode::empty())?;
        // An entry besides `.` and `..` means that an untrusted user has swapped in another folder.
        // That could be a private folder of root's, so its mode must not change.
        if self.exposed_ancestor.is_some() && at::Dir::read_from(&folder)?.nth(2).is_some() {
            return Ok(());
        }
        // Keep the set-group-id bit that the folder inherited.
        let inherited = Mode::from(at::fstat(&folder)?.st_mode) & Mode::SGID;
        Ok(at::fchmod(folder, os::mode(mode) | inherited)?)
    }

    fn exposure(&self) -> Option<&(PathBuf, Rights)> {
        self.sticky_folder.as_ref().or(self.exposed_ancestor.as_ref()).filter(|_| is_root())
    }

    /// Like [`Self::is_exposed`], whether or not we are root.
    pub fn others_can_write(&self) -> bool {
        self.sticky_folder.is_some() || self.exposed_ancestor.is_some() || !os::SUPPORTS_OTHER_USERS
    }

    /// The path with all links resolved.
    pub fn path(&self) -> PathBuf {
        self.path.join(&self.name)
    }

    /// Whether we are root, and an untrusted user can put a file here or redirect the path.
    pub fn is_exposed(&self) -> bool {
        self.exposure().is_some()
    }

    /// Gives this thread rights with which it is safe to open the path, and files beside it, by
    /// name. In an exposed folder these are the rights that the untrusted users have anyway.
    pub fn act_by_name(&self) -> io::Result<Acting> {
        let acting =
            self.exposure().map_or_else(|| Rights::own().act(), |(_, rights)| rights.act());
        acting.map_err(|error| self.explain(error))
    }

    /// In a sticky folder such as `/tmp`, removes the file as root, because the rights from
    /// [`Self::act_by_name`] cannot.
    pub fn clear(&self) {
        // A failure shows when the new file is created.
        if self.sticky_folder.is_some() {
            let _ = at::unlinkat(&self.folder, &self.name, at::AtFlags::empty());
        }
    }

    /// Adds to an error after [`Self::act_by_name`] the reason why root was denied.
    pub fn explain(&self, error: io::Error) -> io::Error {
        match self.exposure() {
            Some((path, Rights { uid, .. })) if error.kind() == ErrorKind::PermissionDenied => {
                let why = format!(
                    "{error}, as user {uid}: others than root may write to {}, so root's rights \
                     are not used below it; choose another folder",
                    path.display()
                );
                io::Error::new(error.kind(), why)
            }
            _ => error,
        }
    }

    /// Opens the regular file that has this name followed by `ending`.
    pub fn open_to_read(&self, ending: &str) -> io::Result<File> {
        let mut name = self.name.clone();
        name.push(ending);
        let flags = READ | OFlags::NONBLOCK | OFlags::NOCTTY;
        let file = File::from(at::openat(&self.folder, name, flags, Mode::empty())?);
        if file.metadata()?.is_file() { Ok(file) } else { Err(not_regular()) }
    }

    /// Opens the file for writing, without truncating it. A new file is given to `owner`.
    pub fn open(&self, owner: Option<&Rights>, mode: u32) -> io::Result<File> {
        let write = OFlags::WRONLY | OFlags::NOCTTY | OFlags::CLOEXEC;
        let open = |flags| at::openat(&self.folder, &self.name, flags, os::mode(mode));
        if self.is_in_proc()? {
            return Ok(open(write)?.into());
        }
        match open(write | OFlags::CREATE | OFlags::EXCL).map(File::from) {
            Ok(new) => return owner.map_or(Ok(()), |owner| owner.adopt(&new)).map(|()| new),
            Err(Errno::EXIST) => {}
            Err(error) => return Err(error.into()),
        }
        let old = self.handle(OFlags::NOFOLLOW)?;
        let found = at::fstat(&old)?;
        if FileType::from_raw_mode(found.st_mode) == FileType::Symlink {
            return Err(self.refusal("is a link"));
        }
        if let Some((_, rights)) = self.exposure() {
            let is_regular = FileType::from_raw_mode(found.st_mode) == FileType::RegularFile;
            if is_untrusted(found.st_uid) && !(is_regular && found.st_uid == rights.uid) {
                return Err(self.refusal(&format!("belongs to user {}", found.st_uid)));
            }
            if is_regular && found.st_nlink > 1 {
                return Err(self.refusal("has another name too, which anybody may have linked"));
            }
        }
        Ok(os::reopen(old, write)?.into())
    }

    fn refusal(&self, what: &str) -> io::Error {
        let path = self.path();
        let why = format!("{} {what}, so root does not use it; name another path", path.display());
        io::Error::new(ErrorKind::PermissionDenied, why)
    }
}

fn not_regular() -> io::Error {
    io::Error::other("it is not a plain file")
}

/// Always false unless we are root: an ordinary user has no extra rights to abuse.
pub fn is_untrusted(id: u32) -> bool {
    is_root() && is_other_user(id)
}

fn is_other_user(id: u32) -> bool {
    id != Uid::effective().as_raw() && !Caller::is_trusted(id)
}

/// Whether we are the real root. Under `unshare -r` an ordinary user has uid 0 too, but in a user
/// namespace that maps only one id.
fn is_root() -> bool {
    static IS_ORDINARY: LazyLock<bool> = LazyLock::new(|| {
        let map = fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
        matches!(map.split_whitespace().collect::<Vec<_>>()[..], ["0", outside, "1"] if outside != "0")
    });
    Uid::effective().is_root() && !*IS_ORDINARY
}
