//! System calls, made directly: the C library's would set `errno`, and can cancel the thread.

use core::ffi::CStr;

use super::arch;
pub use super::arch::call;

pub const READ: usize = 1;
pub const WRITE: usize = 2;
pub const SHARED: usize = 1;
pub const CLOSE_ON_EXEC: usize = 0o200_0000;
pub const INTERRUPTED: usize = 4;

/// The error is a number of `errno`'s. Pointers among the arguments must be valid for the call.
pub unsafe fn make<const N: usize>(number: usize, given: [usize; N]) -> Result<usize, usize> {
    let arguments = core::array::from_fn(|place| given.get(place).copied().unwrap_or(0));
    // SAFETY: see above.
    match unsafe { arch::system_call(number, arguments) } {
        error @ -4095..0 => Err(error.unsigned_abs()),
        result => Ok(result as usize),
    }
}

/// For an argument of [`make`].
pub fn pointer<T: ?Sized>(to: *const T) -> usize {
    to.expose_provenance()
}

pub struct Descriptor(pub usize);

impl Descriptor {
    pub fn map(&self, bytes: usize, protection: usize) -> Option<usize> {
        // SAFETY: the kernel chooses the address.
        unsafe { make(call::MMAP, [0, bytes, protection, SHARED, self.0]).ok() }
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: it is ours.
        let _ = unsafe { make(call::CLOSE, [self.0]) };
    }
}

/// Zeros that are never given back.
pub fn allocate(bytes: usize) -> Option<usize> {
    const PRIVATE_ANONYMOUS: usize = 0x22;
    // SAFETY: the kernel chooses the address.
    unsafe { make(call::MMAP, [0, bytes, READ | WRITE, PRIVATE_ANONYMOUS, usize::MAX]).ok() }
}

pub fn exists(path: &CStr) -> bool {
    const PATH_ONLY: usize = 0o1000_0000;
    open(path, PATH_ONLY).is_some()
}

/// By the calls that the loader would make, which no filter can have forbidden.
pub fn is_loadable(path: &CStr) -> bool {
    const EXECUTE: usize = 4;
    let mapped = open(path, 0).and_then(|file| file.map(1, READ | EXECUTE));
    // SAFETY: nothing refers to it.
    mapped.is_some_and(|own| unsafe { make(call::MUNMAP, [own, 1]) }.is_ok())
}

fn open(path: &CStr, flags: usize) -> Option<Descriptor> {
    const WORKING_FOLDER: usize = -100_isize as usize;
    // SAFETY: the path outlives the call.
    unsafe { make(call::OPENAT, [WORKING_FOLDER, pointer(path), flags | CLOSE_ON_EXEC]) }
        .ok()
        .map(Descriptor)
}

pub fn page_bytes() -> usize {
    #[link(name = "c")]
    unsafe extern "C" {
        safe fn getpagesize() -> i32;
    }
    getpagesize() as usize
}

pub fn thread_id() -> u32 {
    // SAFETY: it takes no arguments.
    unsafe { make(call::GETTID, []) }.unwrap_or(0) as u32
}

pub fn fail(message: &[u8]) -> ! {
    loop {
        // SAFETY: the message outlives the call.
        unsafe {
            let _ = make(call::WRITE, [2, pointer(message), message.len()]);
            let _ = make(call::EXIT_GROUP, [127]);
        }
    }
}

/// A string of fewer than `N` bytes, on the stack.
pub struct Text<const N: usize> {
    bytes: [u8; N],
    length: usize,
}

impl<const N: usize> Text<N> {
    pub fn join(parts: &[&[u8]]) -> Option<Self> {
        let mut text = Self { bytes: [0; N], length: 0 };
        for part in parts {
            let end = text.length + part.len();
            text.bytes.get_mut(text.length..end).filter(|_| end < N)?.copy_from_slice(part);
            text.length = end;
        }
        Some(text)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
    }

    pub fn terminated(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.bytes).unwrap_or_default()
    }
}
