//! The validation kernels: small programs whose counts are known beforehand.

use std::hint::black_box;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, anyhow};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// The name of the thread that does the known work. The main thread does the preparation.
pub const THREAD: &str = "kernel";

const PAGES: usize = 10_000;
const INSTRUCTIONS: u64 = 400_000_000;
const CPU_TIME: Duration = Duration::from_millis(300);
/// Long enough for every group to have several turns on the counters.
const LENGTH: Duration = Duration::from_secs(4);
/// The iterations of a loop between two readings of the clock.
const BATCH: u64 = 1 << 20;
const WORDS_IN_A_LINE: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Kernel {
    /// Touches a known number of fresh pages
    Faults,
    /// Spins for a known CPU time
    CpuTime,
    /// Runs a known number of instructions
    Instructions,
    /// Copies known bytes between buffers that no cache holds
    Copy,
    /// Follows pointers through such a buffer
    Chase,
    /// Takes branches at random
    Branches,
}

impl Kernel {
    /// Returns the work done: pages, nanoseconds, instructions, bytes written, loads or branches.
    pub fn run(self) -> Result<u64> {
        match self {
            Self::Faults => {
                // One fault must not map many pages.
                rustix::thread::disable_transparent_huge_pages(true)?;
                let size = rustix::param::page_size();
                let mut pages = vec![0_u8; (PAGES + 1) * size];
                on_own_thread(|| {
                    // The allocator has already touched the first page.
                    pages.iter_mut().step_by(size).skip(1).for_each(|byte| *byte = 1);
                    black_box(&pages);
                    PAGES as u64
                })
            }
            Self::CpuTime => on_own_thread(|| {
                let used = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime));
                while used().is_ok_and(|used| used < CPU_TIME) {
                    sys::count_down(BATCH);
                }
                CPU_TIME.subsec_nanos().into()
            }),
            Self::Instructions => on_own_thread(|| {
                sys::count_down(INSTRUCTIONS / 2);
                INSTRUCTIONS
            }),
            Self::Copy => {
                let size = beyond_the_caches();
                let (from, mut to) = (vec![1_u8; size], vec![2_u8; size]);
                let rounds =
                    on_own_thread(|| repeat(|| black_box(&mut to).copy_from_slice(&from)))?;
                // Filling the two buffers wrote them too.
                Ok((rounds + 2) * size as u64)
            }
            Self::Chase => {
                let links = cycle(beyond_the_caches() / (8 * WORDS_IN_A_LINE));
                let mut at = 0;
                let follow = || at = black_box((0..BATCH).fold(at, |at, _| links[at]));
                on_own_thread(|| BATCH * repeat(follow))
            }
            Self::Branches => {
                let mut state = 0x9e37_79b9_7f4a_7c15;
                on_own_thread(|| BATCH * repeat(|| state = sys::branch_at_random(state, BATCH)))
            }
        }
    }
}

fn on_own_thread(work: impl FnOnce() -> u64 + Send) -> Result<u64> {
    thread::scope(|scope| {
        let thread = thread::Builder::new().name(THREAD.to_owned()).spawn_scoped(scope, work)?;
        thread.join().map_err(|_| anyhow!("the kernel's thread panicked"))
    })
}

/// Returns how many rounds there was time for.
fn repeat(mut round: impl FnMut()) -> u64 {
    let (start, mut rounds) = (Instant::now(), 0);
    while start.elapsed() < LENGTH {
        round();
        rounds += 1;
    }
    rounds
}

/// A buffer's size: four times the last-level cache, as a power of two from 256 MiB to 2 GiB.
fn beyond_the_caches() -> usize {
    let size = fs::read_to_string("/sys/devices/system/cpu/cpu0/cache/index3/size");
    let kibibytes = size.unwrap_or_default().trim().trim_end_matches('K').parse().unwrap_or(0);
    usize::next_power_of_two(4 * 1024 * kibibytes).clamp(1 << 28, 1 << 31)
}

/// The first word of each cache line holds the index of the next. By the Hull-Dobell theorem they
/// form one cycle if `lines` is a power of two.
pub(super) fn cycle(lines: usize) -> Vec<usize> {
    let mut words = vec![0; lines * WORDS_IN_A_LINE];
    for (line, next) in words.iter_mut().step_by(WORDS_IN_A_LINE).enumerate() {
        *next = (line * 1_664_525 + 1_013_904_223) % lines * WORDS_IN_A_LINE;
    }
    words
}
