//! What differs between architectures: system calls, registers and the layout of a call's frame.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod native;

pub use self::native::*;

/// Words that the wrapper saves at the entry of a call, for use at its return.
pub type Kept = [u64; 3];

/// On the stack, just below the arguments that the caller has put there.
#[repr(C)]
pub struct Frame {
    pub registers: [u64; REGISTERS],
    pub export: usize,
    pub kept: Kept,
    _frame_pointer: usize,
    pub return_address: usize,
}

/// As a number of words: jump, and do not come back.
const JUMP: usize = usize::MAX;

/// Where a call goes on, and the words of arguments to copy for it.
#[repr(C)]
pub struct Onward(usize, usize);

impl Onward {
    pub fn jump(to: usize) -> Self {
        Self(to, JUMP)
    }

    pub fn call(to: usize, arguments: u8) -> Self {
        Self(to, usize::from(arguments).saturating_sub(REGISTERS))
    }

    /// Goes nowhere, and returns `result` to the caller.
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

    /// The export and the return address that stand where a frame is, or was.
    pub unsafe fn call_at(address: usize) -> [usize; 2] {
        let frame = address as *const Self;
        // SAFETY: the caller answers for the address.
        unsafe {
            [&raw const (*frame).export, &raw const (*frame).return_address]
                .map(|own| own.read_volatile())
        }
    }

    /// Places are counted from 1, and the function must have so many arguments.
    pub fn argument(&self, place: usize) -> u64 {
        self.registers.get(place.wrapping_sub(1)).copied().unwrap_or_else(|| {
            let first = self.address() + size_of::<Self>();
            // SAFETY: the caller has put it there.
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
