//! A running process and its descendants.

use std::collections::HashMap;
use std::fs;
use std::os::fd::OwnedFd;

use anyhow::{Context, Result, bail};
use procfs::process::{Process, all_processes};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::host::pid_namespace::status_numbers;

pub struct Tree {
    root: u32,
    /// Unlike the pid, this cannot come to name another process.
    pub(super) pidfd: OwnedFd,
}

impl Tree {
    pub fn find(root: u32) -> Result<Self> {
        let pid = i32::try_from(root).ok().and_then(Pid::from_raw);
        let Some((pid, status)) =
            pid.and_then(|pid| Some((pid, Process::new(pid.as_raw_pid()).ok()?.status().ok()?)))
        else {
            bail!("process {root} not found; it may have ended, or run in another pid namespace");
        };
        if status.tgid != status.pid {
            bail!("{root} is a thread of process {0}; use --pid {0} --per thread", status.tgid);
        }
        let pidfd = pidfd_open(pid, PidfdFlags::empty())
            .with_context(|| format!("cannot watch process {root}"))?;
        Ok(Self { root, pidfd })
    }

    pub fn root(&self) -> u32 {
        self.root
    }

    /// Calls `mark` for the process and its descendants, until `mark` finds none that is new. The
    /// kernel programs mark the children of a marked parent, and a repeated pass finds those born
    /// just before their parent was marked.
    pub fn mark_members(&self, mut mark: impl FnMut(u32) -> bool) -> Result<()> {
        mark(self.root);
        while descendants(self.root)?.into_iter().filter(|pid| mark(*pid)).count() > 0 {}
        Ok(())
    }

    pub fn has_ended(&self) -> Result<bool> {
        Ok(poll(&mut [PollFd::new(&self.pidfd, PollFlags::IN)], Some(&Timespec::default()))? > 0)
    }
}

/// The children of each process.
pub struct Children(HashMap<u32, Vec<u32>>);

impl Children {
    /// Takes pairs of a process and its parent.
    pub fn new(processes: impl Iterator<Item = (u32, u32)>) -> Self {
        let mut children: HashMap<u32, Vec<u32>> = HashMap::new();
        processes.for_each(|(pid, parent)| children.entry(parent).or_default().push(pid));
        Self(children)
    }

    pub fn take(&mut self, parent: u32) -> Vec<u32> {
        self.0.remove(&parent).unwrap_or_default()
    }

    /// The processes in `pending` and all their descendants, parents first.
    pub fn walk(mut self, mut pending: Vec<u32>) -> Vec<u32> {
        let mut all = Vec::new();
        while let Some(pid) = pending.pop() {
            all.push(pid);
            pending.extend(self.take(pid));
        }
        all
    }
}

/// A process and its descendants. Processes that end meanwhile may be left out.
pub fn descendants(root: u32) -> Result<Vec<u32>> {
    // Read `status`, since a reader of `stat` can be made to wait for an exec.
    let with_parent = |process: Process| {
        let status = fs::read(format!("/proc/{}/status", process.pid)).ok()?;
        Some((process.pid.cast_unsigned(), status_numbers(&status, "PPid:").pop()?))
    };
    let all = all_processes().context("cannot list /proc")?.flatten();
    Ok(Children::new(all.filter_map(with_parent)).walk(vec![root]))
}
