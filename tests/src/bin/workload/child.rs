//! Forked children. Without an exec, the kernel's count of their faults is exactly perf's.

use std::io;

use anyhow::{Result, ensure};
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
use trident_tests::Truth;

use crate::names;

pub struct Child(Pid);

impl Child {
    /// Call it only while the process has one thread.
    #[expect(unsafe_code, reason = "the standard library cannot fork without an exec")]
    pub fn fork(name: &str, work: impl FnOnce() -> Result<()>) -> Result<Self> {
        // SAFETY: with one thread, no lock can be held by a thread that the child lacks.
        let pid = unsafe { libc::fork() };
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

    pub fn wait(self) -> Result<()> {
        self.exited(WaitIdOptions::empty())
    }

    /// Waits for it, and returns the kernel's account of its whole life.
    pub fn account(self) -> Result<Truth> {
        self.exited(WaitIdOptions::NOWAIT)?;
        let truth = Truth::settled(self.0.as_raw_pid().cast_unsigned())?;
        self.wait()?;
        Ok(truth)
    }

    fn exited(&self, options: WaitIdOptions) -> Result<()> {
        let status = waitid(WaitId::Pid(self.0), WaitIdOptions::EXITED | options)?;
        ensure!(status.and_then(|status| status.exit_status()) == Some(0), "a child failed");
        Ok(())
    }
}
