//! The sources of counts, one file or folder each.
//!
//! Either [`tasks`] or, without privilege, [`inherited`] finds the jobs and counts their tasks. Every
//! other source implements [`Source`], stands in [`SOURCES`], and adds to the interval after that.

mod cost;
mod energy;
#[cfg(test)]
mod example;
pub mod inherited;
mod kernel_file;
pub mod mpi;
pub mod node;
pub mod owners;
mod process;
mod reader;
mod readings;
pub mod stacks;
pub mod tasks;
mod uncore;
pub mod usage;

use std::borrow::Cow;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use nix::unistd::Uid;
use tokio::time::Instant;
use trident_core::model::{Group, Interval, LiveJobs};

pub use self::reader::{Options, Sources};
use crate::host::Machine;
use crate::host::perf::Encoding;
use crate::jobs::Target;
use crate::plan::Plan;

/// In the order in which they are opened and read. A source can use what those before it have read.
pub const SOURCES: &[SourceKind] = &[
    kind::<mpi::Mpi>(),
    kind::<uncore::Uncore>(),
    kind::<node::Rapl>(),
    kind::<node::Meters>(),
    kind::<node::Devices<node::Disks>>(),
    kind::<node::Devices<node::Ethernet>>(),
    kind::<node::Devices<node::InfiniBand>>(),
    kind::<usage::Usage>(),
    kind::<energy::Shares>(),
];

/// The counting thread calls a source, so anything that can block needs a thread of its own.
#[expect(unused_variables, reason = "the names document the arguments")]
pub trait Source {
    /// Returns `None` if there is nothing to count here.
    fn open(setup: &mut Setup) -> Result<Option<Self>>
    where
        Self: Sized;

    /// What `doctor` says of this source.
    fn checks() -> &'static [SourceCheck]
    where
        Self: Sized,
    {
        &[]
    }

    /// The series that it adds to each job.
    fn job_groups(&self) -> Vec<Arc<Group>> {
        Vec::new()
    }

    /// The series that it adds to the node.
    fn node_groups(&self) -> Vec<Arc<Group>> {
        Vec::new()
    }

    /// The run begins: whatever was counted until now is dropped.
    fn begin(&mut self) {}

    /// Adds what it has counted since the last call.
    fn read(&mut self, interval: &mut Interval, jobs: &JobIndex) -> Result<()>;

    /// Closes its perf events, so that another tool can have the PMUs.
    fn pause(&mut self) {}

    fn resume(&mut self) -> Result<()> {
        Ok(())
    }

    /// Intervals have this `length` from `start` on.
    fn set_interval(&mut self, start: Instant, length: Duration) {}

    /// When it wants [`Self::tick`] to be called, if it has work between two reads.
    fn due(&self) -> Option<Instant> {
        None
    }

    fn tick(&mut self) {}
}

type Open = fn(&mut Setup) -> Result<Option<Box<dyn Source>>>;

pub struct SourceKind {
    open: Open,
    pub checks: fn() -> &'static [SourceCheck],
}

const fn kind<S: Source + 'static>() -> SourceKind {
    SourceKind { open: |setup| Ok(S::open(setup)?.map(|it| Box::new(it) as _)), checks: S::checks }
}

/// One line of `doctor`, which passes if a trial run measures any of the `metrics`.
pub struct SourceCheck {
    pub name: &'static str,
    pub metrics: &'static [&'static str],
    pub remedy: &'static str,
}

/// What a source is opened with.
pub struct Setup<'a> {
    pub target: &'a Target,
    /// Where sysfs is. A test or a rehearsal gives another folder.
    pub sysfs: &'a Path,
    pub machine: &'a Machine,
    /// A source adds its notes, and the events that it cannot count.
    pub plan: &'a mut Plan,
    /// The user that a command will run as.
    pub user: Uid,
    pub cpus: u32,
    /// The node's groups of the sources that are open already.
    pub node_groups: Vec<Arc<Group>>,
    /// The kernel programs' side of `--mpi`, and the wrapper for the command to preload.
    mpi_kernel: Option<mpi::Kernel>,
    preload: Option<mpi::Preload>,
}

/// The jobs of the interval that is being read, shared by all sources.
pub struct JobIndex {
    /// It includes the jobs and tasks that begin or end in this interval, and finds a job by pid.
    pub live: LiveJobs,
    /// Set only if a source takes its counts from the kernel programs.
    pub owners: owners::OwnerMap,
    pub exits: usage::Exits,
    /// The pid of the command, once it has been started.
    pub command: Option<u32>,
    /// No interval follows this one.
    pub is_last: bool,
}

/// Limits to the time for which a group of counters counts, where groups take turns.
pub const SHORTEST_TURN: Duration = Duration::from_millis(5);
const LONGEST_TURN: Duration = Duration::from_secs(1);

/// The length of each of the `turns` in a `round`, or `None` if nothing takes turns.
pub fn turn_length(round: Duration, turns: usize) -> Option<Duration> {
    let turn = round / u32::try_from(turns).ok().filter(|turns| *turns > 1)?;
    Some(turn.clamp(SHORTEST_TURN, LONGEST_TURN))
}

/// Page faults in both user and kernel mode, like the count that the kernel keeps for each task.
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

/// A task's name, from the two 64-bit words in which the kernel programs keep it.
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
