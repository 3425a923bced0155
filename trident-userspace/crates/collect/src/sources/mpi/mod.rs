//! `--mpi`: each rank's calls, from the [wrapper](wrapped) in it or else from [`probes`].

mod events;
mod jobs;
mod probes;
mod wrapped;

use std::collections::{BTreeMap, HashSet};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::Result;
use nix::unistd::Uid;
use trident_core::model::mpi::{Kind, Rank};
use trident_core::model::{Interval, JobId, MpiCalls, Note, NoteCode};
use trident_mpi::functions;
use trident_mpi::protocol::NODE_SOCKETS;

pub use self::events::WatchedProcesses;
use self::jobs::Jobs;
pub use self::probes::{MapSizes, ProbeMaps, Probes, Probing, library};
use self::wrapped::Wrapped;
pub use self::wrapped::files::{Preload, write_wrapper};
use super::{JobIndex, Setup, Source};
use crate::jobs::Target;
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
    fn of_command(plan: MpiPlan, kernel: Option<Kernel>, user: Uid) -> (Self, Option<Preload>) {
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
    fn of_node(plan: MpiPlan, Kernel { processes, probing }: Kernel) -> Self {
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
}

impl Source for Mpi {
    fn open(setup: &mut Setup) -> Result<Option<Self>> {
        let (Some(plan), kernel) = (setup.plan.mpi, setup.mpi_kernel.take()) else {
            return Ok(None);
        };
        let mpi = if let Target::Command(_) = setup.target {
            let (mpi, preload) = Self::of_command(plan, kernel, setup.user);
            setup.preload = preload;
            Some(mpi)
        } else {
            kernel.map(|kernel| Self::of_node(plan, kernel))
        };
        setup.plan.notes.extend(mpi.iter().filter_map(|mpi| mpi.obstacle.clone()));
        Ok(mpi)
    }

    fn begin(&mut self) {
        self.probing.iter().for_each(Probing::begin);
    }

    /// The job `other` gets no record.
    fn read(&mut self, interval: &mut Interval, index: &JobIndex) -> Result<()> {
        let mut records = BTreeMap::<_, MpiCalls>::new();
        for &(job, _) in &interval.sample.jobs {
            if Some(job) != index.owners.other && self.known.insert(job) {
                records.entry(job).or_default().obstacles.extend(self.obstacle.clone());
            }
        }
        let ending = interval.after.ended_jobs().collect();
        let (owners, last) = (&index.owners, index.is_last);
        let jobs = Jobs { owners, known: &self.known, ending: &ending, last };
        self.probing.iter_mut().try_for_each(|probing| probing.close(&jobs, &mut records))?;
        self.wrapped.iter_mut().for_each(|wrapped| wrapped.close(&jobs, &mut records));
        self.known.retain(|job| !ending.contains(job));
        let calls = records.into_iter().map(|(job, calls)| MpiCalls { job, ..calls });
        interval.after.mpi_calls.extend(calls);
        Ok(())
    }

    /// Calls are still counted, but not the instructions between them.
    fn pause(&mut self) {
        self.wrapped.iter().for_each(|wrapped| wrapped.set_paused(true));
    }

    fn resume(&mut self) -> Result<()> {
        self.wrapped.iter().for_each(|wrapped| wrapped.set_paused(false));
        Ok(())
    }
}
