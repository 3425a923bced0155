//! Reads the kernel's structs, at the offsets that userspace found in its BTF.

use aya_ebpf::helpers::generated::bpf_probe_read_kernel;
use aya_ebpf::helpers::{bpf_get_prandom_u32, bpf_get_smp_processor_id, bpf_ktime_get_ns};

pub use self::cgroup::Cgroup;
pub use self::task::{TASK_DEAD, TASK_RUNNING, Task, TaskIterator};
use crate::constants;

/// Defines safe functions for helpers that have no preconditions.
macro_rules! safe_helpers {
    ($($name:ident = $helper:ident -> $type:ty),*) => {$(
        #[inline(always)]
        pub fn $name() -> $type {
            // SAFETY: the helper has no preconditions.
            unsafe { $helper() }
        }
    )*};
}
safe_helpers!(monotonic_ns = bpf_ktime_get_ns -> u64, random = bpf_get_prandom_u32 -> u32);
safe_helpers!(cpu_number = bpf_get_smp_processor_id -> u32);

/// A pointer into the kernel. With `TYPED` the verifier knows its type, as for the arguments of a
/// `tp_btf` program, and reading a field is one load. Otherwise it costs a helper call.
#[derive(Clone, Copy)]
pub struct Pointer<const TYPED: bool>(pub *const u8);

/// A field of the struct that a [`Pointer`] points to, by its name in `OFFSETS`.
macro_rules! field {
    ($pointer:expr, $name:ident $(: $type:ty)?) => { field!($pointer, $name[0] $(: $type)?) };
    ($pointer:expr, $name:ident[$index:expr]) => { field!($pointer, $name[$index]: _) };
    ($pointer:expr, $name:ident[$index:expr]: $type:ty) => {
        $pointer.field::<$type, { word!(OFFSETS.$name) }, $index>()
    };
}

/// Like `field!`, for a field that is a pointer. Gives `None` for null.
macro_rules! follow {
    ($pointer:expr, $($name:tt)+) => { $pointer.to(field!($pointer, $($name)+: u64) as *const u8) };
}

mod cgroup;
mod task;

impl<const TYPED: bool> Pointer<TYPED> {
    #[inline(always)]
    fn field<T: Default + TryFrom<u64>, const WORD: usize, const INDEX: usize>(self) -> T {
        if TYPED {
            constants::load::<T, WORD, INDEX>(self.0).try_into().unwrap_or_default()
        } else {
            self.read(constants::value::<WORD, INDEX>())
        }
    }

    #[inline(always)]
    pub fn read<T: Default>(self, offset: u32) -> T {
        let field = self.0.wrapping_add(offset as usize).cast::<T>();
        if TYPED {
            // SAFETY: a bad address gives zero, not a fault.
            return unsafe { field.read_volatile() };
        }
        // The helper zeroes the value if it fails. Testing for failure would double the paths that
        // the verifier follows at each read.
        let mut value = T::default();
        // SAFETY: the buffer has the size given, and any address will do.
        unsafe {
            bpf_probe_read_kernel((&raw mut value).cast(), size_of::<T>() as u32, field.cast())
        };
        value
    }

    /// The address as a plain number, which a global function needs. The verifier forgets a
    /// pointer's type once a helper has copied it.
    #[inline(always)]
    pub fn number(self) -> u64 {
        if TYPED { Pointer::<false>((&raw const self.0).cast()).read(0) } else { self.0 as u64 }
    }

    #[inline(always)]
    pub fn follow(self, offset: u32) -> Option<Self> {
        self.to(self.read(offset))
    }

    /// Some kernels' verifiers require a test for null even of a pointer that is never null.
    #[inline(always)]
    #[expect(clippy::unused_self, reason = "it gives the type")]
    fn to(self, pointer: *const u8) -> Option<Self> {
        (!pointer.is_null()).then_some(Self(pointer))
    }
}
