//! Tells what a blocked thread waits for, from the files of procfs that its own user may read.

use std::fs;

use procfs::process::Process;

/// Prefixes of the types of network and FUSE file systems.
const REMOTE_TYPES: [&str; 11] =
    ["nfs", "fuse", "lustre", "gpfs", "beegfs", "ceph", "cifs", "smb", "afs", "9p", "panfs"];
/// Prefixes of the kernel functions in which those file systems wait for a server.
const REMOTE_FUNCTIONS: [&str; 10] = [
    "nfs",
    "rpc_",
    "fuse_",
    "request_wait_answer",
    "ptlrpc",
    "cl_sync_io",
    "cxiWait",
    "ceph_",
    "wait_for_response",
    "p9_",
];
/// Where a FUSE server waits for requests.
const FUSE_SERVER: &str = "fuse_dev_";
/// The functions that wait, interruptibly, for asynchronous I/O.
const ASYNCHRONOUS: [&str; 3] = ["read_events", "do_io_getevents", "io_cqring_wait"];
/// The functions that wait uninterruptibly but for no disk: for a child of vfork, or a thaw.
const NO_DISK: [&str; 5] =
    ["kernel_clone", "_do_fork", "wait_for_vfork_done", "__refrigerator", "do_freezer_trap"];
/// Calls whose first argument is the file that they wait for.
const ON_A_FILE: [libc::c_long; 10] = [
    libc::SYS_read,
    libc::SYS_write,
    libc::SYS_pread64,
    libc::SYS_pwrite64,
    libc::SYS_readv,
    libc::SYS_writev,
    libc::SYS_preadv,
    libc::SYS_pwritev,
    libc::SYS_fsync,
    libc::SYS_fdatasync,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    Disk,
    RemoteFile,
    Other,
}

pub struct Classifier {
    /// The mounts' ids.
    remote_mounts: Vec<u64>,
}

impl Classifier {
    pub fn new() -> Self {
        let mounts = Process::myself().and_then(|me| me.mountinfo()).into_iter().flatten();
        let remote = mounts.filter(|mount| starts_with_any(&mount.fs_type, &REMOTE_TYPES));
        Self { remote_mounts: remote.map(|mount| mount.mnt_id.cast_unsigned().into()).collect() }
    }

    /// `folder` is the thread's folder in procfs, and `state` its letter in `stat`.
    pub fn classify(&self, folder: &str, state: char) -> Wait {
        let function = fs::read_to_string(format!("{folder}/wchan")).unwrap_or_default();
        if function.starts_with(FUSE_SERVER) {
            Wait::Other
        } else if starts_with_any(&function, &REMOTE_FUNCTIONS) {
            Wait::RemoteFile
        } else if starts_with_any(&function, &ASYNCHRONOUS) && has_used_storage(folder) {
            Wait::Disk
        } else if state != 'D' || starts_with_any(&function, &NO_DISK) {
            Wait::Other
        } else if !self.remote_mounts.is_empty()
            && mount_of_call(folder).is_some_and(|mount| self.remote_mounts.contains(&mount))
        {
            Wait::RemoteFile
        } else {
            Wait::Disk
        }
    }
}

fn starts_with_any(name: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| name.starts_with(start))
}

/// Without storage I/O, a thread's asynchronous I/O can only be on sockets and the like.
fn has_used_storage(folder: &str) -> bool {
    let text = fs::read_to_string(format!("{folder}/io")).unwrap_or_default();
    let is_used =
        |key| text.lines().any(|line| line.strip_prefix(key).is_some_and(|rest| rest != "0"));
    is_used("read_bytes: ") || is_used("write_bytes: ")
}

/// The mount of the file on which the thread's system call works.
fn mount_of_call(folder: &str) -> Option<u64> {
    let call = fs::read_to_string(format!("{folder}/syscall")).ok()?;
    let mut words = call.split(' ');
    words.next()?.parse().ok().filter(|number| ON_A_FILE.contains(number))?;
    let descriptor = u32::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok()?;
    let info = fs::read_to_string(format!("{folder}/fdinfo/{descriptor}")).ok()?;
    info.lines().find_map(|line| line.strip_prefix("mnt_id:")?.trim().parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sources::example::write;

    #[test]
    fn only_a_wait_for_a_local_file_is_the_disks() {
        let classify = |state, function: &str, mount: u32| {
            let folder = tempfile::tempdir().unwrap();
            let call = libc::SYS_pread64;
            let files = format!(
                "wchan: {function}\nsyscall: {call} 0xb 0x7f00 0x1000\nio: read_bytes: {}\nfdinfo/11: pos:\t0|mnt_id:\t{mount}",
                u32::from(mount != 0)
            );
            write(folder.path(), &files);
            Classifier { remote_mounts: vec![77] }.classify(folder.path().to_str().unwrap(), state)
        };
        assert_eq!(classify('D', "folio_wait_bit_common", 30), Wait::Disk);
        assert_eq!(classify('D', "folio_wait_bit_common", 77), Wait::RemoteFile);
        assert_eq!(classify('S', "request_wait_answer", 30), Wait::RemoteFile);
        assert_eq!(classify('S', "read_events", 30), Wait::Disk);
        assert_eq!(classify('S', "read_events", 0), Wait::Other, "it has read nothing");
        assert_eq!(classify('S', "fuse_dev_do_read", 30), Wait::Other);
        assert_eq!(classify('S', "pipe_read", 30), Wait::Other);
        assert_eq!(classify('D', "kernel_clone", 30), Wait::Other);
    }
}
