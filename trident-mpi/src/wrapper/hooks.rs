//! Intercepts the functions of the C library that an ordinary function cannot wrap, because they
//! have variable arguments, never return, or look at their caller's address.

use core::ffi::CStr;

use super::arch::{Destination, Frame, stub};
use super::system::{self, nr};
use super::{NEW_THREAD, children, libc, pthreads, startup, timing, visibility};

const EXECL: usize = NEW_THREAD + 1;
const EXECLP: usize = NEW_THREAD + 2;
const EXECLE: usize = NEW_THREAD + 3;
/// From here on, the numbers are in the order of [`libc::HOOKED`].
const DLOPEN: usize = NEW_THREAD + 4;
const PRCTL: usize = NEW_THREAD + 5;
const SYSCALL: usize = NEW_THREAD + 6;
const JUMPS: usize = NEW_THREAD + 7;

macro_rules! hooks {
    ($($name:ident = $number:expr),*) => {$(stub!(#[unsafe(no_mangle)] $name, "call", $number);)*};
}
hooks!(execl = EXECL, execlp = EXECLP, execle = EXECLE);
hooks!(dlopen = DLOPEN, prctl = PRCTL, syscall = SYSCALL);
hooks!(longjmp = JUMPS, _longjmp = JUMPS + 1, siglongjmp = JUMPS + 2, __longjmp_chk = JUMPS + 3);
hooks!(setcontext = JUMPS + 4, swapcontext = JUMPS + 5);

#[inline(never)]
pub fn before(frame: &mut Frame) -> Destination {
    match frame.export {
        NEW_THREAD => return pthreads::begin(frame),
        export @ EXECL..=EXECLE => {
            let result = children::exec_list(frame, export == EXECLP, export == EXECLE);
            return Destination::answer(frame, result.into());
        }
        DLOPEN => {
            if let path @ 1.. = frame.argument(1) {
                // SAFETY: the program has passed it as a string.
                visibility::before_dlopen(unsafe { CStr::from_ptr(path as _) });
            }
        }
        PRCTL | SYSCALL => {
            let (number, first) = match frame.export {
                PRCTL => (nr::PRCTL, 1),
                _ => (frame.argument(1) as u32 as usize, 2),
            };
            let argument = |index: usize| frame.argument(first + index) as usize;
            // Another library's `ifunc` resolver can call these before the wrapper is relocated.
            if !libc::is_relocated() {
                // SAFETY: the program has asked for this system call.
                let result =
                    unsafe { system::syscall::<6>(number, core::array::from_fn(argument)) };
                return Destination::answer(frame, result.map_or(-1, |value| value as i64));
            }
            if sets_filter(number, [0, 1, 2].map(argument)) {
                startup::before_filter(frame.return_address);
            }
        }
        _ => timing::abandon(),
    }
    Destination::jump(libc::HOOKED[frame.export - DLOPEN].get())
}

/// libseccomp passes a null filter to ask what the kernel supports.
fn sets_filter(number: usize, [what, _, filter]: [usize; 3]) -> bool {
    const SET_SECCOMP: u32 = 22;
    const SET_MODE_FILTER: u32 = 1;
    match number {
        nr::PRCTL => what as u32 == SET_SECCOMP,
        nr::SECCOMP => what as u32 == SET_MODE_FILTER && filter != 0,
        _ => false,
    }
}
