//! Raw system calls. The C library's would set `errno`, and can cancel the thread.

use core::ffi::CStr;

use super::arch;
pub use super::arch::nr;

pub const READ: usize = 1;
pub const WRITE: usize = 2;
pub const SHARED: usize = 1;
pub const CLOSE_ON_EXEC: usize = 0o200_0000;
pub const INTERRUPTED: usize = 4;

/// The error is an `errno` value. Pointers among the arguments must be valid for the call.
pub unsafe fn syscall<const N: usize>(number: usize, given: [usize; N]) -> Result<usize, usize> {
    let arguments = core::array::from_fn(|place| given.get(place).copied().unwrap_or(0));
    // SAFETY: the caller ensures that the arguments are valid.
    match unsafe { arch::system_call(number, arguments) } {
        error @ -4095..0 => Err(error.unsigned_abs()),
        result => Ok(result as usize),
    }
}

/// Converts a pointer to an argument of [`syscall`].
pub fn pointer<T: ?Sized>(to: *const T) -> usize {
    to.expose_provenance()
}

pub struct Descriptor(pub usize);

impl Descriptor {
    pub fn map(&self, bytes: usize, protection: usize) -> Option<usize> {
        // SAFETY: the kernel chooses the address.
        unsafe { syscall(nr::MMAP, [0, bytes, protection, SHARED, self.0]).ok() }
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: this value owns the descriptor.
        let _ = unsafe { syscall(nr::CLOSE, [self.0]) };
    }
}

/// Allocates zeroed memory that is never freed.
pub fn allocate(bytes: usize) -> Option<usize> {
    const PRIVATE_ANONYMOUS: usize = 0x22;
    // SAFETY: the kernel chooses the address.
    unsafe { syscall(nr::MMAP, [0, bytes, READ | WRITE, PRIVATE_ANONYMOUS, usize::MAX]).ok() }
}

pub fn exists(path: &CStr) -> bool {
    const PATH_ONLY: usize = 0o1000_0000;
    open(path, PATH_ONLY).is_some()
}

/// Tests this with the calls that the loader makes, which no seccomp filter can have forbidden.
pub fn is_loadable(path: &CStr) -> bool {
    const EXECUTE: usize = 4;
    let mapped = open(path, 0).and_then(|file| file.map(1, READ | EXECUTE));
    // SAFETY: nothing refers to the mapping.
    mapped.is_some_and(|address| unsafe { syscall(nr::MUNMAP, [address, 1]) }.is_ok())
}

fn open(path: &CStr, flags: usize) -> Option<Descriptor> {
    const WORKING_FOLDER: usize = -100_isize as usize;
    // SAFETY: the path outlives the call.
    unsafe { syscall(nr::OPENAT, [WORKING_FOLDER, pointer(path), flags | CLOSE_ON_EXEC]) }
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
    // SAFETY: the call takes no arguments.
    unsafe { syscall(nr::GETTID, []) }.unwrap_or(0) as u32
}

pub fn fail(message: &[u8]) -> ! {
    loop {
        // SAFETY: the message outlives the call.
        unsafe {
            let _ = syscall(nr::WRITE, [2, pointer(message), message.len()]);
            let _ = syscall(nr::EXIT_GROUP, [127]);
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
