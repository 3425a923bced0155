//! `--mpi`: each rank's calls, from the [wrapper](wrapped) in it or else from [`probes`].

mod events;
mod jobs;
mod probes;
mod wrapped;

use std::{
    collections::{BTreeMap, HashSet},
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixListener},
    },
    sync::{Arc, LazyLock},
    time::Duration,
};

use anyhow::Result;
use nix::unistd::Uid;
use trident_core::model::{
    JobId, MpiCalls, Note, NoteCode, Record, Sample,
    mpi::{Kind, Rank},
};
use trident_mpi::{functions, protocol::NODE_SOCKETS};

use self::{jobs::Jobs, wrapped::Wrapped};
pub use self::{
    probes::{MapSizes, ProbeMaps, Probes, Probing, WatchedProcesses, library},
    wrapped::files::{Preload, write_wrapper},
};
use super::seating::{OwnerMap, whole_job};
use crate::plan::MpiPlan;

/// How often a running rank's totals are reported, unless its calls are traced.
const REPORT_EVERY: Duration = Duration::from_secs(10);
/// The most traced calls that are held until the end of an interval.
const MAX_TRACED: usize = 1 << 20;

/// The name and the kind of each operation, by its number.
static OPERATIONS: LazyLock<Vec<(Arc<str>, Kind)>> = LazyLock::new(|| {
    let functions = functions::all().map(|function| (function.to_string().into(), function.kind));
    std::iter::once((Rank::SAMPLED_POLLS.into(), Kind::Poll)).chain(functions).collect()
});

fn host_name() -> Arc<str> {
    rustix::system::uname().nodename().to_string_lossy().into()
}

/// What the kernel programs contribute when the collector runs as root.
pub struct Kernel {
    pub processes: Option<WatchedProcesses>,
    pub probing: Result<Probing>,
}

pub struct Mpi {
    wrapped: Option<Wrapped>,
    probing: Option<Probing>,
    /// Why ranks may go unmeasured. Every job gets this note.
    obstacle: Option<Note>,
    /// The live jobs that have had a record.
    known: HashSet<JobId>,
}

impl Mpi {
    /// For a command that will run as `user`. Also returns the folder that it should preload from.
    pub fn of_command(plan: MpiPlan, kernel: Option<Kernel>, user: Uid) -> (Self, Option<Preload>) {
        let (processes, probing) =
            kernel.map(|kernel| (kernel.processes, kernel.probing.ok())).unwrap_or_default();
        let helpers = (processes, probing.as_ref().map(Probing::handover));
        let started = Preload::make().and_then(|(preload, socket)| {
            Ok((Wrapped::start(socket, plan, Some(user), helpers)?, preload))
        });
        let obstacle = started.as_ref().err().map(|error| {
            let rest = if probing.is_some() { "only probed" } else { "not measured" };
            let text = format!("MPI calls are {rest}: the wrapper found no folder ({error:#}).");
            Note::new(NoteCode::MpiUnavailable, text)
        });
        let (wrapped, preload) = started.ok().unzip();
        (Self { wrapped, probing, obstacle, known: HashSet::new() }, preload)
    }

    /// For jobs that others start. If the kernel refuses probes, every job gets a note.
    pub fn of_node(plan: MpiPlan, Kernel { processes, probing }: Kernel) -> Self {
        let obstacle = probing.as_ref().err().map(|error| {
            let text = format!(
                "MPI calls are measured only in jobs that have the wrapper preloaded. Probes take \
                 Linux 6.6 or later, with uprobes; here {error:#}."
            );
            Note::new(NoteCode::MpiUnavailable, text)
        });
        let helpers = (processes, probing.as_ref().ok().map(Probing::handover));
        let bind = |name| UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?);
        let [first, others @ ..] = NODE_SOCKETS;
        let wrapped =
            (others.into_iter().fold(bind(first), |bound, name| bound.or_else(|_| bind(name))))
                .and_then(|socket| Wrapped::start(socket, plan, None, helpers))
                .inspect_err(|error| log::info!("not listening for MPI wrappers: {error}"));
        Self { wrapped: wrapped.ok(), probing: probing.ok(), obstacle, known: HashSet::new() }
    }

    /// Call this when the run begins.
    pub fn begin(&self) {
        self.probing.iter().for_each(Probing::begin);
    }

    pub fn obstacle(&self) -> Option<Note> {
        self.obstacle.clone()
    }

    /// Stops or restarts the counting of instructions. Calls are counted even while paused.
    pub fn set_paused(&self, is_paused: bool) {
        self.wrapped.iter().for_each(|wrapped| wrapped.set_paused(is_paused));
    }

    /// The records that go between `sample` and the `ends` of jobs. The job `other` has none.
    pub fn cut(
        &mut self,
        owners: &OwnerMap,
        other: Option<JobId>,
        sample: &Sample,
        ends: &[Record],
        last: bool,
    ) -> Result<Vec<Record>> {
        let mut records = BTreeMap::<_, MpiCalls>::new();
        for &(job, _) in &sample.jobs {
            if Some(job) != other && self.known.insert(job) {
                records.entry(job).or_default().obstacles.extend(self.obstacle());
            }
        }
        let ending = ends.iter().filter_map(whole_job).map(|job| job.id).collect();
        let jobs = Jobs { owners, known: &self.known, ending: &ending, last };
        self.probing.iter_mut().try_for_each(|probing| probing.close(&jobs, &mut records))?;
        self.wrapped.iter_mut().for_each(|wrapped| wrapped.close(&jobs, &mut records));
        self.known.retain(|job| !ending.contains(job));
        let record = |(job, calls)| Record::MpiCalls(MpiCalls { job, ..calls }.into());
        Ok(records.into_iter().map(record).collect())
    }
}
