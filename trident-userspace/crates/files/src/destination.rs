//! Where a path leads, for root, who must not be led elsewhere by whoever can write along it.
//!
//! The path is walked one name at a time, each relative to the open folder before it, so nothing
//! can be swapped between a check and its use. A stranger is any user but root and sudo's caller.

use std::{
    ffi::{OsStr, OsString},
    fs::{self, File},
    io::{self, ErrorKind},
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{self, Path, PathBuf},
    sync::LazyLock,
};

use nix::unistd::Uid;
use rustix::{
    fs::{self as at, FileType, Mode, OFlags},
    io::Errno,
};

use crate::{
    caller::Caller,
    os,
    rights::{Acting, NO_USER, NOBODY, Rights},
};

/// The kernel's `MAXSYMLINKS`.
const MAX_LINKS: usize = 40;
const READ: OFlags = OFlags::RDONLY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// An open folder, and a name in it that need not exist.
pub struct Destination {
    pub folder: OwnedFd,
    name: OsString,
    /// Of the folder, for messages.
    path: PathBuf,
    /// The last folder on the way in which strangers can replace what is there, and their rights.
    keeper: Option<(PathBuf, Rights)>,
    /// The same if they can only add names to this one, as to `/tmp`.
    guest: Option<(PathBuf, Rights)>,
}

/// What to do about a folder on the way that is not there.
#[derive(Clone, Copy)]
pub enum Missing {
    Fail,
    /// With this mode, whatever the umask.
    Make(u32),
    /// The same, but one below a stranger's folder is theirs: see [`Destination::act_by_name`].
    MakeForKeeper(u32),
}

/// What a walk is for. For a file to write it follows only root's links: sudo's caller has tried with their
/// own rights by then, and their programs can make links without having their password.
#[derive(Clone, Copy)]
enum Goal {
    Name,
    File,
    Input,
    Folder(Missing),
}

impl Destination {
    /// Of the last name in `path`, even if that is a link.
    pub fn of_name(path: &Path) -> io::Result<Self> {
        Self::walk(path, Goal::Name)
    }

    /// Of the file that `path` leads to.
    pub fn of_file(path: &Path) -> io::Result<Self> {
        Self::walk(path, Goal::File)
    }

    /// The same, of a file that is only read.
    pub fn of_input(path: &Path) -> io::Result<Self> {
        if !fs::metadata(path)?.is_file() {
            return Err(not_plain());
        }
        let given = Self::walk(path, Goal::Input)?;
        // A link in `/proc` does not tell by which folders its target is reached.
        if given.path.starts_with("/proc") && !given.is_exposed() {
            return Self::walk(&path.canonicalize()?, Goal::Input);
        }
        Ok(given)
    }

    /// Within the folder at `path`.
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
            (Self { folder, name, path, keeper: None, guest: None }, 0);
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

