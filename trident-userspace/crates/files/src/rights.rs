//! Reaches files as another user, on one thread. Root has no rights in a home folder on NFS, and
//! too many to open a path that a stranger chose.

use std::{fs::File, io, marker::PhantomData, os::unix::fs::fchown};

use nix::unistd::{Gid, Uid};

use crate::os;

/// The user and the group that own nothing.
pub const NOBODY: u32 = 65534;
/// The user that no process runs as, which `nobody` is not: it was -1 when ids had 16 bits.
pub const NO_USER: u32 = 65535;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Rights {
    pub uid: u32,
    pub gid: u32,
    /// The further groups.
    pub groups: Vec<u32>,
}

impl Rights {
    /// With no further group.
    pub fn of(uid: u32, gid: u32) -> Self {
        Self { uid, gid, groups: Vec::new() }
    }

    pub fn own() -> Self {
        Self::of(Uid::effective().as_raw(), Gid::effective().as_raw())
    }

    /// Those with which this thread reaches files now.
    pub fn present() -> io::Result<Self> {
        let [uid, gid] = os::file_ids();
        let groups = rustix::process::getgroups()?.iter().map(|group| group.as_raw()).collect();
        Ok(Self { uid, gid, groups })
    }

    /// Makes a file theirs.
    pub fn adopt(&self, file: &File) -> io::Result<()> {
        fchown(file, Some(self.uid), Some(self.gid))
    }

    /// Has this thread reach files with these rights until the guard is dropped, or fails.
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

/// The rights to go back to. It cannot leave its thread.
#[must_use]
pub struct Acting(Option<Rights>, PhantomData<*const ()>);

impl Drop for Acting {
    fn drop(&mut self) {
        // It fails only where nothing could be changed in the first place.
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
