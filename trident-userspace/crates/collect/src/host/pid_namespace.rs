//! Pid namespaces, and a `/proc` that numbers processes as this process does.
//!
//! After `unshare --pid` alone, `/proc` is still the outer namespace's, and each of our process ids
//! would name another process there.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result};
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};
use rustix::process::{chroot, fchdir};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

/// The kernel's `PROC_PID_INIT_INO`.
const INITIAL_INODE: u64 = 0xEFFF_FFFC;

/// Whether this process is in the host's pid namespace; `None` if `/proc` does not tell.
pub fn is_initial() -> Option<bool> {
    Some(fs::metadata("/proc/self/ns/pid").ok()?.ino() == INITIAL_INODE)
}

/// The numbers on the line `key` of a task's `status` file. `NSpid:` and `NStgid:` have an id for
/// each pid namespace, from that of `/proc` inwards.
pub fn status_numbers(status: &[u8], key: &str) -> Vec<u32> {
    // The procfs crate's parser fails on a task name that is not UTF-8.
    let status = String::from_utf8_lossy(status);
    let line = status.lines().find_map(|line| line.strip_prefix(key)).unwrap_or_default();
    line.split_whitespace().flat_map(str::parse).collect()
}

/// The mount namespace, root and working folder that this process was started in.
pub struct OuterMounts([File; 3]);

/// If `/proc` is another pid namespace's, mounts ours in a new mount namespace. Call this before
/// any thread is started.
pub fn mount_proc() -> Result<Option<OuterMounts>> {
    if status_numbers(&fs::read("/proc/self/status").unwrap_or_default(), "NSpid:").len() <= 1 {
        return Ok(None);
    }
    let replace = || -> io::Result<OuterMounts> {
        let outer =
            OuterMounts([File::open("/proc/self/ns/mnt")?, File::open("/")?, File::open(".")?]);
        sys::unshare_mounts()?;
        mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
        mount("proc", "/proc", "proc", MountFlags::NOSUID | MountFlags::NODEV, None)?;
        Ok(outer)
    };
    replace().map(Some).context(
        "/proc is that of another pid namespace; mount this one's, as unshare --mount-proc does",
    )
}

impl OuterMounts {
    /// Returns to the original mounts. A child calls this between its fork and its exec.
    pub fn enter(&self) -> io::Result<()> {
        let [mounts, root, working] = &self.0;
        move_into_link_name_space(mounts.as_fd(), Some(LinkNameSpaceType::Mount))?;
        fchdir(root)?;
        chroot(c".")?;
        Ok(fchdir(working)?)
    }
}
