//! Signals as they are read from a descriptor, which unlike a handler tells who sent each.

use std::io;

use nix::sys::signal::SigSet;
use nix::sys::signalfd::{SfdFlags, SignalFd};

/// One signal. If one `kill` reaches many processes, they all receive equal values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Received {
    pub number: i32,
    /// Zero for the kernel, and for a process outside our namespace.
    pub sender: u32,
    /// As `si_code`.
    pub code: i32,
    /// What `sigqueue` sent along.
    pub value: Option<usize>,
}

impl Received {
    /// True of the `SIGPIPE` or `SIGXFSZ` that follows a failed write of ours.
    pub fn is_from_ourselves(self) -> bool {
        self.sender == std::process::id()
    }

    pub fn stops(self) -> bool {
        matches!(self.number, libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU)
    }

    /// Whether its default action ends a process.
    pub fn ends(self) -> bool {
        let is_harmless =
            matches!(self.number, libc::SIGCHLD | libc::SIGCONT | libc::SIGURG | libc::SIGWINCH);
        !is_harmless && !self.stops()
    }

    /// Whether the kernel would have merged the two, had they been pending together.
    pub fn merges_with(self, other: Self) -> bool {
        self.number == other.number && self.number < libc::SIGRTMIN()
    }
}

/// The `signals` must be blocked in every thread.
pub fn open(signals: &SigSet) -> io::Result<SignalFd> {
    Ok(SignalFd::with_flags(signals, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?)
}

/// The next one that is pending.
pub fn read(queue: &SignalFd) -> io::Result<Option<Received>> {
    Ok(queue.read_signal()?.map(|info| Received {
        number: info.ssi_signo.cast_signed(),
        sender: info.ssi_pid,
        code: info.ssi_code,
        value: usize::try_from(info.ssi_ptr).ok().filter(|_| info.ssi_code == libc::SI_QUEUE),
    }))
}

/// All that are pending.
pub fn drain(queue: &SignalFd) -> io::Result<Vec<Received>> {
    std::iter::from_fn(|| read(queue).transpose()).collect()
}
