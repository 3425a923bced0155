//! A loop of an exactly known number of instructions.

use std::arch::asm;

use anyhow::{Context, Result, ensure};

pub fn in_two_functions(first: u64, second: u64) -> Result<()> {
    first_loop(first).and_then(|()| second_loop(second))
}

#[inline(never)]
fn first_loop(count: u64) -> Result<()> {
    execute(count).context("in the first")
}

#[inline(never)]
fn second_loop(count: u64) -> Result<()> {
    execute(count).context("in the second")
}

#[expect(unsafe_code, reason = "only assembly has a known number of instructions")]
pub fn execute(count: u64) -> Result<()> {
    ensure!(count > 0 && count.is_multiple_of(2), "the loop is two instructions long");
    // SAFETY: it changes only its own register and the flags.
    unsafe {
        #[cfg(target_arch = "aarch64")]
        asm!("2: subs {0}, {0}, #1", "b.ne 2b", inout(reg) count / 2 => _, options(nomem, nostack));
        #[cfg(target_arch = "x86_64")]
        asm!("2: dec {0}", "jnz 2b", inout(reg) count / 2 => _, options(nomem, nostack));
    }
    Ok(())
}
