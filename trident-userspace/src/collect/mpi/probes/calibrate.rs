//! Measures what a probe costs here, on a function of our own.

use std::{fs::File, time::Instant};

use anyhow::{Context, Result};
use bytemuck::Zeroable;
use trident_ebpf::mpi::{Probe, Rank, SAMPLED_POLLS, shape};

use super::{
    Probes,
    board::Board,
    links::{Closing, Links},
    threads::Threads,
};
use crate::{collect::process::Mapping, sys};

/// The number that no rank gets.
pub const OWN_NUMBER: u16 = 0;
const CALLS: u64 = 100;
const ROUNDS: usize = 5;
/// Those that [`sys::call_nothing`] makes between two calls.
const LOOP_INSTRUCTIONS: u64 = 3;

/// Of the pair of probes on one call.
#[derive(Clone, Copy, Debug)]
pub struct Cost {
    pub ns: u64,
    /// In user mode, and outside the call.
    pub instructions: u64,
}

pub fn measure(probes: &Probes, board: &Board, threads: &mut Threads) -> Result<Cost> {
    let (pid, tid) = (std::process::id(), rustix::thread::gettid().as_raw_pid().cast_unsigned());
    let address = sys::do_nothing as *const () as u64;
    let code = Mapping::all_of(pid).into_iter().find(|own| own.addresses.contains(&address));
    let code = code.context("cannot find our own code in /proc")?;
    let probe =
        (address - code.addresses.start + code.offset, Probe::new(SAMPLED_POLLS, shape::PLAIN));
    board.write(OWN_NUMBER, 0, Rank { is_counted: 1, ..Rank::zeroed() });
    let own = File::open("/proc/self/exe")?;
    let links = Links::attach(probes, (&own, pid), OWN_NUMBER, [probe].into_iter())
        .context("it refused a probe")?;
    let thread = threads.enlist(OWN_NUMBER, tid, None);

    // A round's first call follows other work of ours, but the very first follows nothing.
    sys::call_nothing(CALLS);
    let between = board.read(OWN_NUMBER).application_instructions / (CALLS - 1);
    let round = |_| {
        let start = Instant::now();
        sys::call_nothing(CALLS);
        start.elapsed()
    };
    let least = (0..ROUNDS).map(round).min().unwrap_or_default();
    threads.dismiss(thread);
    if let Some(links) = links {
        Closing::default().add(links);
    }
    let ns = u64::try_from(least.as_nanos())? / CALLS;
    Ok(Cost { ns, instructions: between.saturating_sub(LOOP_INSTRUCTIONS) })
}
