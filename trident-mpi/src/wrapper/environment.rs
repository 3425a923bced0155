//! Keeps us out of `LD_PRELOAD` while a program runs, and puts us back for the next.
//!
//! A launcher hands its environment to other nodes, and a container's runtime to another root, where
//! the loader would complain that our file is missing. So the variable names us only across an exec
//! that can open the file. A site's own `LD_PRELOAD`, with no collector's socket beside it, stays.

use core::{
    ffi::{CStr, c_char},
    ptr, slice,
    sync::atomic::{AtomicPtr, AtomicUsize, Ordering::Relaxed},
};

use super::{
    elf,
    libc::{self, Strings},
    system::{self, Text},
};
use crate::{WRAPPER_PATH, talk::COMMAND_SOCKET};

const VARIABLE: &[u8] = b"LD_PRELOAD=";
/// `ldd` has the loader print every library.
const LISTING: &[u8] = b"LD_TRACE_LOADED_OBJECTS=";
/// A socket's address has room for no more.
pub type Socket = Text<108>;
pub type Path = Text<192>;
type Variable = Text<4096>;

/// The path of our file, and how much of it is the folder, if a collector has launched us.
static FILE: AtomicPtr<c_char> = AtomicPtr::new(ptr::null_mut());
static FOLDER_BYTES: AtomicUsize = AtomicUsize::new(0);

fn file() -> Option<&'static CStr> {
    let file = FILE.load(Relaxed);
    // SAFETY: the loader keeps it.
    (!file.is_null()).then(|| unsafe { CStr::from_ptr(file) })
}

fn folder() -> Option<&'static [u8]> {
    file()?.to_bytes().get(..FOLDER_BYTES.load(Relaxed))
}

pub fn socket() -> Option<Socket> {
    Text::join(&[folder()?, COMMAND_SOCKET.as_bytes()])
}

/// As the variable names us.
fn own_entry() -> Option<Path> {
    let [first, second, third] = WRAPPER_PATH.map(str::as_bytes);
    Text::join(&[folder()?, first, b"/", second, b"/", third])
}

/// The same, if a program that starts now would find us.
pub fn reachable_entry() -> Option<Path> {
    own_entry().filter(|_| file().is_some_and(system::is_loadable))
}

pub fn find_ourselves() -> Option<()> {
    let path = elf::own()?.path();
    let folder_bytes = position(path.to_bytes(), WRAPPER_PATH[0].as_bytes())?;
    let socket = Socket::join(&[&path.to_bytes()[..folder_bytes], COMMAND_SOCKET.as_bytes()])?;
    system::exists(socket.terminated()).then_some(())?;
    FOLDER_BYTES.store(folder_bytes, Relaxed);
    FILE.store(path.as_ptr().cast_mut(), Relaxed);
    Some(())
}

