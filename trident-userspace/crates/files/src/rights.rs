//! Lets one thread access files as another user. Root has no rights in a home folder on NFS, and
//! too many to open a path that an untrusted user chose.

use std::fs::File;
use std::io;
use std::marker::PhantomData;
use std::os::unix::fs::fchown;

use nix::unistd::{Gid, Uid};

use crate::os;

/// The user and the group that own nothing.
pub const NOBODY: u32 = 65534;
/// A user id that no process runs as, unlike `nobody`. It was -1 when ids had 16 bits.
pub const NO_USER: u32 = 65535;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Rights {
    pub uid: u32,
    pub gid: u32,
    /// The supplementary groups.
    pub groups: Vec<u32>,
}

impl Rights {
    /// Rights with no supplementary groups.
    pub fn of(uid: u32, gid: u32) -> Self {
        Self { uid, gid, groups: Vec::new() }
    }

    pub fn own() -> Self {
        Self::of(Uid::effective().as_raw(), Gid::effective().as_raw())
    }

    /// The rights with which this thread accesses files now.
    pub fn present() -> io::Result<Self> {
        let [uid, gid] = os::file_ids();
        let groups = rustix::process::getgroups()?.iter().map(|group| group.as_raw()).collect();
        Ok(Self { uid, gid, groups })
    }

    /// Makes this user and group the owners of `file`.
    pub fn adopt(&self, file: &File) -> io::Result<()> {
        fchown(file, Some(self.uid), Some(self.gid))
    }

    /// Makes this thread access files with these rights until the guard is dropped.
    pub fn act(&self) -> io::Result<Acting> {
        if os::file_ids()[0] == self.uid {
            return Ok(Acting(None, PhantomData));
        }
        let acting = Acting(Some(Self::present()?), PhantomData);
        self.take().map(|()| acting)
    }

    fn take(&self) -> io::Result<()> {
        os::set_file_ids(self.uid, self.gid, &self.groups)
    }
}

/// Restores the thread's earlier rights when dropped. It cannot be sent to another thread.
#[must_use]
pub struct Acting(Option<Rights>, PhantomData<*const ()>);

impl Drop for Acting {
    fn drop(&mut self) {
        // Restoring fails only if the rights could not be changed in the first place.
        self.0.as_ref().map(Rights::take);
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn rights_that_the_kernel_does_not_grant_are_an_error_and_change_nothing() {
        let before = (os::file_ids(), rustix::process::getgroups().unwrap());
        for rights in [Rights::of(u32::MAX, NOBODY), Rights::of(NOBODY - 1, u32::MAX)] {
            assert_eq!(rights.act().err().unwrap().kind(), io::ErrorKind::PermissionDenied);
            assert_eq!((os::file_ids(), rustix::process::getgroups().unwrap()), before);
        }
    }
}
