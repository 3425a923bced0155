//! On whose behalf we run, and the files that we write for them.

use std::{
    env,
    ffi::CString,
    fs::File,
    io,
    os::unix::fs::{OpenOptionsExt, fchown},
    path::Path,
};

use anyhow::{Context, Result};
use nix::unistd::{self, Gid, Uid, User};

/// The user who called sudo, or another on whose behalf we act.
#[derive(Clone, Debug)]
pub struct Caller {
    pub uid: Uid,
    pub gid: Gid,
    pub groups: Vec<Gid>,
    /// Missing if the user database does not know them.
    pub account: Option<User>,
}

impl Caller {
    /// `None` unless we are root through sudo.
    pub fn find() -> Result<Option<Self>> {
        let id = |name: &str| -> Result<Option<u32>> {
            let Some(text) = env::var_os(name) else { return Ok(None) };
            Ok(Some(
                text.to_string_lossy()
                    .parse()
                    .with_context(|| format!("{name} is not a number"))?,
            ))
        };
        let Some(uid) = id("SUDO_UID")?
            .map(Uid::from_raw)
            .filter(|uid| !uid.is_root() && Uid::effective().is_root())
        else {
            return Ok(None);
        };
        let gid = Gid::from_raw(id("SUDO_GID")?.context("SUDO_UID is set, but SUDO_GID is not")?);
        let account = User::from_uid(uid).context("cannot look up the user who called sudo")?;
        let groups = match &account {
            Some(account) => unistd::getgrouplist(&CString::new(account.name.as_str())?, gid)
                .context("cannot look up the groups of the user who called sudo")?,
            None => vec![gid],
        };
        Ok(Some(Self { uid, gid, groups, account }))
    }

    /// A job's owner, with only their first group.
    pub fn with_ids(uid: u32, gid: u32) -> Self {
        let gid = Gid::from_raw(gid);
        Self { uid: Uid::from_raw(uid), gid, groups: vec![gid], account: None }
    }

    /// Makes a file theirs.
    pub fn adopt(&self, file: &File) -> io::Result<()> {
        fchown(file, Some(self.uid.as_raw()), Some(self.gid.as_raw()))
    }

    /// Has this thread reach files with the caller's rights until the guard is dropped. Root has
    /// none in a home folder on NFS, and too many to follow a stranger's symbolic link.
    pub fn act(&self) -> io::Result<Acting> {
        let before =
            Acting { uid: Uid::effective(), gid: Gid::effective(), groups: unistd::getgroups()? };
        take_rights(self.uid, self.gid, &self.groups)?;
        Ok(before)
    }
}

/// The rights to go back to.
pub struct Acting {
    uid: Uid,
    gid: Gid,
    groups: Vec<Gid>,
}

impl Drop for Acting {
    fn drop(&mut self) {
        take_rights(self.uid, self.gid, &self.groups)
            .unwrap_or_else(|error| log::warn!("cannot take root's groups back: {error}"));
    }
}

/// For this thread alone, which the C library's `setgroups` is not.
fn take_rights(uid: Uid, gid: Gid, groups: &[Gid]) -> io::Result<()> {
    let groups: Vec<_> =
        groups.iter().map(|group| rustix::thread::Gid::from_raw(group.as_raw())).collect();
    rustix::thread::set_thread_groups(&groups)?;
    unistd::setfsgid(gid);
    unistd::setfsuid(uid);
    Ok(())
}

/// Makes a new file that belongs to the caller. `prepare` clears its place. If the caller's rights
/// sufficed, this thread keeps them while it keeps the result.
pub fn create_for(
    caller: Option<&Caller>,
    path: &Path,
    prepare: impl Fn() -> io::Result<()>,
) -> io::Result<Option<Acting>> {
    let create = || prepare().and_then(|()| File::create_new(path));
    let Some(caller) = caller else { return create().map(|_| None) };
    match caller.act().and_then(|acting| create().map(|_| acting)) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            caller.adopt(&create()?).map(|()| None)
        }
        created => created.map(Some),
    }
}

/// Opens an output file without emptying it, with the caller's rights if those suffice. A new one
/// belongs to the caller either way.
pub fn open_for(caller: Option<&Caller>, path: &Path) -> Result<File> {
    let mut options = File::options();
    options.write(true).create(true).truncate(false);
    let mut open = || -> io::Result<File> {
        let Some(caller) = caller else { return options.open(path) };
        match caller.act().and_then(|_acting| options.open(path)) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
            opened => return opened,
        }
        match File::create_new(path) {
            Ok(file) => caller.adopt(&file).map(|()| file),
            Err(_) => options.custom_flags(libc::O_NOFOLLOW).open(path),
        }
    };
    open().with_context(|| format!("cannot write {}", path.display()))
}