pub fn hide_ourselves() -> Option<()> {
    find_ourselves()?;
    // The first array stays as it is, for Go's programs, which pass it on without the C library.
    // SAFETY: no other thread runs yet, and the new array is as large as the old.
    unsafe {
        let old = entries(libc::environ);
        let (place, value) = preloads(old)?;
        let rest = without(value, own_entry()?.bytes());
        let rest = rest.map(|[head, tail]| Variable::join(&[VARIABLE, head, tail]).ok_or(()));
        let rest = rest.transpose().ok()?;
        let more = what_follows(old);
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

/// Some programs look for the kernel's auxiliary vector after the environment that it gave them.
unsafe fn what_follows(environment: &[*const c_char]) -> &[*const c_char] {
    let end = environment.as_ptr_range().end;
    let is_on_stack = end.addr().wrapping_sub((&raw const end).addr()) < 16 << 20;
    // SAFETY: that vector is of pairs, and the last starts with zero.
    unsafe {
        let last =
            (0..usize::MAX).step_by(2).find(|at| !is_on_stack || (*end.add(1 + at)).is_null());
        slice::from_raw_parts(end.add(1), last.filter(|_| is_on_stack).map_or(0, |last| last + 2))
    }
}

/// Calls `start` with the environment that a new program is to have in place of `given`. It may run
/// between `vfork` and an exec, and so uses only the stack.
pub unsafe fn for_child(given: Strings, start: &dyn Fn(Strings) -> i32) -> i32 {
    let Some(own) = own_entry() else { return start(given) };
    // SAFETY: the program has given it for an exec.
    let old = unsafe { entries(given) };
    let (place, value) = preloads(old).map_or((old.len(), None), |(at, own)| (at, Some(own)));
    let rest = value.and_then(|value| without(value, own.bytes()));
    let is_wanted =
        !old.iter().any(|entry| value_of(*entry, LISTING).is_some()) && reachable_entry().is_some();
    let (own, colon): (&[u8], &[u8]) = if is_wanted { (own.bytes(), b":") } else { (&[], &[]) };
    let parts = match rest {
        Some([head, tail]) => [VARIABLE, own, colon, head, tail],
        None => [VARIABLE, own, &[], &[], &[]],
    };
    let with = |entry: &CStr| {
        let entry = (is_wanted || rest.is_some()).then_some(entry.as_ptr());
        on_stack(old.len() + 2, replaced(old, place, entry), start)
    };
    (joined::<256>(&parts, &with).or_else(|| joined::<4096>(&parts, &with)))
        .unwrap_or_else(|| start(given))
}

/// Not inlined, as the stack may be a small one.
#[inline(never)]
fn joined<const N: usize>(parts: &[&[u8]], use_it: &dyn Fn(&CStr) -> Option<i32>) -> Option<i32> {
    use_it(Text::<N>::join(parts)?.terminated())
}

/// Calls `use_them` with an array of these, which are so many at most, unless that is too many.
pub fn on_stack(
    count: usize,
    mut strings: impl Iterator<Item = *const c_char>,
    use_them: &dyn Fn(Strings) -> i32,
) -> Option<i32> {
    #[inline(never)]
    fn of<const N: usize>(
        strings: &mut dyn Iterator<Item = *const c_char>,
        use_them: &dyn Fn(Strings) -> i32,
    ) -> i32 {
        let mut array = [ptr::null(); N];
        array.iter_mut().zip(strings).for_each(|(place, own)| *place = own);
        use_them(array.as_ptr())
    }
    macro_rules! smallest_of {
        ($($size:literal)*) => {$(
            if count <= $size {
                return Some(of::<$size>(&mut strings, use_them));
            }
        )*};
    }
    smallest_of!(64 128 256 384 512 768 1024 2048 4096 8192 16384);
    None
}

unsafe fn entries<'a>(environment: Strings) -> &'a [*const c_char] {
    if environment.is_null() {
        return &[];
    }
    // SAFETY: it ends with a null.
    unsafe {
        let count = (0..usize::MAX).take_while(|at| !(*environment.add(*at)).is_null()).count();
        slice::from_raw_parts(environment, count)
    }
}

fn value_of<'a>(entry: *const c_char, name: &[u8]) -> Option<&'a [u8]> {
    // SAFETY: it is an entry of an environment, and the comparison stops at its end.
    unsafe {
        let matches =
            name.iter().enumerate().all(|(at, byte)| *entry.add(at).cast::<u8>() == *byte);
        matches.then(|| CStr::from_ptr(entry.add(name.len())).to_bytes())
    }
}

/// The place and the value of the variable. Of several, the loader takes the last.
fn preloads<'a>(entries: &[*const c_char]) -> Option<(usize, &'a [u8])> {
    entries.iter().enumerate().rev().find_map(|(at, own)| Some((at, value_of(*own, VARIABLE)?)))
}

/// What is left on either side of `entry` and one separator. `None` if that is all of it.
fn without<'a>(value: &'a [u8], entry: &[u8]) -> Option<[&'a [u8]; 2]> {
    let Some(start) = position(value, entry) else { return Some([value, &[]]) };
    match (&value[..start], &value[start + entry.len()..]) {
        (head, [_, tail @ ..]) | ([head @ .., _], tail) => Some([head, tail]),
        _ => None,
    }
}

fn position(text: &[u8], part: &[u8]) -> Option<usize> {
    text.windows(part.len()).position(|own| own == part)
}

/// With `entry` at `place`, which may be the end, and with the closing null.
fn replaced(
    old: &[*const c_char],
    place: usize,
    entry: Option<*const c_char>,
) -> impl Iterator<Item = *const c_char> {
    let (head, tail) = (old.iter().take(place), old.iter().skip(place + 1));
    head.copied().chain(entry).chain(tail.copied()).chain([ptr::null()])
}
