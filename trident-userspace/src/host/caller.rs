//! On whose behalf we run, and the files that we write for them.

use std::{env, ffi::CString, fs::File, io, path::Path};

use anyhow::{Context, Result};
use nix::unistd::{self, Gid, Uid, User};

use super::{
    destination::Destination,
    rights::{Acting, Rights},
};

/// The user who called sudo.
#[derive(Clone, Debug)]
pub struct Caller {
    pub rights: Rights,
    /// Missing if the user database does not know them.
    pub account: Option<User>,
}

impl Caller {
    /// `None` unless we are root through sudo.
    pub fn find() -> Result<Option<Self>> {
        let Some(uid) = id("SUDO_UID")?.filter(|uid| *uid != 0 && Uid::effective().is_root())
        else {
            return Ok(None);
        };
        let gid = id("SUDO_GID")?.context("SUDO_UID is set, but SUDO_GID is not")?;
        let account = User::from_uid(uid.into());
        let account = account.context("cannot look up the user who called sudo")?;
        let groups = match &account {
            Some(account) => unistd::getgrouplist(&CString::new(&*account.name)?, gid.into())
                .context("cannot look up the groups of the user who called sudo")?,
            None => vec![gid.into()],
        };
        let groups = groups.into_iter().map(Gid::as_raw).collect();
        Ok(Some(Self { rights: Rights { uid, gid, groups }, account }))
    }

    /// Whether this user is root, or has called sudo and so is as good as root.
    pub(super) fn is_trusted(uid: u32) -> bool {
        uid == 0 || id("SUDO_UID").is_ok_and(|caller| caller == Some(uid))
    }

    /// Whether it is root's group or the caller's own, which has their number.
    pub(super) fn is_trusted_group(gid: u32) -> bool {
        gid == 0 || Self::is_trusted(gid) && id("SUDO_GID").is_ok_and(|own| own == Some(gid))
    }
}

fn id(name: &str) -> Result<Option<u32>> {
    let number = env::var_os(name).map(|text| text.to_string_lossy().parse()).transpose();
    number.with_context(|| format!("{name} is not a number"))
}

/// Does `work` with the caller's rights, or else with our own if we are not root. `None` if it
/// takes root's, which may be used only at a [`Destination`].
pub fn without_root<T>(
    caller: Option<&Caller>,
    work: impl FnOnce() -> io::Result<T>,
) -> Option<io::Result<(T, Acting)>> {
    let own = Rights::own();
    let rights = caller.map_or(&own, |caller| &caller.rights);
    let done = (rights.uid != 0).then(|| rights.act().and_then(|acting| Ok((work()?, acting))))?;
    let is_denied = done.as_ref().is_err_and(|e| e.kind() == io::ErrorKind::PermissionDenied);
    (caller.is_none() || !is_denied).then_some(done)
}

/// Makes a new file that SQLite will open by name, like the journal beside it. This thread has the
/// rights for that while it keeps the result.
pub fn create_for(caller: Option<&Caller>, path: &Path, replace: bool) -> io::Result<Acting> {
    let create = || {
        match replace.then(|| std::fs::remove_file(path)) {
            Some(Err(error)) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
        File::create_new(path)
    };
    if let Some(created) = without_root(caller, create) {
        return created.map(|(_, acting)| acting);
    }
    let destination = Destination::of_name(path)?;
    if replace && destination.act_by_name().is_ok() {
        destination.clear();
    }
    let acting = destination.act_by_name()?;
    let file = create().map_err(|error| destination.explain(error))?;
    caller
        .filter(|_| !destination.is_exposed())
        .map(|caller| caller.rights.adopt(&file))
        .transpose()?;
    Ok(acting)
}

/// Opens an output file without emptying it, with the caller's rights if those suffice. A new one
/// belongs to the caller either way.
pub fn open_for(caller: Option<&Caller>, path: &Path) -> Result<File> {
    let open = || File::options().write(true).create(true).truncate(false).open(path);
    let as_root = || Destination::of_file(path)?.open(caller.map(|caller| &caller.rights));
    let opened = without_root(caller, open).map_or_else(as_root, |done| done.map(|(file, _)| file));
    opened.with_context(|| format!("cannot write {}", path.display()))
}

/// As [`File::create`], for a command that needs no root but may have been given it.
pub fn create(path: &Path) -> Result<File> {
    let file = open_for(Caller::find()?.as_ref(), path)?;
    empty(&file).with_context(|| format!("cannot write {}", path.display()))?;
    Ok(file)
}

/// A pipe or a terminal is left as it is.
pub fn empty(file: &File) -> io::Result<()> {
    if file.metadata()?.is_file() { file.set_len(0) } else { Ok(()) }
}
