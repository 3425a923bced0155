//! What is fixed at load time, as operands that userspace writes into the instructions.
//!
//! A read-only global would cost six instructions at each use: the verifier knows its value, but
//! the JIT still loads it. See [`trident_ebpf::Constants`] for the marks.

use core::arch::asm;

use trident_ebpf::{FIELD_MARK, VALUE_MARK};

/// Where a field of `SETTINGS` or `OFFSETS` is among the words of the constants.
macro_rules! word {
    (SETTINGS.$($field:ident).+) => { core::mem::offset_of!(trident_ebpf::Constants, settings.$($field).+) / 4 };
    (OFFSETS.$($field:ident).+) => { core::mem::offset_of!(trident_ebpf::Constants, offsets.$($field).+) / 4 };
}
pub(crate) use word;

/// The value of such a field. An index must be a constant.
macro_rules! constant {
    ($($field:ident).+) => { $crate::constants::constant!($($field).+[0]) };
    ($($field:ident).+[$index:expr]) => {
        $crate::constants::value::<{ $crate::constants::word!($($field).+) }, $index>()
    };
}
pub(crate) use constant;

/// Repeats a block with a constant that has each of these values.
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
    // SAFETY: it only sets its register, and is replaced by a move of 32 bits.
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
