//! Reads a call's arguments, by the calling convention and the library's binary interface.
#![expect(unexpected_cfgs, reason = "the build names the architecture")]

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use trident_ebpf::mpi::{Frame, family};
use trident_mpi::signature::{Role, Signature};

use super::{Caller, opaque_pointer};
use crate::kernel::{Pointer, Task};

/// Positions in `pt_regs`, in words.
#[cfg(bpf_target_arch = "x86_64")]
mod position {
    pub const ARGUMENTS: [usize; 6] = [14, 13, 12, 11, 9, 8];
    pub const FRAME_POINTER: usize = 4;
    pub const LINK: Option<usize> = None;
    pub const ADDRESS: usize = 16;
    pub const STACK: usize = 19;
    /// The bytes that a call instruction pushes.
    pub const PUSHED: u64 = 8;
}
#[cfg(not(bpf_target_arch = "x86_64"))]
mod position {
    pub const ARGUMENTS: [usize; 8] = [0, 1, 2, 3, 4, 5, 6, 7];
    pub const FRAME_POINTER: usize = 29;
    pub const LINK: Option<usize> = Some(30);
    pub const ADDRESS: usize = 32;
    pub const STACK: usize = 31;
    pub const PUSHED: u64 = 0;
}

/// A program's context, which starts with the registers that were interrupted.
#[derive(Clone, Copy)]
pub struct Registers(pub *mut core::ffi::c_void);

impl Registers {
    #[inline(always)]
    fn word(self, position: usize) -> u64 {
        // The compiler must not keep the word's address for a second read: the verifier allows
        // only the context plus a constant.
        // SAFETY: the verifier checks the access.
        unsafe { opaque_pointer(self.0).cast::<u64>().add(position).read_volatile() }
    }

    #[inline(always)]
    pub fn address(self) -> u64 {
        self.word(position::ADDRESS)
    }

    #[inline(always)]
    fn stack(self) -> u64 {
        self.word(position::STACK)
    }

    #[inline(always)]
    pub fn first_argument(self) -> u64 {
        self.word(position::ARGUMENTS[0])
    }

    #[inline(always)]
    pub fn at_entry(self) -> Frame {
        let (address, stack) = (self.address(), self.stack());
        let returns_to = match position::LINK {
            Some(link) => self.word(link),
            None => read(stack).unwrap_or(0),
        };
        Frame { address, stack, frame_pointer: self.word(position::FRAME_POINTER), returns_to }
    }

    /// Copies the arguments of the function that is being entered.
    #[inline(always)]
    pub fn save(self, arguments: &mut [u64; 16]) {
        for (argument, position) in arguments[1..].iter_mut().zip(position::ARGUMENTS) {
            *argument = self.word(position);
        }
        let rest = &mut arguments[position::ARGUMENTS.len() + 1..=Signature::MAX_ARGUMENTS];
        let (size, first) = (size_of_val(rest) as u32, self.stack() + position::PUSHED);
        // SAFETY: the buffer has the size given, and any address will do.
        unsafe { bpf_probe_read_user(rest.as_mut_ptr().cast(), size, first as _) };
    }
}

/// The user-mode frame of the current thread, even while the thread is in the kernel.
#[inline(always)]
pub fn user_frame() -> Frame {
    let registers = Pointer::<false>(Task::current().registers() as *const u8);
    let word = |position: usize| registers.read(8 * position as u32);
    Frame {
        address: word(position::ADDRESS),
        stack: word(position::STACK),
        frame_pointer: word(position::FRAME_POINTER),
        returns_to: position::LINK.map_or(0, word),
    }
}

#[inline(always)]
pub fn read<T: Default>(address: u64) -> Option<T> {
    let mut value = T::default();
    // SAFETY: the buffer has the size given, and any address will do.
    let status = unsafe {
        bpf_probe_read_user((&raw mut value).cast(), size_of::<T>() as u32, address as _)
    };
    (status == 0).then_some(value)
}

/// Reads a word as an `int`, and gives `None` if that is negative.
#[inline(always)]
pub fn natural(word: u64) -> Option<u64> {
    (word & 1 << 31 == 0).then_some(word & 0x7fff_ffff)
}

#[inline(always)]
pub fn read_natural(address: u64) -> Option<u64> {
    natural(read::<u32>(address)?.into())
}

impl Caller {
    #[inline(always)]
    pub fn is_open_mpi(&self) -> bool {
        self.rank.family == family::OPEN_MPI
    }

    #[inline(always)]
    pub fn has(&self, role: Role) -> bool {
        self.thread.signature.place(role) != 0
    }

    /// Zero if no argument has this role.
    #[inline(always)]
    pub fn argument(&self, role: Role) -> u64 {
        self.thread.arguments[self.thread.signature.place(role)]
    }

    /// One if no argument has this role.
    #[inline(always)]
    pub fn count(&self, role: Role) -> Option<u64> {
        match self.argument(role) {
            _ if !self.has(role) => Some(1),
            count if self.thread.signature.has(Signature::LARGE) => {
                (count >> 63 == 0).then_some(count)
            }
            count => natural(count),
        }
    }

    #[inline(always)]
    pub fn count_in(&self, list: u64, index: u64) -> Option<u64> {
        if self.thread.signature.has(Signature::LARGE) {
            read(list + index * 8)
        } else {
            read_natural(list + index * 4)
        }
    }

    /// MPICH's handles are `int`s, and those of the other interfaces are pointers.
    #[inline(always)]
    pub fn handle_argument(&self, role: Role) -> u64 {
        self.argument(role)
            & if self.rank.family == family::MPICH { u32::MAX.into() } else { u64::MAX }
    }

    #[inline(always)]
    pub fn handle_in(&self, list: u64, index: u64) -> Option<u64> {
        if self.rank.family == family::MPICH {
            read::<u32>(list + index * 4).map(u64::from)
        } else {
            read(list + index * 8)
        }
    }

    #[inline(always)]
    pub fn handle_out(&self) -> Option<u64> {
        self.handle_in(self.argument(Role::Out), 0)
    }
}
