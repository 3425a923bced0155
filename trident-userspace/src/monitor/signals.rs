//! Signals: they stop a run, or belong to its COMMAND.

use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result};
use nix::sys::{
    signal::{SigSet, SigmaskHow, Signal},
    signalfd::{SfdFlags, SignalFd},
};
use tokio::io::unix::AsyncFd;

use crate::{jobs::Command, sys};

pub enum Event {
    Stop,
    Reload,
    CommandEnded,
}

/// Read from a descriptor, which unlike a handler tells who sent each.
pub struct Signals {
    queue: SignalFd,
    waiting: AsyncFd<OwnedFd>,
    pub inherited_mask: SigSet,
    reloads: bool,
}

impl Signals {
    /// Call before any thread is started.
    pub fn catch(has_command: bool, has_configuration: bool) -> Result<Self> {
        let mut caught = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM]);
        let reloads = has_configuration && !has_command;
        // A blocked signal is queued even where `nohup` has it ignored.
        let ignored = procfs::process::Process::myself()?.status()?.sigign;
        if reloads || ignored & 1 << (Signal::SIGHUP as i32 - 1) == 0 {
            caught.add(Signal::SIGHUP);
        }
        if has_command {
            sys::expect_children()?;
            caught.extend([Signal::SIGCHLD, Signal::SIGQUIT, Signal::SIGUSR1, Signal::SIGUSR2]);
        }
        let inherited_mask = caught.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let queue = SignalFd::with_flags(&caught, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        Ok(Self {
            waiting: sys::awaitable(queue.as_fd()).context("cannot wait for signals")?,
            queue,
            inherited_mask,
            reloads,
        })
    }

    /// Waits for a reason to reload, or to end the run. With a command, only its own end is one.
    pub async fn next(&self, mut command: Option<&mut Command>) -> Result<Event> {
        loop {
            let mut ready = self.waiting.readable().await?;
            let Some(info) = self.queue.read_signal()? else {
                ready.clear_ready();
                continue;
            };
            if self.reloads && info.ssi_signo == Signal::SIGHUP as u32 {
                return Ok(Event::Reload);
            }
            let Some(command) = &mut command else { return Ok(Event::Stop) };
            if command.status()?.is_some() {
                return Ok(Event::CommandEnded);
            }
            let signal = Signal::try_from(info.ssi_signo.cast_signed())?;
            // The terminal has sent its keys' signals to the command already, and a command that
            // signals its own process group has too.
            let from_keys = info.ssi_code == libc::SI_KERNEL && signal != Signal::SIGHUP;
            if signal != Signal::SIGCHLD && !from_keys && info.ssi_pid != command.pid() {
                command.send(signal)?;
            }
        }
    }
}
