//! What a command read from disks and wrote to them, by the account of the cgroup that it is in.
//!
//! That has the processes that nobody reaped, but serves only while nothing else is there. It counts
//! bytes once they reach a disk, with the file system's own, and so is no more than an estimate.

use std::{
    fs,
    path::{Path, PathBuf},
};

use nix::sys::resource::{UsageWho, getrusage};
use procfs::{FromRead, process::Stat};

use crate::{
    host::cgroup::{self, Hierarchy},
    sources::{
        node::disks,
        usage::{Folders, Requests},
    },
};

/// `PROC_PID_INIT_INO`.
const FIRST_PID_NAMESPACE: &str = "pid:[4026531836]";

pub struct OwnCgroup {
    folder: PathBuf,
    bytes: Requests,
    disks: Vec<String>,
    /// Our children from before the command, but for those that run this program.
    strangers: Vec<i32>,
    /// Read and written: by the cgroup since the start, and by this process before it.
    total: [u64; 2],
    own_before: [u64; 2],
}

impl OwnCgroup {
    /// `None` unless it counts bytes, and has only us. `earlier` are our children.
    pub fn open(sysfs: &Path, earlier: &[i32]) -> Option<Self> {
        let folders = Folders::of_process(&Hierarchy::mounted().ok()?, std::process::id());
        // V1 does not list the processes of other namespaces.
        let sees_all = fs::read_link("/proc/self/ns/pid").ok()? == Path::new(FIRST_PID_NAMESPACE);
        let v1 = || folders.with(Requests::V1_BYTES).filter(|_| sees_all);
        let program = |pid: &str| fs::read_link(format!("/proc/{pid}/exe")).ok();
        let is_other = |pid: &i32| program(&pid.to_string()) != program("self");
        let mut own = Self {
            folder: folders.with("io.stat").or_else(v1)?.to_owned(),
            bytes: Requests::of_bytes(&folders)?,
            disks: disks::device_numbers(sysfs),
            strangers: earlier.iter().copied().filter(is_other).collect(),
            total: [0; 2],
            own_before: own_bytes()?,
        };
        own.read().map(|_| own)
    }

    /// The bytes read and written so far. After a `None` it is of no more use.
    pub fn read(&mut self) -> Option<[u64; 2]> {
        let (more, own) = (self.bytes.read(&self.disks)?, own_bytes()?);
        self.total = [0, 1].map(|at| self.total[at] + more[at]);
        let is_alone = cgroup::processes(&self.folder).all(|pid| self.is_ours(pid.cast_signed()));
        is_alone.then(|| {
            [0, 1].map(|at| (self.total[at] + self.own_before[at]).saturating_sub(own[at]))
        })
    }

    /// One that has just gone is taken for ours.
    fn is_ours(&self, mut pid: i32) -> bool {
        while pid.cast_unsigned() != std::process::id() {
            if pid == 0 || self.strangers.contains(&pid) {
                return false;
            }
            let Ok(stat) = Stat::from_file(format!("/proc/{pid}/stat")) else {
                // It may only be hidden from us.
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
