//! Values that are fixed at load time, as operands that userspace patches into the instructions.
//!
//! A read-only global would cost six instructions at each use: the verifier knows its value, but
//! the JIT still loads it. [`trident_ebpf::Constants`] describes how the operands are marked.

use core::arch::asm;

use trident_ebpf::{FIELD_MARK, VALUE_MARK};

/// The position of a field of `SETTINGS` or `OFFSETS` in the constants, in 32-bit words.
macro_rules! word {
    (SETTINGS.$($field:ident).+) => { core::mem::offset_of!(trident_ebpf::Constants, settings.$($field).+) / 4 };
    (OFFSETS.$($field:ident).+) => { core::mem::offset_of!(trident_ebpf::Constants, offsets.$($field).+) / 4 };
}
pub(crate) use word;

/// The value of a field of `SETTINGS` or `OFFSETS`. An array index must be a constant.
macro_rules! constant {
    ($($field:ident).+) => { $crate::constants::constant!($($field).+[0]) };
    ($($field:ident).+[$index:expr]) => {
        $crate::constants::value::<{ $crate::constants::word!($($field).+) }, $index>()
    };
}
pub(crate) use constant;

/// Repeats a block once for each value, which the block sees as the constant `$name`.
macro_rules! unrolled {
    ($name:ident in [$($value:literal),+] of $length:expr => $block:block) => {
        const _: () = assert!([$($value),+].len() == $length);
        $({
            const $name: usize = $value;
            $block
        })+
    };
}
pub(crate) use unrolled;

#[inline(always)]
pub fn value<const WORD: usize, const INDEX: usize>() -> u32 {
    let value: u64;
    // SAFETY: the instruction only sets its register, and is patched to a 32-bit move.
    unsafe {
        asm!("{} = {}", out(reg) value, const VALUE_MARK + WORD + INDEX, options(nomem, nostack));
        core::hint::assert_unchecked(value >> 32 == 0);
    }
    value as u32
}

/// One load of a `T` from a kernel struct, at the offset that a field of `OFFSETS` holds.
#[inline(always)]
pub fn load<T, const WORD: usize, const INDEX: usize>(base: *const u8) -> u64 {
    macro_rules! load {
        ($template:literal) => {{
            let value: u64;
            asm!($template, lateout(reg) value, in(reg) base, const FIELD_MARK + WORD + INDEX, options(nomem, nostack));
            value
        }};
    }
    // SAFETY: the verifier checks the access, and a bad address gives zero, not a fault.
    unsafe {
        let value = match size_of::<T>() {
            1 => load!("{} = *(u8 *)({} + {})"),
            4 => load!("{} = *(u32 *)({} + {})"),
            _ => return load!("{} = *(u64 *)({} + {})"),
        };
        core::hint::assert_unchecked(value >> (8 * size_of::<T>() % 64) == 0);
        value
    }
}
