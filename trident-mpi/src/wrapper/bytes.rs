//! Private versions of the memory functions that the compiler calls.
//!
//! A sanitizer replaces the C library's versions, and would report accesses to the wrapper's
//! memory, which it does not know. The accesses are volatile so that the compiler does not turn the
//! loops back into calls.

use core::arch::global_asm;

unsafe extern "C" fn copy(to: *mut u8, from: *const u8, length: usize) -> *mut u8 {
    for index in 0..length {
        let index = if to.addr() < from.addr() { index } else { length - 1 - index };
        // SAFETY: as for `memmove`.
        unsafe { to.add(index).write_volatile(from.add(index).read_volatile()) };
    }
    to
}

unsafe extern "C" fn fill(to: *mut u8, byte: i32, length: usize) -> *mut u8 {
    // SAFETY: as for `memset`.
    (0..length).for_each(|index| unsafe { to.add(index).write_volatile(byte as u8) });
    to
}

unsafe extern "C" fn compare(left: *const u8, right: *const u8, length: usize) -> i32 {
    // SAFETY: as for `memcmp`.
    let byte = |start: *const u8, index| i32::from(unsafe { start.add(index).read_volatile() });
    let mut differences = (0..length).map(|index| byte(left, index) - byte(right, index));
    differences.find(|difference| *difference != 0).unwrap_or(0)
}

unsafe extern "C" fn length(text: *const u8) -> usize {
    // SAFETY: as for `strlen`.
    (0..usize::MAX).take_while(|index| unsafe { text.add(*index).read_volatile() } != 0).count()
}

macro_rules! define {
    ($($name:literal $function:ident),*) => {$(
        global_asm!(
            concat!(".globl ", $name, "\n.hidden ", $name, "\n.set ", $name, ", {}"),
            sym $function,
        );
    )*};
}

define!("memcpy" copy, "memmove" copy, "memset" fill, "memcmp" compare, "bcmp" compare, "strlen" length);
