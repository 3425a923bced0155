use core::arch::asm;

pub const REGISTERS: usize = 6;

/// Fills a page, whatever the kernel's size of those.
#[repr(C, align(4096))]
pub struct Page<T>(pub T);

pub mod call {
    pub const READ: usize = 0;
    pub const WRITE: usize = 1;
    pub const CLOSE: usize = 3;
    pub const MMAP: usize = 9;
    pub const MPROTECT: usize = 10;
    pub const MUNMAP: usize = 11;
    pub const MADVISE: usize = 28;
    pub const SOCKET: usize = 41;
    pub const CONNECT: usize = 42;
    pub const SENDMSG: usize = 46;
    pub const RECVMSG: usize = 47;
    pub const GETSOCKOPT: usize = 55;
    pub const FCNTL: usize = 72;
    pub const FTRUNCATE: usize = 77;
    pub const PRCTL: usize = 157;
    pub const GETTID: usize = 186;
    pub const EXIT_GROUP: usize = 231;
    pub const OPENAT: usize = 257;
    pub const PPOLL: usize = 271;
    pub const PRLIMIT: usize = 302;
    pub const SECCOMP: usize = 317;
    pub const MEMFD_CREATE: usize = 319;
}

/// The relocations that put a function's address into a word: absolute, for data, and for a call.
pub const ADDRESS_RELOCATIONS: [u32; 3] = [1, 6, 7];

/// The calling thread's own, which starts as zeros.
#[inline]
pub fn thread_storage() -> *const u8 {
    let address;
    // SAFETY: it only reads what the loader has set up.
    unsafe {
        asm!(
            "mov {0}, qword ptr [rip + trident_mpi_thread@gottpoff]",
            "add {0}, qword ptr fs:[0]",
            out(reg) address,
            options(nostack, readonly),
        );
    }
    address
}

pub unsafe fn system_call(number: usize, arguments: [usize; 6]) -> isize {
    let result;
    // SAFETY: the caller answers for what it does.
    unsafe {
        asm!(
            "syscall",
            inout("rax") number => result,
            in("rdi") arguments[0], in("rsi") arguments[1], in("rdx") arguments[2],
            in("r10") arguments[3], in("r8") arguments[4], in("r9") arguments[5],
            out("rcx") _, out("r11") _,
            options(nostack),
        );
    }
    result
}

/// Roughly: the clocks of servers lie between 2 and 4 GHz.
pub fn ticks_per_millisecond() -> u64 {
    3_000_000
}

/// The kernel must have allowed it, and given the counter's number. It waits for the instructions
/// before it.
#[inline]
pub unsafe fn read_counter(number: u32) -> u64 {
    let (low, high): (u32, u32);
    // SAFETY: see above.
    unsafe {
        asm!("lfence", "rdpmc", in("ecx") number, out("eax") low, out("edx") high, options(nostack));
    }
    u64::from(high) << 32 | u64::from(low)
}
