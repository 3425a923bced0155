//! Measures what a probe costs on this machine, using a function of the collector.

use std::{fs::File, hint::black_box, os::fd::OwnedFd, time::Instant};

use anyhow::{Context, Result};
use trident_ebpf::mpi::{SAMPLED_POLLS, shape};
use trident_mpi::signature::Signature;

use super::links::{self, Closing};
use crate::sources::process::Mapping;

/// The calibration's probe uses this rank number, which no rank gets.
pub const CALIBRATION_RANK: u16 = 0;
const CALLS: u64 = 100;
const ROUNDS: usize = 5;

/// Returns the cost of one probed call, in nanoseconds.
pub fn measure(program: &OwnedFd) -> Result<u64> {
    let (pid, function) = (std::process::id(), sys::do_nothing as extern "C" fn());
    let address = function as usize as u64;
    let code =
        Mapping::all_of(pid).into_iter().find(|mapping| mapping.addresses.contains(&address));
    let code = code.context("cannot find our own code in /proc")?;
    let probe =
        (address - code.addresses.start + code.offset, Signature::new(SAMPLED_POLLS, shape::PLAIN));
    let program_file = File::open("/proc/self/exe")?;
    let link = links::attach(program, (&program_file, pid), CALIBRATION_RANK, [probe])
        .context("it refused a probe")?;
    let round = |_| {
        let start = Instant::now();
        (0..CALLS).for_each(|_| black_box(function)());
        start.elapsed()
    };
    let least = (0..ROUNDS).map(round).min().unwrap_or_default();
    Closing::default().add(link);
    Ok(u64::try_from(least.as_nanos())? / CALLS)
}
