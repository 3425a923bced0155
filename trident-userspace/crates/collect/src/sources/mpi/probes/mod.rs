//! Probes on the entries of the MPI library in each of a job's processes.
//!
//! The [`finder`] sees a process map its library, and has it [`examine`]d and probed while it keeps
//! running. The kernel programs add up its calls and sample its time, and at the end of an interval
//! [`report`] turns that into records. A process that the wrapper counts goes through [`handover`].

mod code;
mod examine;
mod finder;
mod handover;
pub mod library;
mod links;
mod ranks;
mod report;
mod threads;
mod totals;

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::Result;
use aya::maps::{HashMap, MapData, RingBuf};
use bytemuck::Zeroable;
use sys::Plain;
use trident_core::model::JobId;
use trident_core::model::mpi::MpiCalls;
use trident_ebpf::mpi::{Key, MAX_RANKS, Message, Rank, Thread};

use self::finder::Finder;
pub use self::handover::Handover;
use self::library::Findings;
use self::links::CALIBRATION_RANK;
use self::ranks::{ProbedRanks, RankMap};
use self::report::Reporter;
use self::threads::Threads;
use self::totals::{Rows, Totals};
use super::Jobs;
use super::events::WatchedProcesses;
use crate::plan::MpiRequest;
use crate::sources::lock;

/// How long the collector waits at its exit for the probes to be removed.
const DETACH_TIMEOUT: Duration = Duration::from_mins(1);

/// The sizes of the kernel's maps.
#[derive(Clone, Copy)]
pub struct MapSizes {
    pub ranks: u32,
    pub threads: u32,
    pub entries: u32,
    pub trace_bytes: u32,
}

impl MapSizes {
    pub const NONE: Self = Self { ranks: 1, threads: 1, entries: 1, trace_bytes: 1 };

    pub fn new(cpus: usize, request: MpiRequest) -> Self {
        let cpus = u32::try_from(cpus).unwrap_or(u32::MAX).min(1 << 12).next_power_of_two();
        let ranks = (cpus * 8).clamp(1024, MAX_RANKS);
        let trace_bytes = if request.trace { cpus.clamp(16, 256) << 19 } else { 1 };
        Self { ranks, threads: ranks * 8, entries: cpus.clamp(32, 512) << 12, trace_bytes }
    }
}

/// The kernel programs: at a call, at a tick, and as a thread leaves its CPU.
pub struct Probes {
    pub call: OwnedFd,
    pub tick: OwnedFd,
    pub leave: OwnedFd,
}

/// The programs, and their maps.
pub struct ProbeMaps {
    pub probes: Probes,
    pub sizes: MapSizes,
    pub ranks: MapData,
    pub thread_ranks: HashMap<MapData, u32, u16>,
    pub threads: HashMap<MapData, u64, Plain<Thread>>,
    pub requests: HashMap<MapData, u64, Plain<Message>>,
    pub totals: HashMap<MapData, Plain<Key>, [u64; 2]>,
    pub trace: RingBuf<MapData>,
    /// Empty without hardware counters.
    pub rows: Rows,
}

/// What the threads share.
struct Common {
    at_call: OwnedFd,
    findings: Findings,
    rows: Rows,
    /// The initial state of every rank.
    template: Rank,
    /// Polls keep their probes, whatever that costs.
    is_exact: bool,
    /// This lock is never held during a call that a job can make block.
    ranks: Mutex<ProbedRanks>,
}

impl Common {
    fn ranks(&self) -> MutexGuard<'_, ProbedRanks> {
        lock(&self.ranks)
    }
}

pub struct Probing {
    common: Arc<Common>,
    reporter: Reporter,
    finder: Option<finder::Handle>,
}

impl Probing {
    /// No process is probed until [`Self::begin`].
    pub fn start(
        maps: ProbeMaps,
        processes: WatchedProcesses,
        request: MpiRequest,
        cpus: &[u32],
    ) -> Result<Self> {
        let (Probes { call, tick, leave }, sizes) = (maps.probes, maps.sizes);
        let map = RankMap::map(&maps.ranks, sizes.ranks)?;
        let threads =
            Threads { tick, leave, thread_ranks: maps.thread_ranks, states: maps.threads };
        let probe_ns = links::calibrate(&call)?;
        log::info!("a probed call costs {probe_ns} ns");
        let template = Rank {
            is_traced: request.trace.into(),
            has_windows: (!maps.rows.is_empty()).into(),
            ..Rank::zeroed()
        };
        let numbers = (CALIBRATION_RANK + 1..sizes.ranks.try_into()?).rev().collect();
        let common = Arc::new(Common {
            at_call: call,
            findings: Findings::default(),
            rows: maps.rows,
            template,
            is_exact: request.exact,
            ranks: ProbedRanks::new(map, numbers, threads, maps.trace).into(),
        });
        let finder = Some(Finder::start(common.clone(), processes, cpus)?);
        let reporter =
            Reporter::new(Totals::new(maps.totals), maps.requests, probe_ns, request.trace);
        Ok(Self { common, reporter, finder })
    }

    /// Call this when the run begins.
    pub fn begin(&self) {
        let _ = self.finder.as_ref().map(|finder| finder.begin.send(()));
    }

    /// Adds to `records` whatever is due to be reported at the end of this interval.
    pub fn close(&mut self, jobs: &Jobs, records: &mut BTreeMap<JobId, MpiCalls>) -> Result<()> {
        self.reporter.close(&mut self.common.ranks(), &self.common.rows, jobs, records)
    }

    pub fn handover(&self) -> Handover {
        Handover(self.common.clone())
    }
}

impl Drop for Probing {
    fn drop(&mut self) {
        self.finder = None;
        self.common.ranks().close(DETACH_TIMEOUT);
    }
}
