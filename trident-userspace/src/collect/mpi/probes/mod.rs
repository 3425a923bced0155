//! `--mpi`: probes on the MPI library of each of a job's processes.
//!
//! The [`sentry`] sees a process map its library and holds it still, while the [`finder`] has it
//! [`examine`]d and probed. The kernel programs add up its calls, and at the end of an interval the
//! [`ledger`] makes records of that.

mod board;
mod calibrate;
mod examine;
mod finder;
mod functions;
mod ledger;
pub mod library;
mod links;
mod polls;
mod ranks;
mod sentry;
mod threads;
mod totals;

use std::{
    collections::{BTreeMap, HashSet},
    hash::Hasher,
    os::fd::OwnedFd,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread::JoinHandle,
    time::Duration,
};

use anyhow::Result;
use aya::maps::{HashMap, MapData, RingBuf};
use bytemuck::Zeroable;
use rustix::event::{EventfdFlags, eventfd};
use trident_ebpf::mpi::{Enlisted, Handle, Key, MOST_RANKS, Rank, Thread};

use self::{
    board::Board,
    calibrate::OWN_NUMBER,
    finder::Finder,
    ledger::Ledger,
    library::Findings,
    ranks::Ranks,
    threads::Threads,
    totals::{Rows, Totals},
};
use super::Jobs;
use crate::{
    collect::seating::{Seating, whole_job},
    model::{JobId, Note, Record, Sample, mpi::MpiCalls},
    plan::{MpiPlan, MpiRequest},
    sys::Plain,
};

/// How long the collector's end waits for the probes to be taken out.
const LAST_PATIENCE: Duration = Duration::from_mins(1);

/// The sizes of the kernel's tables.
#[derive(Clone, Copy)]
pub struct Room {
    pub ranks: u32,
    pub threads: u32,
    pub entries: u32,
    pub trace_bytes: u32,
}

impl Room {
    pub const NONE: Self = Self { ranks: 1, threads: 1, entries: 1, trace_bytes: 1 };

    pub fn new(cpus: usize, request: MpiRequest) -> Self {
        let cpus = u32::try_from(cpus).unwrap_or(u32::MAX).min(1 << 12).next_power_of_two();
        let ranks = (cpus * 8).clamp(1024, MOST_RANKS);
        let trace_bytes = if request.trace { cpus.clamp(16, 256) << 19 } else { 1 };
        Self { ranks, threads: ranks * 8, entries: cpus.clamp(32, 512) << 12, trace_bytes }
    }
}

/// The kernel programs.
pub struct Probes {
    pub call: OwnedFd,
    pub back: OwnedFd,
    pub tick: OwnedFd,
    pub census: OwnedFd,
}

/// The programs, and their maps.
pub struct Feed {
    pub probes: Probes,
    pub room: Room,
    pub ranks: MapData,
    pub counters: MapData,
    pub enlisted: HashMap<MapData, u32, Plain<Enlisted>>,
    pub threads: HashMap<MapData, u64, Plain<Thread>>,
    pub handles: HashMap<MapData, u64, Plain<Handle>>,
    pub totals: HashMap<MapData, Plain<Key>, [u64; 3]>,
    pub trace: RingBuf<MapData>,
    /// None without hardware counters.
    pub rows: Rows,
}

/// What the threads share.
struct Common {
    probes: Arc<Probes>,
    findings: Findings,
    /// How every rank starts.
    template: Rank,
    /// Every call is probed, whatever that costs or risks.
    is_exact: bool,
    /// Never held over a call that a job can make block.
    ranks: Mutex<Ranks>,
}

