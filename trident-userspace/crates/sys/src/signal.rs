//! Handles signals by number, because the types of nix and rustix leave out real-time signals.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::{io, ptr};

use libc::c_int;
use nix::errno::Errno;
use nix::sys::signal::SigSet;

/// Bit n - 1 is signal n.
static IGNORED_AT_START: AtomicU64 = AtomicU64::new(0);

/// Runs before `main`, because by then Rust's runtime has set `SIGPIPE` to be ignored.
#[used]
#[unsafe(link_section = ".init_array")]
static RECORD_IGNORED: extern "C" fn() = record_ignored;

extern "C" fn record_ignored() {
    for number in 1..=64 {
        let bit = u64::from(swap_action(number, None) == libc::SIG_IGN) << (number - 1);
        IGNORED_AT_START.fetch_or(bit, Ordering::Relaxed);
    }
}

/// Returns a signal's handler. If `ignored` is given, sets the action to `SIG_IGN` or `SIG_DFL`.
/// This bypasses the C library, which refuses the two signals that it reserves.
fn swap_action(number: c_int, ignored: Option<bool>) -> libc::sighandler_t {
    // The kernel's `sigaction`: the handler, the flags, the restorer and the mask.
    let new = ignored.map(|is| [if is { libc::SIG_IGN } else { libc::SIG_DFL }, 0, 0, 0]);
    let (new, mut old) = (new.as_ref().map_or(ptr::null(), ptr::from_ref), [0; 4]);
    // SAFETY: both arrays outlive the call, and neither action runs any of our code. The call fails
    // only for a signal whose action cannot be changed.
    unsafe { libc::syscall(libc::SYS_rt_sigaction, number, new, &raw mut old, size_of::<u64>()) };
    old[0]
}

/// Whether the signal was ignored when this process started, as under `nohup`.
pub fn was_ignored(number: c_int) -> bool {
    IGNORED_AT_START.load(Ordering::Relaxed) >> (number - 1) & 1 == 1
}

/// Ignores a signal, or gives it its default action.
pub fn set_ignored(number: c_int, ignored: bool) {
    swap_action(number, Some(ignored));
}

/// Restores the signal actions that this process started with, in a child that is about to exec.
pub fn restore_ignored() {
    (1..=64).for_each(|number| set_ignored(number, was_ignored(number)));
}

/// Calls `kill`, or `sigqueue` if there is a `value`.
pub fn send(pid: libc::pid_t, number: c_int, value: Option<usize>) -> io::Result<()> {
    let value = value.map(|value| libc::sigval { sival_ptr: ptr::without_provenance_mut(value) });
    // SAFETY: neither call reads our memory; the value is only a number to the kernel.
    Errno::result(unsafe {
        match value {
            Some(value) => libc::sigqueue(pid, number, value),
            None => libc::kill(pid, number),
        }
    })?;
    Ok(())
}

/// Lets a signal stop or end this process, even though it is blocked. Returns when the process is
/// continued, or at once if the kernel discards the signal, as it does for a container's init.
pub fn take_default_action(number: c_int) {
    set_ignored(number, false);
    let mut only = *SigSet::empty().as_ref();
    let mut before = only;
    // SAFETY: both sets are initialised, and outlive the calls.
    unsafe {
        libc::sigaddset(&raw mut only, number);
        libc::raise(number);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &raw const only, &raw mut before);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const before, ptr::null_mut());
    }
}

/// If process group `from` is in the terminal's foreground, puts `to` there and returns true.
pub fn pass_foreground(terminal: BorrowedFd<'_>, from: libc::pid_t, to: libc::pid_t) -> bool {
    let terminal = terminal.as_raw_fd();
    // SAFETY: the descriptor is open, and neither call touches our memory.
    unsafe { libc::tcgetpgrp(terminal) == from && libc::tcsetpgrp(terminal, to) == 0 }
}
