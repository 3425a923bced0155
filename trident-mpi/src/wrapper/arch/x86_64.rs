use core::arch::asm;

pub const REGISTERS: usize = 6;

/// Aligned to fill a page of the largest size that the kernel may use.
#[repr(C, align(4096))]
pub struct Page<T>(pub T);

/// The relocations that put a function's address into a word: absolute, for data, and for a call.
pub const ADDRESS_RELOCATIONS: [u32; 3] = [1, 6, 7];

/// The address of the calling thread's storage, which starts as zeros.
#[inline]
pub fn thread_storage() -> *const u8 {
    let address;
    // SAFETY: the instructions only read what the loader has set up.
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
    // SAFETY: the caller is responsible for what the system call does.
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

/// Reads a hardware counter once all earlier instructions have completed. The kernel must have
/// allowed that, and given the counter's number.
#[inline]
pub unsafe fn read_counter(number: u32) -> u64 {
    let (low, high): (u32, u32);
    // SAFETY: the caller ensures that user mode may read the counter.
    unsafe {
        asm!("lfence", "rdpmc", in("ecx") number, out("eax") low, out("edx") high, options(nostack));
    }
    u64::from(high) << 32 | u64::from(low)
}
