//! Signals by their numbers, since the crates' types leave out the real-time ones.

use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd},
    ptr,
    sync::atomic::{AtomicU64, Ordering},
};

use libc::c_int;
use nix::{errno::Errno, sys::signal::SigSet};

/// Bit n - 1 is signal n.
static IGNORED_AT_START: AtomicU64 = AtomicU64::new(0);

/// It runs before `main`, as by then Rust's runtime has had `SIGPIPE` ignored.
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_IGNORED: extern "C" fn() = note_ignored;

extern "C" fn note_ignored() {
    for number in 1..=64 {
        let bit = u64::from(swap_action(number, None) == libc::SIG_IGN) << (number - 1);
        IGNORED_AT_START.fetch_or(bit, Ordering::Relaxed);
    }
}

/// Returns a signal's handler, and has it `ignored` or not if that is given. The C library would
/// refuse the two signals that it keeps for itself.
fn swap_action(number: c_int, ignored: Option<bool>) -> libc::sighandler_t {
    // The kernel's `sigaction`: the handler, the flags, the restorer and the mask.
    let new = ignored.map(|is| [if is { libc::SIG_IGN } else { libc::SIG_DFL }, 0, 0, 0]);
    let (new, mut old) = (new.as_ref().map_or(ptr::null(), ptr::from_ref), [0; 4]);
    // SAFETY: both outlive the call, and neither action runs any of our code. It fails only where
    // the action is fixed.
    unsafe { libc::syscall(libc::SYS_rt_sigaction, number, new, &raw mut old, size_of::<u64>()) };
    old[0]
}

/// Whether whoever started us had it ignored, as `nohup` does.
pub fn was_ignored(number: c_int) -> bool {
    IGNORED_AT_START.load(Ordering::Relaxed) >> (number - 1) & 1 == 1
}

/// Has a signal ignored, or else gives it its default action.
pub fn set_ignored(number: c_int, ignored: bool) {
    swap_action(number, Some(ignored));
}

/// For a child that is about to exec.
pub fn restore_ignored() {
    (1..=64).for_each(|number| set_ignored(number, was_ignored(number)));
}

/// As `kill`; with a `value`, as `sigqueue`.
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

/// Has a signal stop or end this process, though it is blocked. Returns once the process is
/// continued, and at once where the kernel discards the signal, as for the first in a container.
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

/// If the group `from` is in a terminal's foreground, puts `to` there. Returns whether it has.
pub fn pass_foreground(terminal: BorrowedFd<'_>, from: libc::pid_t, to: libc::pid_t) -> bool {
    let terminal = terminal.as_raw_fd();
    // SAFETY: the descriptor is open, and neither call touches our memory.
    unsafe { libc::tcgetpgrp(terminal) == from && libc::tcsetpgrp(terminal, to) == 0 }
}
