//! The C library's ways to start a program, each with us in its [`environment`].

use core::{
    ffi::{CStr, c_char},
    ptr,
};

use super::{
    arch::Frame,
    environment::{self, for_child},
    libc::{self, Strings},
};

#[unsafe(no_mangle)]
unsafe extern "C" fn execve(path: *const c_char, words: Strings, given: Strings) -> i32 {
    // SAFETY: here and below, the program's own arguments go where it meant them to.
    unsafe { exec(false, path, words, given) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execv(path: *const c_char, words: Strings) -> i32 {
    // SAFETY: see above.
    unsafe { exec(false, path, words, libc::environ) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execvpe(name: *const c_char, words: Strings, given: Strings) -> i32 {
    // SAFETY: see above.
    unsafe { exec(true, name, words, given) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execvp(name: *const c_char, words: Strings) -> i32 {
    // SAFETY: see above.
    unsafe { exec(true, name, words, libc::environ) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fexecve(file: usize, words: Strings, given: Strings) -> i32 {
    // SAFETY: see above.
    unsafe { for_child(given, &|own| libc::FEXECVE.get()(file, words, own)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execveat(
    at: usize,
    path: usize,
    words: Strings,
    given: Strings,
    flags: usize,
) -> i32 {
    // SAFETY: see above.
    unsafe { for_child(given, &|own| libc::EXECVEAT.get()(at, path, words, own, flags)) }
}

unsafe fn exec(searches: bool, program: *const c_char, words: Strings, given: Strings) -> i32 {
    let next = if searches { libc::EXECVPE.get() } else { libc::EXECVE.get() };
    // SAFETY: see above.
    unsafe { for_child(given, &|environment| next(program, words, environment)) }
}

/// For `execl` and its like, whose words are its arguments.
pub fn exec_list(frame: &Frame, searches: bool, has_environment: bool) -> i32 {
    let argument = |place| frame.argument(place) as *const c_char;
    let count = (2..usize::MAX).take_while(|place| !argument(*place).is_null()).count();
    // SAFETY: see above.
    let start = |words| unsafe {
        let given = if has_environment { argument(count + 3).cast() } else { libc::environ };
        exec(searches, argument(1), words, given)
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
            words: Strings,
            given: Strings,
        ) -> i32 {
            let next = libc::$next.get();
            // SAFETY: see above.
            unsafe { for_child(given, &|own| next(pid, program, actions, attributes, words, own)) }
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

/// The C library starts its shell with the process's environment, which other threads may be using.
/// So that shell is told to become another, with us in it.
unsafe fn in_second_shell<T>(script: *const c_char, run: impl FnOnce(*const c_char) -> T) -> T {
    /// The kernel's limit on one argument.
    const MAX_BYTES: usize = 128 << 10;
    let Some(own) = environment::reachable_entry().filter(|_| !script.is_null()) else {
        return run(script);
    };
    // SAFETY: the program has given it as a string.
    let given = unsafe { CStr::from_ptr(script) }.to_bytes();
    let quoted = given.iter().flat_map(|byte| match byte {
        b'\'' => br"'\''",
        other => core::slice::from_ref(other),
    });
    let start: [&[u8]; 3] = [
        b"export LD_PRELOAD='",
        own.bytes(),
        br#"'"${LD_PRELOAD+:$LD_PRELOAD}"; exec /bin/sh -c -- '"#,
    ];
    let bytes = start.into_iter().flatten().chain(quoted).chain(b"' sh\0");
    let length = bytes.clone().count();
    let text = if length < MAX_BYTES { libc::calloc(length, 1) } else { ptr::null_mut() };
    if text.is_null() {
        return run(script);
    }
    // SAFETY: it has that length, and nothing uses it after `run`.
    unsafe {
        bytes.enumerate().for_each(|(at, byte)| text.cast::<u8>().add(at).write(*byte));
        let result = run(text.cast());
        libc::free(text);
        result
    }
}
