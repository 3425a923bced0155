//! What differs between architectures: system calls, registers and the layout of a call's frame.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod native;

pub use self::native::*;

/// The numbers of system calls.
pub mod nr {
    const fn native(x86_64: usize, aarch64: usize) -> usize {
        if cfg!(target_arch = "x86_64") { x86_64 } else { aarch64 }
    }

    pub const READ: usize = native(0, 63);
    pub const WRITE: usize = native(1, 64);
    pub const CLOSE: usize = native(3, 57);
    pub const MMAP: usize = native(9, 222);
    pub const MPROTECT: usize = native(10, 226);
    pub const MUNMAP: usize = native(11, 215);
    pub const MADVISE: usize = native(28, 233);
    pub const SOCKET: usize = native(41, 198);
    pub const CONNECT: usize = native(42, 203);
    pub const SENDMSG: usize = native(46, 211);
    pub const RECVMSG: usize = native(47, 212);
    pub const GETSOCKOPT: usize = native(55, 209);
    pub const FCNTL: usize = native(72, 25);
    pub const FTRUNCATE: usize = native(77, 46);
    pub const PRCTL: usize = native(157, 167);
    pub const GETTID: usize = native(186, 178);
    pub const EXIT_GROUP: usize = native(231, 94);
    pub const OPENAT: usize = native(257, 56);
    pub const PPOLL: usize = native(271, 73);
    pub const PRLIMIT: usize = native(302, 261);
    pub const SECCOMP: usize = native(317, 277);
    pub const MEMFD_CREATE: usize = native(319, 279);
}

/// Words that the wrapper saves at the entry of a call, for use at its return.
pub type Saved = [u64; 3];

/// A wrapped call's frame. It lies just below the arguments that the caller has put on the stack.
#[repr(C)]
pub struct Frame {
    pub registers: [u64; REGISTERS],
    pub export: usize,
    pub saved: Saved,
    _frame_pointer: usize,
    pub return_address: usize,
}

/// In place of a number of words: jump to the function instead of calling it.
const JUMP: usize = usize::MAX;

/// The function that a call continues in, and the number of stack arguments to copy for it.
#[repr(C)]
pub struct Destination(usize, usize);

impl Destination {
    pub fn jump(to: usize) -> Self {
        Self(to, JUMP)
    }

    pub fn call(to: usize, arguments: u8) -> Self {
        Self(to, usize::from(arguments).saturating_sub(REGISTERS))
    }

    /// Returns `result` to the caller without calling any function.
    pub fn answer(frame: &mut Frame, result: i64) -> Self {
        extern "C" fn same(result: i64) -> i64 {
            result
        }
        frame.registers[0] = result as u64;
        Self::jump(same as *const () as usize)
    }
}

impl Frame {
    pub fn address(&self) -> usize {
        core::ptr::from_ref(self).expose_provenance()
    }

    /// Reads the export and the return address of the frame that is, or was, at `address`.
    pub unsafe fn call_at(address: usize) -> [usize; 2] {
        let frame = address as *const Self;
        // SAFETY: the caller ensures that the address is readable.
        unsafe {
            [&raw const (*frame).export, &raw const (*frame).return_address]
                .map(|field| field.read_volatile())
        }
    }

    /// Arguments are counted from 1, and the function must have that many.
    pub fn argument(&self, place: usize) -> u64 {
        self.registers.get(place.wrapping_sub(1)).copied().unwrap_or_else(|| {
            let first = self.address() + size_of::<Self>();
            // SAFETY: the caller has put the argument there.
            unsafe { *((first + 8 * (place - REGISTERS - 1)) as *const u64) }
        })
    }
}

/// Defines a function that goes to `trident_mpi_call` or `trident_mpi_poll` with this number.
macro_rules! stub {
    ($(#[$export:meta])* $name:ident, $path:literal, $number:expr) => {
        $(#[$export])*
        #[unsafe(naked)]
        pub extern "C" fn $name() {
            #[cfg(target_arch = "aarch64")]
            core::arch::naked_asm!(
                ".cfi_startproc", "mov x9, {}", concat!("b trident_mpi_", $path), ".cfi_endproc",
                const $number,
            );
            #[cfg(target_arch = "x86_64")]
            core::arch::naked_asm!(
                ".cfi_startproc", "mov r11d, {}", concat!("jmp trident_mpi_", $path), ".cfi_endproc",
                const $number,
            );
        }
    };
}
pub(crate) use stub;
