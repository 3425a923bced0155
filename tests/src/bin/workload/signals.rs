//! A process that prints the signals that it receives.

use std::{mem, process, ptr};

/// Prints its pid and its parent's, and then each signal's number, with its value if it has one.
/// After SIGTERM it prints those that are still pending, and exits with status 7.
#[expect(unsafe_code, reason = "no library has the real-time signals")]
pub fn list() -> ! {
    // SAFETY: zeroes are valid for both structs, which outlive the calls that fill them in.
    unsafe {
        let (mut all, mut info) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&raw mut all);
        libc::sigprocmask(libc::SIG_BLOCK, &raw const all, ptr::null_mut());
        println!("ready {} {}", process::id(), libc::getppid());
        let mut timeout = libc::timespec { tv_sec: 120, tv_nsec: 0 };
        loop {
            let number = libc::sigtimedwait(&raw const all, &raw mut info, &raw const timeout);
            match number {
                ..0 if *libc::__errno_location() == libc::EINTR => {}
                ..0 => process::exit(7),
                libc::SIGTERM => timeout.tv_sec = 0,
                _ if info.si_code == libc::SI_QUEUE => {
                    println!("{number}={}", info.si_value().sival_ptr.addr());
                }
                _ => println!("{number}"),
            }
        }
    }
}
