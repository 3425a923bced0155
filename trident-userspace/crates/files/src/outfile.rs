//! Output files: whose rights create them, who may read them, and what they may replace.
//!
//! A file is opened either through the descriptors of a [`Destination`], or by name with rights
//! that give an attacker nothing: the caller's, or those of whoever can change the path anyway.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{self, Path};

use anyhow::{Context, Result};
use rustix::fs::{Access, AtFlags, CWD, OFlags, accessat};
use tempfile::TempPath;

use crate::caller::{Caller, without_root};
use crate::destination::{Destination, Missing};
use crate::os;
use crate::rights::{Acting, Rights};

/// Who may read a file that we write, unless the umask is stricter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readers {
    Owner = 0o600,
    Group = 0o640,
    All = 0o666,
}

impl Readers {
    /// An output is private if one of its `sources` is. The mode of a pipe is ignored.
    pub fn of_sources(sources: &[impl AsRef<Path>]) -> Self {
        Self::of_files(sources.iter().flat_map(fs::metadata))
    }

    /// Like [`Self::of_sources`], for sources that may have no path.
    pub fn of_files(mut found: impl Iterator<Item = fs::Metadata>) -> Self {
        let is_private = found.any(|file| file.is_file() && file.mode() & 0o004 == 0);
        if is_private { Self::Owner } else { Self::All }
    }

    fn mode(self) -> u32 {
        self as u32
    }

    /// Restricts an existing world-readable file. Any other keeps the mode that its owner chose.
    pub fn restrict(self, file: &File) -> io::Result<()> {
        let found = file.metadata()?;
        if self == Self::All || !found.is_file() || found.mode() & 0o004 == 0 {
            return Ok(());
        }
        match file.set_permissions(Permissions::from_mode(found.mode() & self.mode())) {
            // If the file is ours, the failure only means that its file system has no modes.
            Err(error) if found.uid() != Rights::present()?.uid => Err(io::Error::new(
                error.kind(),
                format!("it belongs to user {}, and cannot be closed to others", found.uid()),
            )),
            _ => Ok(()),
        }
    }
}

/// Fails if `path` leads to an SQLite database. Comparing with the inputs is not enough:
/// `report --html *.trident` makes the first recording the value of the flag.
pub fn refuse_recording(path: &Path) -> io::Result<()> {
    let found = os::open_handle(CWD, path, OFlags::empty());
    found.map_or(Ok(()), |file| refuse_open_recording(&file.into()))
}

fn refuse_open_recording(file: &File) -> io::Result<()> {
    let mut magic = [0; 16];
    if file.metadata()?.is_file()
        && let Ok(readable) = os::reopen(file, OFlags::RDONLY | OFlags::CLOEXEC)
        && File::from(readable).read_exact(&mut magic).is_ok()
        && magic == *b"SQLite format 3\0"
    {
        let why = "it is a recording or another database, which this would overwrite; give the \
                   output another name";
        return Err(io::Error::new(ErrorKind::AlreadyExists, why));
    }
    Ok(())
}

/// Opens an output file without truncating it, with the caller's rights if those suffice. A new
/// file belongs to the caller either way.
pub fn open_for(caller: Option<&Caller>, path: &Path, readers: Readers) -> Result<File> {
    let open = || {
        // SQLite would mistake the output for a journal, or this file is the journal of a crash.
        if let Some(recording) = path.to_str().and_then(|name| name.strip_suffix("-journal")) {
            refuse_recording(recording.as_ref())?;
        }
        let by_name = || {
            File::options().write(true).create(true).truncate(false).mode(readers.mode()).open(path)
        };
        let (file, _acting) = without_root(caller, by_name).unwrap_or_else(|| {
            let owner = caller.map(|caller| &caller.rights);
            Ok((Destination::of_file(path)?.open(owner, readers.mode())?, Rights::own().act()?))
        })?;
        refuse_open_recording(&file)?;
        readers.restrict(&file).map(|()| file)
    };
    open().with_context(|| cannot_write(path))
}

/// Like [`File::create`], for a command that does not need root but may run as root.
pub fn create(path: &Path, readers: Readers) -> Result<File> {
    let file = open_for(Caller::find()?.as_ref(), path, readers)?;
    empty(&file).with_context(|| cannot_write(path))?;
    Ok(file)
}

/// Truncates a regular file. Fails if a recording was put there since the file was opened.
pub fn empty(file: &File) -> io::Result<()> {
    refuse_open_recording(file)?;
    if file.metadata()?.is_file() { file.set_len(0) } else { Ok(()) }
}

