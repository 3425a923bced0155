//! Removes the wrapper from `LD_PRELOAD` while a program runs, and puts it back at an exec.
//!
//! A launcher passes its environment to other nodes, and a container runtime to another root, where
//! the loader would complain that the wrapper's file is missing. So the variable names the wrapper
//! only across an exec that can open the file. A wrapper that the site preloads has no collector's
//! socket beside it, and stays in the variable.

use core::ffi::{CStr, c_char};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicPtr, AtomicUsize};
use core::{ptr, slice};

use super::elf;
use super::libc::{self, StringArray};
use super::system::{self, Text};
use crate::WRAPPER_PATH;
use crate::protocol::COMMAND_SOCKET;

const VARIABLE: &[u8] = b"LD_PRELOAD=";
/// `ldd` sets this variable, and would list the wrapper among a program's libraries.
const LISTING: &[u8] = b"LD_TRACE_LOADED_OBJECTS=";
/// The longest path that a socket's address can hold.
pub type Socket = Text<108>;
pub type Path = Text<192>;
type Variable = Text<4096>;

/// The path of the wrapper's file and the length of its folder, if a collector launched this job.
static FILE: AtomicPtr<c_char> = AtomicPtr::new(ptr::null_mut());
static FOLDER_BYTES: AtomicUsize = AtomicUsize::new(0);

fn file() -> Option<&'static CStr> {
    let file = FILE.load(Relaxed);
    // SAFETY: the loader keeps the path.
    (!file.is_null()).then(|| unsafe { CStr::from_ptr(file) })
}

fn folder() -> Option<&'static [u8]> {
    file()?.to_bytes().get(..FOLDER_BYTES.load(Relaxed))
}

pub fn socket() -> Option<Socket> {
    Text::join(&[folder()?, COMMAND_SOCKET.as_bytes()])
}

/// The wrapper's entry in `LD_PRELOAD`.
fn preload_entry() -> Option<Path> {
    let [first, second, third] = WRAPPER_PATH.map(str::as_bytes);
    Text::join(&[folder()?, first, b"/", second, b"/", third])
}

/// That entry, if a program that starts now could load the file.
pub fn reachable_entry() -> Option<Path> {
    preload_entry().filter(|_| file().is_some_and(system::is_loadable))
}

pub fn find_wrapper() -> Option<()> {
    let path = elf::wrapper()?.path();
    let folder_bytes = position(path.to_bytes(), WRAPPER_PATH[0].as_bytes())?;
    let socket = Socket::join(&[&path.to_bytes()[..folder_bytes], COMMAND_SOCKET.as_bytes()])?;
    system::exists(socket.terminated()).then_some(())?;
    FOLDER_BYTES.store(folder_bytes, Relaxed);
    FILE.store(path.as_ptr().cast_mut(), Relaxed);
    Some(())
}

pub fn hide_wrapper() -> Option<()> {
    find_wrapper()?;
    // The original array stays unchanged for Go programs, which pass it on without the C library.
    // SAFETY: no other thread runs yet, and the new array is as large as the old.
    unsafe {
        let old = entries(libc::environ);
        let (place, value) = preloads(old)?;
        let rest = without(value, preload_entry()?.bytes());
        let rest = rest.map(|[head, tail]| Variable::join(&[VARIABLE, head, tail]).ok_or(()));
        let rest = rest.transpose().ok()?;
        let more = auxiliary_vector(old);
        let words = old.len() + 1 + more.len();
        let new = system::allocate(words * 8 + size_of::<Variable>())? as *mut *const c_char;
        let rest = rest.map(|rest| {
            let kept = new.add(words).cast::<Variable>();
            kept.write(rest);
            (*kept).terminated().as_ptr()
        });
        let all = replaced(old, place, rest).chain(more.iter().copied());
        all.enumerate().for_each(|(index, entry)| new.add(index).write(entry));
        libc::environ = new;
    }
    Some(())
}

/// Some programs look for the auxiliary vector just after the environment, so it is copied too.
unsafe fn auxiliary_vector(environment: &[*const c_char]) -> &[*const c_char] {
    let end = environment.as_ptr_range().end;
    let is_on_stack = end.addr().wrapping_sub((&raw const end).addr()) < 16 << 20;
    // SAFETY: the vector consists of pairs, and the last pair starts with zero.
    unsafe {
        let last =
            (0..usize::MAX).step_by(2).find(|at| !is_on_stack || (*end.add(1 + at)).is_null());
        slice::from_raw_parts(end.add(1), last.filter(|_| is_on_stack).map_or(0, |last| last + 2))
    }
}

