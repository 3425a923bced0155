//! Puts probes into one process, and takes them out.

use std::fs::File;
use std::hint::black_box;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use anyhow::{Context, Result};
use rustix::mount::{OpenTreeFlags, open_tree};
use trident_ebpf::mpi::{SAMPLED_POLLS, shape, with_rank};
use trident_mpi::signature::Signature;

use crate::sources::process::Mapping;

/// The probes are at these offsets of the file, and stay until the link is closed.
pub fn attach(
    program: &OwnedFd,
    (file, pid): (&File, u32),
    rank: u16,
    probes: impl IntoIterator<Item = (u64, Signature)>,
) -> io::Result<Option<OwnedFd>> {
    let probes: Vec<_> =
        probes.into_iter().map(|(at, signature)| (at, with_rank(rank, signature.0))).collect();
    if probes.is_empty() {
        return Ok(None);
    }
    // A link keeps its file's mount busy until a grace period after it is closed. So the link gets
    // a clone of the mount if the collector may make one, and the job's can be unmounted at any
    // time.
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH;
    let private_mount = open_tree(file, "", flags);
    let file = private_mount.as_ref().map_or(file.as_fd(), AsFd::as_fd);
    sys::attach_probes(program.as_fd(), (file, pid), &probes).map(Some)
}

/// Closing a link waits for a grace period, so each gets a thread and the waits overlap.
#[derive(Default)]
pub struct Closing(Vec<JoinHandle<()>>);

impl Closing {
    pub fn add(&mut self, link: Option<OwnedFd>) {
        let closer = thread::Builder::new().name("detach".to_owned()).stack_size(64 << 10);
        self.0.extend(link.and_then(|link| closer.spawn(move || drop(link)).ok()));
    }

    pub fn is_done(&self) -> bool {
        self.0.iter().all(JoinHandle::is_finished)
    }
}

/// The calibration's probe uses this rank number, which no rank gets.
pub const CALIBRATION_RANK: u16 = 0;
const CALLS: u64 = 100;
const ROUNDS: usize = 5;

/// Measures the nanoseconds that one probed call costs here, using a function of the collector.
pub fn calibrate(program: &OwnedFd) -> Result<u64> {
    let (pid, function) = (std::process::id(), sys::do_nothing as extern "C" fn());
    let address = function as usize as u64;
    let code =
        Mapping::all_of(pid).into_iter().find(|mapping| mapping.addresses.contains(&address));
    let code = code.context("cannot find our own code in /proc")?;
    let probe =
        (address - code.addresses.start + code.offset, Signature::new(SAMPLED_POLLS, shape::PLAIN));
    let program_file = File::open("/proc/self/exe")?;
    let link = attach(program, (&program_file, pid), CALIBRATION_RANK, [probe])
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
