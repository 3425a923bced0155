//! The memfd in which a rank keeps its totals. Collectors only read it, and it outlasts the rank.
//!
//! Times are in ticks of the CPU's own clock. Only the pages that are used take memory.

#[cfg(wrapper)]
pub type Word = core::sync::atomic::AtomicU64;
#[cfg(not(wrapper))]
pub type Word = u64;

pub const MAX_THREADS: usize = 1 << 12;
pub const MAX_ENTRIES: usize = 1 << 17;
pub const RING_CALLS: usize = 1 << 17;
/// An unknown number of bytes, or an unknown interface.
pub const UNKNOWN: u64 = u64::MAX;
/// An unknown size class or peer.
pub const UNKNOWN_NUMBER: u32 = u32::MAX;
pub const NO_PEER: u32 = u32::MAX - 1;

#[repr(C)]
pub struct SharedTotals {
    pub header: Header,
    /// The first slot belongs to the thread whose time is reported as the rank's.
    pub slots: [Slot; MAX_THREADS],
    pub entries: [Entry; MAX_ENTRIES],
    pub ring: [Call; RING_CALLS],
}

/// The values of [`Header::stage`].
pub mod stage {
    pub const STARTING: u64 = 0;
    pub const RUNNING: u64 = 1;
    pub const FINALIZED: u64 = 2;
}

#[repr(C)]
#[cfg_attr(not(wrapper), derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable))]
pub struct Header {
    pub stage: Word,
    /// An index of [`INTERFACES`](crate::interface::INTERFACES).
    pub interface: Word,
    pub rank: Word,
    pub world_size: Word,
    pub finalized_at: Word,
    /// The ticks that the wrapper adds to a call that it times.
    pub call_ticks: Word,
    /// How many slots and entries have ever been used, and how many calls were put into the ring.
    pub slots: Word,
    pub entries: Word,
    pub traced: Word,
    pub lost_entries: Word,
    /// Non-zero if a thread has been without its counter for some time.
    pub uncounted: Word,
    pub spare: [Word; 5],
}

/// The totals of a thread that calls MPI. Only that thread writes here. When it ends, the next
/// thread to take the slot continues from its totals.
#[repr(C)]
#[cfg_attr(not(wrapper), derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable))]
pub struct Slot {
    /// Zero if the slot is free.
    pub tid: Word,
    /// The operation that the thread is in, zero between calls, or [`Slot::AWAY`].
    pub operation: Word,
    pub application_ticks: Word,
    pub mpi_ticks: Word,
    /// The thread's instructions that were not the application's.
    pub excluded: Word,
    /// When the thread last entered or left a call, and its count of instructions then.
    pub since: Word,
    pub entered_instructions: Word,
    pub timed_calls: Word,
    pub untimed_polls: Word,
    pub spare: [Word; 7],
}

impl Slot {
    /// The slot's operation before `MPI_Init` and after `MPI_Finalize`.
    pub const AWAY: u64 = u64::MAX;
}

/// Three totals of one thread.
#[repr(C)]
#[cfg_attr(not(wrapper), derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable))]
pub struct Entry {
    /// A packed [`Key`], or zero until the entry is filled in.
    pub key: Word,
    /// The next entry in a hash chain. Only the wrapper uses it.
    pub next: Word,
    pub totals: [Word; 3],
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    /// One of [`total`].
    pub what: u8,
    pub operation: u16,
    pub number: u32,
}

pub mod total {
    /// Calls, ticks and instructions.
    pub const CALLS: u8 = 1;
    /// Messages and bytes. The key's number is the bit length of their size.
    pub const SIZE: u8 = 2;
    /// Messages and bytes. The key's number is the peer's rank in the world.
    pub const PEER: u8 = 3;
}

impl Key {
    pub const fn pack(self, slot: u16) -> u64 {
        (slot as u64) << 48
            | (self.what as u64) << 44
            | (self.operation as u64) << 32
            | self.number as u64
    }

    pub const fn unpack(word: u64) -> Self {
        Self {
            what: (word >> 44 & 15) as u8,
            operation: (word >> 32 & 0xfff) as u16,
            number: (word & 0xffff_ffff) as u32,
        }
    }
}

/// One call of the trace. A reader that falls a ring behind loses calls.
#[repr(C)]
#[cfg_attr(not(wrapper), derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable))]
pub struct Call {
    /// The call's number, counted from 1. It is written after the other fields.
    pub stamp: Word,
    /// A packed [`Key`] whose number is the peer. Its kind is [`total::PEER`] for a message of
    /// `MPI_Startall`, and [`total::CALLS`] for a call.
    pub key: Word,
    pub tid: Word,
    pub start: Word,
    pub ticks: Word,
    pub application_instructions: Word,
    pub bytes: Word,
}

/// The CPU's own clock. `clock_gettime` takes twice as long, and with some clocks a system call.
#[cfg(not(target_arch = "bpf"))]
#[inline]
#[expect(unsafe_code, reason = "an instruction that Rust has no safe form of")]
pub fn ticks() -> u64 {
    // SAFETY: the instruction only reads a register.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        core::arch::x86_64::_rdtsc()
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        let ticks;
        core::arch::asm!("mrs {}, cntvct_el0", out(reg) ticks, options(nomem, nostack));
        ticks
    }
}
