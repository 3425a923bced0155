//! The bytes that a command read from disks and wrote to them, according to its cgroup.
//!
//! The cgroup also counts processes that nobody reaped, but is of use only while it has no other
//! process. It counts bytes when they reach a disk, metadata included, so this is an estimate.

use std::fs;
use std::path::{Path, PathBuf};

use nix::sys::resource::{UsageWho, getrusage};
use procfs::FromRead;
use procfs::process::Stat;

use crate::host::cgroup::{self, Hierarchy};
use crate::host::pid_namespace;
use crate::sources::node::disks;
use crate::sources::usage::{Folders, Requests};

pub struct OwnCgroup {
    folder: PathBuf,
    bytes: Requests,
    disks: Vec<String>,
    /// Our children from before the command, except those that run this program.
    earlier_children: Vec<i32>,
    /// Bytes read and written: by the cgroup since the start, and by this process before the start.
    total: [u64; 2],
    own_before: [u64; 2],
}

impl OwnCgroup {
    /// `None` unless the cgroup counts bytes and has only our processes. `earlier` are the children
    /// that this process had before the command.
    pub fn open(sysfs: &Path, earlier: &[i32]) -> Option<Self> {
        let folders = Folders::of_process(&Hierarchy::mounted().ok()?, std::process::id());
        // Cgroup v1 does not list the processes of other pid namespaces.
        let sees_all = pid_namespace::is_initial()?;
        let v1 = || folders.with(Requests::V1_BYTES).filter(|_| sees_all);
        let program = |pid: &str| fs::read_link(format!("/proc/{pid}/exe")).ok();
        let is_other = |pid: &i32| program(&pid.to_string()) != program("self");
        let mut cgroup = Self {
            folder: folders.with("io.stat").or_else(v1)?.to_owned(),
            bytes: Requests::of_bytes(&folders)?,
            disks: disks::device_numbers(sysfs),
            earlier_children: earlier.iter().copied().filter(is_other).collect(),
            total: [0; 2],
            own_before: own_bytes()?,
        };
        cgroup.read().map(|_| cgroup)
    }

    /// The bytes read and written so far. Once this is `None`, later results are void.
    pub fn read(&mut self) -> Option<[u64; 2]> {
        let (more, by_us) = (self.bytes.read(&self.disks)?, own_bytes()?);
        self.total = [0, 1].map(|at| self.total[at] + more[at]);
        let is_alone = cgroup::processes(&self.folder).all(|pid| self.is_ours(pid.cast_signed()));
        is_alone.then(|| {
            [0, 1].map(|at| (self.total[at] + self.own_before[at]).saturating_sub(by_us[at]))
        })
    }

    /// Whether `pid` descends from this process. One that has just exited is assumed to.
    fn is_ours(&self, mut pid: i32) -> bool {
        while pid.cast_unsigned() != std::process::id() {
            if pid == 0 || self.earlier_children.contains(&pid) {
                return false;
            }
            let Ok(stat) = Stat::from_file(format!("/proc/{pid}/stat")) else {
                // The process may exist and only be hidden from us (`hidepid`).
                return nix::unistd::getpgid(Some(nix::unistd::Pid::from_raw(pid))).is_err();
            };
            if stat.state == 'X' {
                break;
            }
            pid = stat.ppid;
        }
        true
    }
}

fn own_bytes() -> Option<[u64; 2]> {
    let usage = getrusage(UsageWho::RUSAGE_SELF).ok()?;
    Some([usage.block_reads(), usage.block_writes()].map(|blocks| blocks.cast_unsigned() * 512))
}
