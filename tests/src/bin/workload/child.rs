//! Forked children. Without an exec, the kernel's count of their faults is exactly perf's.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use anyhow::{Result, ensure};
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
use trident_tests::Truth;

use crate::names;

pub struct Child(Pid);

impl Child {
    /// Call this only while the process has one thread.
    #[expect(unsafe_code, reason = "the standard library cannot fork without an exec")]
    pub fn fork(name: &str, work: impl FnOnce() -> Result<()>) -> Result<Self> {
        // SAFETY: with one thread, no lock can be held by a thread that the child lacks.
        Self::after(unsafe { libc::fork() }, name, work)
    }

    /// Like `fork`, but the child is born in a v2 cgroup, so the kernel raises no attach event.
    #[expect(unsafe_code, reason = "no library offers clone3")]
    pub fn fork_into(cgroup: &File, work: impl FnOnce() -> Result<()>) -> Result<Self> {
        const CLONE_INTO_CGROUP: u64 = 1 << 33;
        // `struct clone_args`: the flags first, then the exit signal fifth and the cgroup last.
        let mut arguments = [0; 11];
        (arguments[0], arguments[4]) = (CLONE_INTO_CGROUP, libc::SIGCHLD.try_into()?);
        arguments[10] = cgroup.as_raw_fd().try_into()?;
        // SAFETY: as for `fork`, and the arguments have the size given.
        let pid = unsafe {
            libc::syscall(libc::SYS_clone3, &raw const arguments, size_of_val(&arguments))
        };
        Self::after(pid.try_into()?, "job", work)
    }

    /// Continues after a fork that returned `pid`. The child does `work` and exits.
    #[expect(unsafe_code, reason = "the standard library has no _exit")]
    fn after(pid: i32, name: &str, work: impl FnOnce() -> Result<()>) -> Result<Self> {
        ensure!(pid >= 0, "cannot fork: {}", io::Error::last_os_error());
        if let Some(pid) = Pid::from_raw(pid) {
            return Ok(Self(pid));
        }
        let result = names::set(name).and_then(|()| work());
        if let Err(error) = &result {
            eprintln!("{name}: {error:#}");
        }
        // SAFETY: always sound; it keeps the parent's exit handlers from running twice.
        unsafe { libc::_exit(result.is_err().into()) }
    }

    pub fn pid(&self) -> u32 {
        self.0.as_raw_pid().cast_unsigned()
    }

    pub fn wait(self) -> Result<()> {
        self.exited(WaitIdOptions::empty())
    }

    /// Waits for the child, and returns the kernel's figures for its whole life.
    pub fn account(self) -> Result<Truth> {
        self.exited(WaitIdOptions::NOWAIT)?;
        let truth = Truth::settled(self.pid())?;
        self.wait()?;
        Ok(truth)
    }

    fn exited(&self, options: WaitIdOptions) -> Result<()> {
        let status = waitid(WaitId::Pid(self.0), WaitIdOptions::EXITED | options)?;
        ensure!(status.and_then(|status| status.exit_status()) == Some(0), "a child failed");
        Ok(())
    }
}