impl Common {
    fn ranks(&self) -> MutexGuard<'_, Ranks> {
        self.ranks.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Probing {
    common: Arc<Common>,
    ledger: Ledger,
    stop: OwnedFd,
    finder: Option<JoinHandle<()>>,
}

pub struct Mpi {
    /// Or why not.
    probing: Result<Probing, Note>,
    /// The live jobs that have had a record.
    known: HashSet<JobId>,
}

impl Mpi {
    /// If the kernel refuses, that is a note, and all else is counted.
    pub fn start(feed: Result<Feed>, plan: MpiPlan, cpus: &[u32], notes: &mut Vec<Note>) -> Self {
        let probing = feed.and_then(|feed| Probing::start(feed, plan, cpus)).map_err(|error| {
            let text = format!(
                "MPI calls are not measured. That takes Linux 6.6 or later, with uprobes; here {error:#}."
            );
            Note::new("mpi_unavailable", text)
        });
        notes.extend(probing.as_ref().err().cloned());
        Self { probing, known: HashSet::new() }
    }

    /// Calls are still counted.
    pub fn set_paused(&self, is_paused: bool) {
        self.probing.iter().for_each(|own| own.common.ranks().set_paused(is_paused));
    }

    /// The records that go between `sample` and the `ends` of jobs. The job `other` has none.
    pub fn cut(
        &mut self,
        seating: &Seating,
        other: Option<JobId>,
        sample: &Sample,
        ends: &[Record],
        last: bool,
    ) -> Result<Vec<Record>> {
        let mut records = BTreeMap::<_, MpiCalls>::new();
        for &(job, _) in &sample.jobs {
            if Some(job) != other && self.known.insert(job) {
                records
                    .entry(job)
                    .or_default()
                    .obstacles
                    .extend(self.probing.as_ref().err().cloned());
            }
        }
        let ending = ends.iter().filter_map(whole_job).map(|job| job.id).collect();
        if let Ok(Probing { common, ledger, .. }) = &mut self.probing {
            let jobs = Jobs { seating, known: &self.known, ending: &ending, last };
            ledger.close(&mut common.ranks(), &jobs, &mut records)?;
        }
        self.known.retain(|job| !ending.contains(job));
        Ok(records
            .into_iter()
            .map(|(job, own)| Record::MpiCalls(MpiCalls { job, ..own }.into()))
            .collect())
    }
}

impl Probing {
    fn start(feed: Feed, plan: MpiPlan, cpus: &[u32]) -> Result<Self> {
        let (probes, board) = (Arc::new(feed.probes), Board::map(&feed.ranks, feed.room.ranks)?);
        let mut threads = Threads {
            counters: feed.counters,
            enlisted: feed.enlisted,
            states: feed.threads,
            instructions: plan.instructions,
            free: (1..feed.room.threads).rev().collect(),
            is_paused: false,
        };
        let cost = calibrate::measure(&probes, &board, &mut threads)?;
        log::info!("a probed call costs {cost:?}");
        let host: Arc<str> = rustix::system::uname().nodename().to_string_lossy().into();
        // Ranks that can share memory run on one kernel.
        let mut hasher = twox_hash::XxHash64::default();
        hasher.write(procfs::sys::kernel::random::boot_id()?.as_bytes());
        let template = Rank {
            host: hasher.finish(),
            is_traced: plan.request.trace.into(),
            is_counted: plan.instructions.is_some().into(),
            probe_instructions: cost.instructions,
            one_in: (!feed.rows.is_empty()).into(),
            ..Rank::zeroed()
        };
        let numbers = (OWN_NUMBER + 1..feed.room.ranks.try_into()?).rev().collect();
        let ranks = Ranks::new((board, numbers), probes.clone(), threads, feed.trace).into();
        let common = Arc::new(Common {
            probes,
            findings: Findings::default(),
            template,
            is_exact: plan.request.exact,
            ranks,
        });
        let stop = eventfd(0, EventfdFlags::CLOEXEC)?;
        let news = sentry::start(common.probes.clone(), cpus, &stop)?;
        let finder = Finder::start(common.clone(), news)?;
        let totals = Totals::new(feed.totals);
        let ledger = Ledger::new(totals, feed.handles, feed.rows, (cost, host), plan.request.trace);
        Ok(Self { common, ledger, stop, finder: Some(finder) })
    }
}

impl Drop for Probing {
    fn drop(&mut self) {
        let _ = rustix::io::write(&self.stop, &1_u64.to_ne_bytes());
        let _ = self.finder.take().map(JoinHandle::join);
        self.common.ranks().close(LAST_PATIENCE);
    }
}
