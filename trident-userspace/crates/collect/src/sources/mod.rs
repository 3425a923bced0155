//! The sources of counts, one file or folder each.

pub mod cost;
pub mod energy;
#[cfg(test)]
mod example;
pub mod inherited;
mod kernel_file;
pub mod mpi;
pub mod node;
mod process;
mod readings;
pub mod seating;
pub mod stacks;
pub mod tasks;
pub mod uncore;
pub mod usage;

use std::{
    borrow::Cow,
    sync::{Mutex, MutexGuard, PoisonError},
};

use crate::host::perf::Encoding;

/// In user and kernel mode, which is what the kernel also keeps for each task.
const PAGE_FAULTS: Encoding =
    Encoding { pmu_type: 1, config: [2, 0, 0], exclude_user: false, exclude_kernel: false };

/// Locks `mutex`, even if a thread panicked while it held it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Why counters could not be opened, in the user's terms.
fn refusal(event: &impl std::fmt::Display, cpu: u32, cause: &std::io::Error) -> String {
    let remedy = match cause.raw_os_error() {
        Some(libc::EACCES | libc::EPERM) => {
            "it takes CAP_PERFMON, and a security policy that allows perf_event_open"
        }
        Some(libc::EMFILE | libc::ENFILE) => {
            "raise the limit on open files (`ulimit -n`), or count fewer events"
        }
        Some(libc::EBUSY) => "another tool has the PMU to itself",
        _ => "this CPU or kernel does not offer it in that form",
    };
    format!("the kernel refused to count {event} on CPU {cpu} ({cause}): {remedy}")
}

/// A task's name, from the words that the kernel programs keep it in.
fn task_name(comm: &[u64; 2]) -> Cow<'_, str> {
    let bytes = bytemuck::bytes_of(comm);
    String::from_utf8_lossy(bytes.split(|byte| *byte == 0).next().unwrap_or(bytes))
}

/// `amount` times a factor that is not negative, and exactly `amount` when that is 1.
#[expect(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    clippy::float_cmp,
    reason = "see above"
)]
fn scaled(amount: u64, factor: f64) -> u64 {
    if factor == 1.0 { amount } else { (amount as f64 * factor).round() as u64 }
}
