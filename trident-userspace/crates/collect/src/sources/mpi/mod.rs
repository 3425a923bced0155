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
use trident_mpi::{functions, talk::NODE_SOCKETS};

use self::{jobs::Jobs, wrapped::Wrapped};
pub use self::{
    probes::{Census, Feed, Probes, Probing, Room, library},
    wrapped::files::{Preload, write_wrapper},
};
use super::seating::{OwnerMap, whole_job};
use crate::plan::MpiPlan;

/// How often the totals of a running rank are handed on, unless its calls are traced.
const EVERY: Duration = Duration::from_secs(10);
/// The calls that may wait for the end of an interval.
const MAX_TRACED: usize = 1 << 20;

/// Names and kinds, by their numbers.
static OPERATIONS: LazyLock<Vec<(Arc<str>, Kind)>> = LazyLock::new(|| {
    let functions = functions::all().map(|own| (own.to_string().into(), own.kind));
    std::iter::once((Rank::SAMPLED_POLLS.into(), Kind::Poll)).chain(functions).collect()
});

fn host_name() -> Arc<str> {
    rustix::system::uname().nodename().to_string_lossy().into()
}

/// What root's kernel programs add.
pub struct Kernel {
    pub census: Option<Census>,
    pub probing: Result<Probing>,
}

pub struct Mpi {
    wrapped: Option<Wrapped>,
    probing: Option<Probing>,
    /// For every job: why its ranks may go unmeasured.
    obstacle: Option<Note>,
    /// The live jobs that have had a record.
    known: HashSet<JobId>,
}

impl Mpi {
    /// For a command that will run as `user`, with the folder that it is to preload from.
    pub fn of_command(plan: MpiPlan, kernel: Option<Kernel>, user: Uid) -> (Self, Option<Preload>) {
        let (census, probing) =
            kernel.map(|own| (own.census, own.probing.ok())).unwrap_or_default();
        let helpers = (census, probing.as_ref().map(Probing::adopter));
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

    /// For jobs that others start. If the kernel refuses probes, that is a note.
    pub fn of_node(plan: MpiPlan, Kernel { census, probing }: Kernel) -> Self {
        let obstacle = probing.as_ref().err().map(|error| {
            let text = format!(
                "MPI calls are measured only in jobs that have the wrapper preloaded. Probes take \
                 Linux 6.6 or later, with uprobes; here {error:#}."
            );
            Note::new(NoteCode::MpiUnavailable, text)
        });
        let helpers = (census, probing.as_ref().ok().map(Probing::adopter));
        let bind = |name| UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?);
        let [first, others @ ..] = NODE_SOCKETS;
        let wrapped =
            (others.into_iter().fold(bind(first), |bound, name| bound.or_else(|_| bind(name))))
                .and_then(|socket| Wrapped::start(socket, plan, None, helpers))
                .inspect_err(|error| log::info!("not listening for MPI wrappers: {error}"));
        Self { wrapped: wrapped.ok(), probing: probing.ok(), obstacle, known: HashSet::new() }
    }

    /// The run begins.
    pub fn begin(&self) {
        self.probing.iter().for_each(Probing::begin);
    }

    pub fn obstacle(&self) -> Option<Note> {
        self.obstacle.clone()
    }

    /// Calls are still counted.
    pub fn set_paused(&self, is_paused: bool) {
        self.wrapped.iter().for_each(|own| own.set_paused(is_paused));
    }

    /// The records that go between `sample` and the `ends` of jobs. The job `other` has none.
    pub fn cut(
        &mut self,
        seating: &OwnerMap,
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
        let jobs = Jobs { seating, known: &self.known, ending: &ending, last };
        self.probing.iter_mut().try_for_each(|own| own.close(&jobs, &mut records))?;
        self.wrapped.iter_mut().for_each(|own| own.close(&jobs, &mut records));
        self.known.retain(|job| !ending.contains(job));
        let record = |(job, own)| Record::MpiCalls(MpiCalls { job, ..own }.into());
        Ok(records.into_iter().map(record).collect())
    }
}
