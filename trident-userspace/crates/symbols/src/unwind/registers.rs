//! This architecture's registers, by their DWARF numbers.

use gimli::Register;

#[cfg(target_arch = "x86_64")]
mod arch {
    pub const FRAME_POINTER: super::Register = gimli::X86_64::RBP;
    pub const STACK_POINTER: super::Register = gimli::X86_64::RSP;
    pub const RETURN_ADDRESS: super::Register = gimli::X86_64::RA;
    /// Each register's index in `pt_regs`, followed by that of the program counter.
    pub const WORDS: [usize; 17] = [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16];
    pub const ADDRESS_BITS: u32 = 64;
}

#[cfg(target_arch = "aarch64")]
mod arch {
    pub const FRAME_POINTER: super::Register = gimli::AArch64::X29;
    pub const STACK_POINTER: super::Register = gimli::AArch64::SP;
    pub const RETURN_ADDRESS: super::Register = gimli::AArch64::X30;
    /// Each register's index in `pt_regs`, followed by that of the program counter.
    pub const WORDS: [usize; 33] = [
        0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24,
        25, 26, 27, 28, 29, 30, 31, 32,
    ];
    /// Pointer authentication puts a return address's signature in the bits above these.
    pub const ADDRESS_BITS: u32 = 48;
}

pub(super) use arch::{FRAME_POINTER, RETURN_ADDRESS, STACK_POINTER};
pub(super) const COUNT: usize = arch::WORDS.len();

#[derive(Clone, Copy)]
pub struct Registers {
    pub pc: u64,
    values: [u64; COUNT],
    /// Bit n is set if the value of register n is known.
    known: u64,
}

impl Registers {
    /// The index of the stack pointer in the kernel's `pt_regs`.
    pub const STACK_WORD: usize = arch::WORDS[STACK_POINTER.0 as usize];

    /// `words` is the start of a `pt_regs`.
    pub fn of(words: &[u64]) -> Self {
        let values = arch::WORDS.map(|word| words[word]);
        Self { pc: values[COUNT - 1], values, known: u64::MAX }
    }

    pub(super) fn unknown(pc: u64) -> Self {
        Self { pc, values: [0; COUNT], known: 0 }
    }

    pub(super) fn get(&self, Register(number): Register) -> Option<u64> {
        self.values.get(usize::from(number)).copied().filter(|_| self.known >> number & 1 != 0)
    }

    pub(super) fn set(&mut self, Register(number): Register, value: Option<u64>) {
        if let Some(slot) = self.values.get_mut(usize::from(number)) {
            *slot = value.unwrap_or(0);
            self.known = self.known & !(1 << number) | u64::from(value.is_some()) << number;
        }
    }

    /// Differs for every frame of a stack, so an unchanged value means that the walk is stuck.
    pub(super) fn position(&self) -> (u64, Option<u64>) {
        (self.pc, self.get(STACK_POINTER))
    }
}

pub(super) fn strip_signature(address: u64) -> u64 {
    address & u64::MAX >> (64 - arch::ADDRESS_BITS)
}
