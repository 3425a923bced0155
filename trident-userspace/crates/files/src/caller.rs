//! The user who called sudo, on whose behalf files are opened.

use std::ffi::CString;
use std::{env, io};

use anyhow::{Context, Result};
use nix::unistd::{Gid, Uid, User};

use crate::os;
use crate::rights::{Acting, Rights};

#[derive(Clone, Debug)]
pub struct Caller {
    pub rights: Rights,
    /// `None` if the user database has no entry for the caller.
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
            Some(account) => os::groups_of(&CString::new(&*account.name)?, gid)
                .context("cannot look up the groups of the user who called sudo")?,
            None => vec![gid],
        };
        Ok(Some(Self { rights: Rights { uid, gid, groups }, account }))
    }

    /// Whether this user is root, or has called sudo and so is as good as root.
    pub(super) fn is_trusted(uid: u32) -> bool {
        uid == 0 || id("SUDO_UID").is_ok_and(|caller| caller == Some(uid))
    }

    /// Whether `gid` is root's group, or the user private group of the caller or of this process.
    pub(super) fn is_trusted_group(gid: u32) -> bool {
        let is_ours = gid == Uid::effective().as_raw() && gid == Gid::effective().as_raw();
        gid == 0
            || is_ours
            || Self::is_trusted(gid) && id("SUDO_GID").is_ok_and(|caller| caller == Some(gid))
    }
}

fn id(name: &str) -> Result<Option<u32>> {
    let number = env::var_os(name).map(|text| text.to_string_lossy().parse()).transpose();
    number.with_context(|| format!("{name} is not a number"))
}

/// Runs `work` with the caller's rights, or with our own if we are not root. Returns `None` if the
/// work needs root's rights, which may be used only through a
/// [`Destination`](super::destination::Destination).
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
