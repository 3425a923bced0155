//! A running process and its descendants.

use std::{
    collections::HashMap,
    fs,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

use anyhow::{Context, Result, bail};
use procfs::process::{Process, all_processes};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    process::{Pid, PidfdFlags, pidfd_open},
};

pub struct Tree {
    root: u32,
    /// Stays the same process's when its id is reused.
    pidfd: OwnedFd,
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

    /// Calls `mark` for the process and its present descendants, which says whether that one is
    /// new. The kernel marks the children born after their parent was, and a further pass finds
    /// those born just before.
    pub fn mark_members(&self, mut mark: impl FnMut(u32) -> bool) -> Result<()> {
        mark(self.root);
        while descendants(self.root)?.into_iter().filter(|pid| mark(*pid)).count() > 0 {}
        Ok(())
    }

    pub fn has_ended(&self) -> Result<bool> {
        Ok(poll(&mut [PollFd::new(&self.pidfd, PollFlags::IN)], Some(&Timespec::default()))? > 0)
    }
}

/// A process, and its descendants.
pub fn descendants(root: u32) -> Result<Vec<u32>> {
    // Not from `stat`, whose reader can be made to wait for an exec.
    let parent = |process: &Process| {
        let status = fs::read(format!("/proc/{}/status", process.pid)).ok()?;
        let status = String::from_utf8_lossy(&status);
        status.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok())
    };
    let mut children: HashMap<u32, Vec<u32>> = HashMap::new();
    // A process that ends meanwhile no longer matters.
    for process in all_processes().context("cannot list /proc")?.flatten() {
        if let Some(parent) = parent(&process) {
            children.entry(parent).or_default().push(process.pid.cast_unsigned());
        }
    }
    let (mut pending, mut all) = (vec![root], Vec::new());
    while let Some(pid) = pending.pop() {
        all.push(pid);
        pending.extend(children.remove(&pid).unwrap_or_default());
    }
    Ok(all)
}

impl AsFd for Tree {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pidfd.as_fd()
    }
}
