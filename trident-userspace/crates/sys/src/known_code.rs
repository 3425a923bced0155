//! Code whose instructions are known exactly, for validating counters and calibrating probes.

use std::arch::{asm, naked_asm};

/// Runs a loop of two instructions `iterations` times, and at least once.
pub fn count_down(iterations: u64) {
    let iterations = iterations.max(1);
    // SAFETY: the code changes only its operands and the flags.
    unsafe {
        #[cfg(target_arch = "aarch64")]
        asm!("2: subs {0}, {0}, #1", "b.ne 2b", inout(reg) iterations => _, options(nomem, nostack));
        #[cfg(target_arch = "x86_64")]
        asm!("2: dec {0}", "jnz 2b", inout(reg) iterations => _, options(nomem, nostack));
    }
}

/// An empty function to attach a probe to. It starts with a compiler's usual prologue.
#[unsafe(naked)]
pub extern "C" fn do_nothing() {
    #[cfg(target_arch = "aarch64")]
    naked_asm!("stp x29, x30, [sp, #-16]!", "ldp x29, x30, [sp], #16", "ret");
    #[cfg(target_arch = "x86_64")]
    naked_asm!("push rbp", "pop rbp", "ret");
}

/// Branches `iterations` times, and at least once, on a bit of a xorshift generator. Returns the
/// generator's new state. In Rust, the compiler would replace the branch by a conditional move.
pub fn branch_at_random(mut state: u64, iterations: u64) -> u64 {
    let iterations = iterations.max(1);
    // SAFETY: the code changes only its operands and the flags.
    unsafe {
        #[cfg(target_arch = "aarch64")]
        asm!(
            "2: eor {x}, {x}, {x}, lsl #13", "eor {x}, {x}, {x}, lsr #7",
            "eor {x}, {x}, {x}, lsl #17",
            "tbz {x}, #63, 3f", "nop",
            "3: subs {n}, {n}, #1", "b.ne 2b",
            x = inout(reg) state, n = inout(reg) iterations => _, options(nomem, nostack),
        );
        #[cfg(target_arch = "x86_64")]
        asm!(
            "2: mov {t}, {x}", "shl {t}, 13", "xor {x}, {t}",
            "mov {t}, {x}", "shr {t}, 7", "xor {x}, {t}",
            "mov {t}, {x}", "shl {t}, 17", "xor {x}, {t}",
            "jns 3f", "nop",
            "3: dec {n}", "jnz 2b",
            x = inout(reg) state, n = inout(reg) iterations => _, t = out(reg) _,
            options(nomem, nostack),
        );
    }
    state
}