/// Calls `start` with the environment that a new program should have instead of `given`. This may
/// run between `vfork` and an exec, and so uses only the stack.
pub unsafe fn for_child(given: StringArray, start: &dyn Fn(StringArray) -> i32) -> i32 {
    let Some(preload) = preload_entry() else { return start(given) };
    // SAFETY: the program has passed it as the environment of an exec.
    let old = unsafe { entries(given) };
    let (place, value) = preloads(old).map_or((old.len(), None), |(at, value)| (at, Some(value)));
    let rest = value.and_then(|value| without(value, preload.bytes()));
    let is_wanted =
        !old.iter().any(|entry| value_of(*entry, LISTING).is_some()) && reachable_entry().is_some();
    let (preload, colon): (&[u8], &[u8]) =
        if is_wanted { (preload.bytes(), b":") } else { (&[], &[]) };
    let parts = match rest {
        Some([head, tail]) => [VARIABLE, preload, colon, head, tail],
        None => [VARIABLE, preload, &[], &[], &[]],
    };
    let with = |entry: &CStr| {
        let entry = (is_wanted || rest.is_some()).then_some(entry.as_ptr());
        on_stack(old.len() + 2, replaced(old, place, entry), start)
    };
    (joined::<256>(&parts, &with).or_else(|| joined::<4096>(&parts, &with)))
        .unwrap_or_else(|| start(given))
}

/// This is not inlined, so that the large buffer takes stack space only when it is needed.
#[inline(never)]
fn joined<const N: usize>(
    parts: &[&[u8]],
    with_text: &dyn Fn(&CStr) -> Option<i32>,
) -> Option<i32> {
    with_text(Text::<N>::join(parts)?.terminated())
}

/// Calls `with_array` with an array of at most `count` strings. Gives `None` if that is too many.
pub fn on_stack(
    count: usize,
    mut strings: impl Iterator<Item = *const c_char>,
    with_array: &dyn Fn(StringArray) -> i32,
) -> Option<i32> {
    #[inline(never)]
    fn of<const N: usize>(
        strings: &mut dyn Iterator<Item = *const c_char>,
        with_array: &dyn Fn(StringArray) -> i32,
    ) -> i32 {
        let mut array = [ptr::null(); N];
        array.iter_mut().zip(strings).for_each(|(place, string)| *place = string);
        with_array(array.as_ptr())
    }
    macro_rules! smallest_of {
        ($($size:literal)*) => {$(
            if count <= $size {
                return Some(of::<$size>(&mut strings, with_array));
            }
        )*};
    }
    smallest_of!(64 128 256 384 512 768 1024 2048 4096 8192 16384);
    None
}

unsafe fn entries<'a>(environment: StringArray) -> &'a [*const c_char] {
    if environment.is_null() {
        return &[];
    }
    // SAFETY: an environment ends with a null pointer.
    unsafe {
        let count = (0..usize::MAX).take_while(|at| !(*environment.add(*at)).is_null()).count();
        slice::from_raw_parts(environment, count)
    }
}

fn value_of<'a>(entry: *const c_char, name: &[u8]) -> Option<&'a [u8]> {
    // SAFETY: `entry` is a C string, and the comparison stops at its end.
    unsafe {
        let matches =
            name.iter().enumerate().all(|(at, byte)| *entry.add(at).cast::<u8>() == *byte);
        matches.then(|| CStr::from_ptr(entry.add(name.len())).to_bytes())
    }
}

/// The index and the value of `LD_PRELOAD`. If there are several, the loader takes the last.
fn preloads<'a>(entries: &[*const c_char]) -> Option<(usize, &'a [u8])> {
    entries.iter().enumerate().rev().find_map(|(at, entry)| Some((at, value_of(*entry, VARIABLE)?)))
}

/// The parts of `value` before and after `entry` and one separator. `None` if nothing is left.
fn without<'a>(value: &'a [u8], entry: &[u8]) -> Option<[&'a [u8]; 2]> {
    let Some(start) = position(value, entry) else { return Some([value, &[]]) };
    match (&value[..start], &value[start + entry.len()..]) {
        (head, [_, tail @ ..]) | ([head @ .., _], tail) => Some([head, tail]),
        _ => None,
    }
}

fn position(text: &[u8], part: &[u8]) -> Option<usize> {
    text.windows(part.len()).position(|window| window == part)
}

/// The environment with `entry` at index `place`, which may be the end, and the terminating null.
fn replaced(
    old: &[*const c_char],
    place: usize,
    entry: Option<*const c_char>,
) -> impl Iterator<Item = *const c_char> {
    let (head, tail) = (old.iter().take(place), old.iter().skip(place + 1));
    head.copied().chain(entry).chain(tail.copied()).chain([ptr::null()])
}
