use core::arch::asm;

pub const REGISTERS: usize = 8;

/// Aligned to fill a page of the largest size that the kernel may use.
#[repr(C, align(65536))]
pub struct Page<T>(pub T);

/// The relocations that put a function's address into a word: absolute, for data, and for a call.
pub const ADDRESS_RELOCATIONS: [u32; 3] = [257, 1025, 1026];

/// The address of the calling thread's storage, which starts as zeros.
#[inline]
pub fn thread_storage() -> *const u8 {
    let address;
    // SAFETY: the instructions only read what the loader has set up.
    unsafe {
        asm!(
            "adrp {0}, :gottprel:trident_mpi_thread",
            "ldr {0}, [{0}, :gottprel_lo12:trident_mpi_thread]",
            "mrs {1}, tpidr_el0",
            "add {0}, {0}, {1}",
            out(reg) address,
            out(reg) _,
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
            "svc 0",
            in("x8") number,
            inout("x0") arguments[0] => result, in("x1") arguments[1], in("x2") arguments[2],
            in("x3") arguments[3], in("x4") arguments[4], in("x5") arguments[5],
            options(nostack),
        );
    }
    result
}

pub fn ticks_per_millisecond() -> u64 {
    let hertz: u64;
    // SAFETY: the instruction only reads a register.
    unsafe { asm!("mrs {}, cntfrq_el0", out(reg) hertz, options(nomem, nostack)) };
    hertz / 1000
}

/// Reads a hardware counter once all earlier instructions have completed. The kernel must have
/// allowed that, and given the counter's number.
#[inline]
pub unsafe fn read_counter(number: u32) -> u64 {
    let value;
    // Each counter has an instruction of its own. After the general ones come those of cycles and,
    // from Armv9.4 on, of instructions.
    // SAFETY: the caller ensures that user mode may read the counter. The jump stays in the table.
    unsafe {
        asm!(
            "isb",
            "adr {0}, 2f",
            "add {0}, {0}, {1}, lsl 3",
            "br {0}",
            "2:",
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30",
            "mrs {0}, pmevcntr\\n\\()_el0",
            "b 3f",
            ".endr",
            "mrs {0}, pmccntr_el0",
            "b 3f",
            "mrs {0}, s3_3_c9_c4_0",
            "3:",
            out(reg) value,
            in(reg) u64::from(number.min(32)),
            options(nostack),
        );
    }
    value
}