pub fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// Creates a new file. While the returned guard lives, this thread has the rights with which the
/// file, and files beside it, may be opened by name, as SQLite does.
pub fn create_for(
    caller: Option<&Caller>,
    path: &Path,
    replace: bool,
    readers: Readers,
) -> io::Result<(File, Acting)> {
    let create = || {
        match replace.then(|| fs::remove_file(path)) {
            Some(Err(error)) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => {}
        }
        File::options().write(true).create_new(true).mode(readers.mode()).open(path)
    };
    if let Some(created) = without_root(caller, create) {
        return created;
    }
    let destination = Destination::of_name(path)?;
    if replace && destination.act_by_name().is_ok() {
        destination.clear();
    }
    let acting = destination.act_by_name()?;
    let file = create().map_err(|error| destination.explain(error))?;
    if let Some(caller) = caller.filter(|_| !destination.is_exposed()) {
        caller.rights.adopt(&file)?;
    }
    Ok((file, acting))
}

/// Like [`create_for`], for a file that exists.
pub fn reopen_for(caller: Option<&Caller>, path: &Path, readers: Readers) -> io::Result<Acting> {
    let open = || {
        may_write(&path.canonicalize()?.with_file_name(""))?;
        readers.restrict(&File::options().write(true).open(path)?)
    };
    by_name(caller, open, || Destination::of_file(path), open)
}

/// Creates a folder and its parents for [`create_for`], and fails unless the folder is writable.
pub fn make_folder(caller: Option<&Caller>, path: &Path, mode: u32) -> io::Result<()> {
    let make = || DirBuilder::new().recursive(true).mode(mode).create(path);
    // The walk ignores the umask, so the mode is limited here.
    let walk = || Destination::of_folder(path, Missing::MakeAsOwner(mode & 0o755));
    by_name(caller, || make().and_then(|()| may_write(path)), walk, || may_write(path)).map(drop)
}

/// Runs `as_user` if the caller's rights suffice. Otherwise runs `as_root`, with the rights that
/// are safe at `destination`.
fn by_name(
    caller: Option<&Caller>,
    as_user: impl FnOnce() -> io::Result<()>,
    destination: impl FnOnce() -> io::Result<Destination>,
    as_root: impl FnOnce() -> io::Result<()>,
) -> io::Result<Acting> {
    if let Some(done) = without_root(caller, as_user) {
        return done.map(|((), acting)| acting);
    }
    let destination = destination()?;
    let acting = destination.act_by_name()?;
    as_root().map(|()| acting).map_err(|error| destination.explain(error))
}

fn may_write(folder: &Path) -> io::Result<()> {
    Ok(accessat(CWD, folder, Access::WRITE_OK, AtFlags::EACCESS)?)
}

/// A new file that gets its name only when it is complete, and is removed otherwise. Until then its
/// name starts with a dot, so readers of datasets skip it.
pub struct Draft {
    /// `None` once the file has its final name.
    path: Option<TempPath>,
    /// The rights that created the file, with which it may be opened by name.
    pub rights: Rights,
}

impl Draft {
    pub fn beside(
        caller: Option<&Caller>,
        path: &Path,
        readers: Readers,
    ) -> io::Result<(File, Self)> {
        let create = |path: &Path| create_for(caller, path, false, readers);
        let folder = path::absolute(path)?.with_file_name("");
        let made = tempfile::Builder::new().prefix(".draft-").make_in(folder, create)?;
        let ((file, _acting), path) = made.into_parts();
        Ok((file, Self { path: Some(path), rights: Rights::present()? }))
    }

    pub fn path(&self) -> &Path {
        self.path.as_deref().expect("only `finish` takes it")
    }

    /// Gives the file its final name. Call this while not acting as another user.
    pub fn finish(mut self, path: &Path, replace: bool) -> io::Result<()> {
        let rename = |draft: TempPath| {
            if replace { draft.persist(path) } else { draft.persist_noclobber(path) }
        };
        let mut attempt = || {
            let _acting = self.rights.act()?;
            rename(self.path.take().expect("a failure puts it back")).map_err(|failed| {
                self.path = Some(failed.path);
                failed.error
            })
        };
        match attempt() {
            Err(error) if replace && error.kind() == ErrorKind::PermissionDenied => {
                Destination::of_name(path)?.clear();
                attempt()
            }
            outcome => outcome,
        }
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _acting = self.rights.act();
        self.path = None;
    }
}