    /// Where the name leads, if it is a link.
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
            Goal::Input | Goal::Folder(_) => is_stranger(found.st_uid),
        };
        if is_refused {
            return Err(self.refusal(&format!("is a link of user {}'s", found.st_uid)));
        }
        let target = os::read_link(&link, &self.folder, &self.name)?;
        Ok(Some(OsStr::from_bytes(target.as_bytes()).into()))
    }

    /// Only the kernel makes links there, and only it can follow one such as `/proc/self/fd/1`.
    fn is_in_proc(&self) -> io::Result<bool> {
        Ok(self.path.starts_with("/proc") && os::is_procfs(&self.folder)?)
    }

    fn enter(&mut self, missing: Missing) -> io::Result<()> {
        let flags = if self.is_in_proc()? { OFlags::empty() } else { OFlags::NOFOLLOW };
        let open = || self.handle(flags | OFlags::DIRECTORY);
        self.folder = match (open(), missing) {
            (Err(Errno::NOENT), Missing::Make(mode)) => self.make(mode).and_then(|()| Ok(open()?)),
            (Err(Errno::NOENT), Missing::MakeForKeeper(mode)) => {
                let keeper = self.keeper.as_ref().filter(|_| is_root());
                let _acting = keeper.map(|(_, rights)| rights.act()).transpose()?;
                self.make(mode).and_then(|()| Ok(open()?)).map_err(|error| self.explain(error))
            }
            (opened, _) => opened.map_err(io::Error::from),
        }?;
        self.path.push(&self.name);
        let at::Stat { st_uid: uid, st_gid: gid, st_mode: mode, .. } = at::fstat(&self.folder)?;
        let shared_with = (mode & 0o020 != 0).then(|| self.sharing_group(gid)).flatten();
        self.guest = None;
        if is_other(uid) {
            self.keeper =
                Some((self.path.clone(), Rights::of(uid, if gid == 0 { NOBODY } else { gid })));
        } else if shared_with.is_some() || mode & 0o002 != 0 {
            let rights = Rights::of(NO_USER, shared_with.unwrap_or(NOBODY));
            let is_sticky = mode & 0o1000 != 0;
            *(if is_sticky { &mut self.guest } else { &mut self.keeper }) =
                Some((self.path.clone(), rights));
        }
        Ok(())
    }

    /// The group with whose rights others can write here: the folder's own, or one in its access
    /// control list. Where that names only users, it is one without rights.
    fn sharing_group(&self, own: u32) -> Option<u32> {
        let os::AclWriters { users, groups } = os::acl_writers(&self.folder);
        let group = groups.into_iter().chain([own]).find(|gid| !Caller::is_trusted_group(*gid));
        group.or(users.into_iter().any(is_other).then_some(NOBODY))
    }

    fn make(&self, mode: u32) -> io::Result<()> {
        match at::mkdirat(&self.folder, &self.name, os::mode(mode)) {
            Err(Errno::EXIST) => return Ok(()),
            outcome => outcome?,
        }
        let folder = at::openat(&self.folder, &self.name, READ | OFlags::DIRECTORY, Mode::empty())?;
        // Beside `.` and `..`: a stranger may have put a closed one of root's there meanwhile.
        if self.keeper.is_some() && at::Dir::read_from(&folder)?.nth(2).is_some() {
            return Ok(());
        }
        // A set-group-id bit is inherited, and stays.
        let inherited = Mode::from(at::fstat(&folder)?.st_mode) & Mode::SGID;
        Ok(at::fchmod(folder, os::mode(mode) | inherited)?)
    }

    fn strangers(&self) -> Option<&(PathBuf, Rights)> {
        self.guest.as_ref().or(self.keeper.as_ref()).filter(|_| is_root())
    }

    /// As [`Self::is_exposed`], whether or not we are root.
    pub fn others_can_write(&self) -> bool {
        self.guest.is_some() || self.keeper.is_some() || !os::SUPPORTS_OTHER_USERS
    }

    /// It has no links.
    pub fn path(&self) -> PathBuf {
        self.path.join(&self.name)
    }

    /// Whether a stranger can put something here, or have the path lead elsewhere.
    pub fn is_exposed(&self) -> bool {
        self.strangers().is_some()
    }

    /// Gives this thread rights with which it is safe to use the path, and others beside it, by
    /// name: those that the strangers have anyway, or else our own.
    pub fn act_by_name(&self) -> io::Result<Acting> {
        let acting = self.strangers().map_or_else(|| Rights::own().act(), |(_, them)| them.act());
        acting.map_err(|error| self.explain(error))
    }

    /// Removes the name where only root can: strangers may not, in a folder such as `/tmp`.
    pub fn clear(&self) {
        // Whoever makes the new file learns of a failure.
        if self.guest.is_some() {
            let _ = at::unlinkat(&self.folder, &self.name, at::AtFlags::empty());
        }
    }

    /// Says why root was denied, after [`Self::act_by_name`].
    pub fn explain(&self, error: io::Error) -> io::Error {
        match self.strangers() {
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

    /// Opens the plain file whose name is this one and `ending`.
    pub fn open_to_read(&self, ending: &str) -> io::Result<File> {
        let mut name = self.name.clone();
        name.push(ending);
        let flags = READ | OFlags::NONBLOCK | OFlags::NOCTTY;
        let file = File::from(at::openat(&self.folder, name, flags, Mode::empty())?);
        if file.metadata()?.is_file() { Ok(file) } else { Err(not_plain()) }
    }

    /// Opens the file for writing, without emptying it. A new one is given to `owner`.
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
        if let Some((_, strangers)) = self.strangers() {
            let is_plain = FileType::from_raw_mode(found.st_mode) == FileType::RegularFile;
            if is_stranger(found.st_uid) && !(is_plain && found.st_uid == strangers.uid) {
                return Err(self.refusal(&format!("belongs to user {}", found.st_uid)));
            }
            if is_plain && found.st_nlink > 1 {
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

fn not_plain() -> io::Error {
    io::Error::other("it is not a plain file")
}

/// Without root we have no rights to lend, and the kernel's rules suffice.
pub fn is_stranger(id: u32) -> bool {
    is_root() && is_other(id)
}

fn is_other(id: u32) -> bool {
    id != Uid::effective().as_raw() && !Caller::is_trusted(id)
}

/// An ordinary user is root too in a namespace of their own, as under `unshare -r`, with one id.
fn is_root() -> bool {
    static IS_ORDINARY: LazyLock<bool> = LazyLock::new(|| {
        let map = fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
        matches!(map.split_whitespace().collect::<Vec<_>>()[..], ["0", outside, "1"] if outside != "0")
    });
    Uid::effective().is_root() && !*IS_ORDINARY
}
