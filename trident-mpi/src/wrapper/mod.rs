//! The library that is preloaded into a job, and counts its MPI calls.
//!
//! It runs in other people's processes, most of which never call MPI. So it has no runtime, takes
//! no lock, leaves `errno` alone, and imports only a few old symbols of the C library.
//!
//! From the top down: `trampolines` enter `calls`, which uses `hooks`, `startup`, `timing` and
//! `messages`. State is in `threads` and `rank`. At the bottom are `elf`, `system` and `arch`.

#![expect(unsafe_code, reason = "it works on a C program's memory, and on the loader's")]
#![expect(
    clippy::cast_possible_truncation,
    clippy::cast_possible_wrap,
    clippy::cast_sign_loss,
    reason = "arguments come as whole registers, and the machine has 64 bits"
)]

mod arch;
mod bytes;
mod calls;
mod children;
mod collectors;
mod counter;
mod elf;
mod environment;
mod handles;
mod hooks;
mod libc;
mod library;
mod messages;
mod nesting;
mod next;
mod polls;
mod pthreads;
mod random;
mod rank;
mod recorder;
mod startup;
mod stretches;
mod system;
mod threads;
mod timing;
mod trampolines;
mod visibility;

use core::sync::atomic::Ordering::{Acquire, Release};

use crate::shared_totals::Word;
use crate::signature::{Signature, shape};

/// One of MPI's functions under one of its names.
struct Export {
    signature: Signature,
    /// The offset of the name in `NAMES`. A pointer would need a relocation in every process.
    name_at: u16,
    /// An upper bound on the number of arguments.
    arguments: u8,
}

// `NAMES`, `EXPORTS` and a stub for each. The polls come first, and `PMPI_X` follows `MPI_X`.
include!(env!("TRIDENT_MPI_EXPORTS"));

/// After the exports' numbers come those of the stubs for calibration and for a thread's start, and
/// then those of the [`hooks`].
const CALIBRATION: usize = EXPORTS.len();
const NEW_THREAD: usize = CALIBRATION + 1;
/// The calibration's calls count under an operation that no function has.
const CALIBRATION_EXPORT: Export =
    Export { signature: Signature::new(1023, shape::PLAIN), name_at: 0, arguments: 0 };

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn start() {
        libc::find_all();
        environment::hide_wrapper();
        visibility::start();
    }
    start
};

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    system::fail(b"trident-bpf: a fault in the MPI wrapper\n")
}

/// Operations on a word that one thread writes and others may read. None is a locked instruction.
trait SingleWriter {
    fn get(&self) -> u64;
    fn set(&self, value: u64);

    fn increase(&self, amount: u64) {
        self.set(self.get().wrapping_add(amount));
    }
}

impl SingleWriter for Word {
    fn get(&self) -> u64 {
        self.load(Acquire)
    }

    fn set(&self, value: u64) {
        self.store(value, Release);
    }
}
