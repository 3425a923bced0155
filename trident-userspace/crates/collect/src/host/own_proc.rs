//! A `/proc` that numbers processes as we do.
//!
//! After `unshare --pid` alone, `/proc` is still the outer namespace's, and each of our process ids
//! would name another process there.

use std::{
    fs::{self, File},
    io,
    os::fd::AsFd,
};

use anyhow::{Context, Result};
use rustix::{
    mount::{MountFlags, MountPropagationFlags, mount, mount_change},
    process::{chroot, fchdir},
    thread::{LinkNameSpaceType, move_into_link_name_space},
};

/// The mount namespace, root and working folder that we were started in.
pub struct Outer([File; 3]);

/// Mounts one if need be, in a mount namespace of our own. Call before any thread is started.
pub fn mount_own() -> Result<Option<Outer>> {
    // It has an id for each namespace from that of `/proc` inwards.
    let status = fs::read("/proc/self/status").unwrap_or_default();
    let ids = status.split(|byte| *byte == b'\n').find(|line| line.starts_with(b"NSpid:"));
    if ids.is_none_or(|ids| ids.split(|byte| *byte == b'\t').count() <= 2) {
        return Ok(None);
    }
    let replace = || -> io::Result<Outer> {
        let outer = Outer([File::open("/proc/self/ns/mnt")?, File::open("/")?, File::open(".")?]);
        sys::unshare_mounts()?;
        mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
        mount("proc", "/proc", "proc", MountFlags::NOSUID | MountFlags::NODEV, None)?;
        Ok(outer)
    };
    replace().map(Some).context(
        "/proc is that of another pid namespace; mount this one's, as unshare --mount-proc does",
    )
}

impl Outer {
    /// For a child, between its fork and its exec.
    pub fn enter(&self) -> io::Result<()> {
        let [mounts, root, working] = &self.0;
        move_into_link_name_space(mounts.as_fd(), Some(LinkNameSpaceType::Mount))?;
        fchdir(root)?;
        chroot(c".")?;
        Ok(fchdir(working)?)
    }
}
