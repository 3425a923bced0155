//! Wraps the C library's functions that start a program, to put the wrapper back into the new
//! program's [`environment`].

use core::ffi::{CStr, c_char};
use core::ptr;

use super::arch::Frame;
use super::environment::{self, for_child};
use super::libc::{self, StringArray};

#[unsafe(no_mangle)]
unsafe extern "C" fn execve(path: *const c_char, argv: StringArray, envp: StringArray) -> i32 {
    // SAFETY: here and below, the program's arguments go to the function that it called.
    unsafe { exec(false, path, argv, envp) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execv(path: *const c_char, argv: StringArray) -> i32 {
    // SAFETY: see above.
    unsafe { exec(false, path, argv, libc::environ) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execvpe(name: *const c_char, argv: StringArray, envp: StringArray) -> i32 {
    // SAFETY: see above.
    unsafe { exec(true, name, argv, envp) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execvp(name: *const c_char, argv: StringArray) -> i32 {
    // SAFETY: see above.
    unsafe { exec(true, name, argv, libc::environ) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fexecve(file: usize, argv: StringArray, envp: StringArray) -> i32 {
    // SAFETY: see above.
    unsafe { for_child(envp, &|environment| libc::FEXECVE.get()(file, argv, environment)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execveat(
    at: usize,
    path: usize,
    argv: StringArray,
    envp: StringArray,
    flags: usize,
) -> i32 {
    // SAFETY: see above.
    unsafe {
        for_child(envp, &|environment| libc::EXECVEAT.get()(at, path, argv, environment, flags))
    }
}

unsafe fn exec(
    searches: bool,
    program: *const c_char,
    argv: StringArray,
    envp: StringArray,
) -> i32 {
    let next = if searches { libc::EXECVPE.get() } else { libc::EXECVE.get() };
    // SAFETY: see above.
    unsafe { for_child(envp, &|environment| next(program, argv, environment)) }
}

/// For `execl`, `execlp` and `execle`, which take the new program's arguments as their own.
pub fn exec_list(frame: &Frame, searches: bool, has_environment: bool) -> i32 {
    let argument = |place| frame.argument(place) as *const c_char;
    let count = (2..usize::MAX).take_while(|place| !argument(*place).is_null()).count();
    // SAFETY: see above.
    let start = |argv| unsafe {
        let envp = if has_environment { argument(count + 3).cast() } else { libc::environ };
        exec(searches, argument(1), argv, envp)
    };
    environment::on_stack(count + 1, (2..count + 2).map(argument), &start).unwrap_or(-1)
}

macro_rules! spawn {
    ($name:ident, $next:ident) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            pid: usize,
            program: usize,
            actions: usize,
            attributes: usize,
            argv: StringArray,
            envp: StringArray,
        ) -> i32 {
            let next = libc::$next.get();
            // SAFETY: see above.
            unsafe {
                for_child(envp, &|environment| {
                    next(pid, program, actions, attributes, argv, environment)
                })
            }
        }
    };
}
spawn!(posix_spawn, SPAWN);
spawn!(posix_spawnp, SPAWNP);

#[unsafe(no_mangle)]
unsafe extern "C" fn system(script: *const c_char) -> i32 {
    // SAFETY: see above.
    unsafe { in_second_shell(script, |script| libc::SYSTEM.get()(script)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn popen(script: *const c_char, mode: usize) -> usize {
    // SAFETY: see above.
    unsafe { in_second_shell(script, |script| libc::POPEN.get()(script, mode)) }
}

/// The C library starts its shell with the process's environment, which cannot be changed while
/// other threads may use it. So that shell is told to exec another, with the wrapper preloaded.
unsafe fn in_second_shell<T>(script: *const c_char, run: impl FnOnce(*const c_char) -> T) -> T {
    /// The kernel's limit on one argument.
    const MAX_BYTES: usize = 128 << 10;
    let Some(entry) = environment::reachable_entry().filter(|_| !script.is_null()) else {
        return run(script);
    };
    // SAFETY: the program has passed it as a string.
    let text = unsafe { CStr::from_ptr(script) }.to_bytes();
    let quoted = text.iter().flat_map(|byte| match byte {
        b'\'' => br"'\''",
        other => core::slice::from_ref(other),
    });
    let start: [&[u8]; 3] = [
        b"export LD_PRELOAD='",
        entry.bytes(),
        br#"'"${LD_PRELOAD+:$LD_PRELOAD}"; exec /bin/sh -c -- '"#,
    ];
    let bytes = start.into_iter().flatten().chain(quoted).chain(b"' sh\0");
    let length = bytes.clone().count();
    let text = if length < MAX_BYTES { libc::calloc(length, 1) } else { ptr::null_mut() };
    if text.is_null() {
        return run(script);
    }
    // SAFETY: the buffer has that length, and nothing uses it after `run`.
    unsafe {
        bytes.enumerate().for_each(|(at, byte)| text.cast::<u8>().add(at).write(*byte));
        let result = run(text.cast());
        libc::free(text);
        result
    }
}
