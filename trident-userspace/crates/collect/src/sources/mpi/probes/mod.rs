//! Probes on the entries of the MPI library in each of a job's processes.
//!
//! The [`finder`] sees a process map its library, and has it [`examine`]d and probed while it runs
//! on. The kernel programs add up its calls and sample its time, and at the end of an interval the
//! [`ledger`] makes records of that. A process that the wrapper counts goes to the [`adopter`].

mod adopter;
mod board;
mod calibrate;
mod census;
mod code;
mod examine;
mod finder;
mod ledger;
pub mod library;
mod links;
mod polls;
mod ranks;
mod threads;
mod totals;

use std::{
    collections::BTreeMap,
    os::fd::OwnedFd,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::Result;
use aya::maps::{HashMap, MapData, RingBuf};
use bytemuck::Zeroable;
use sys::Plain;
use trident_core::model::{JobId, mpi::MpiCalls};
use trident_ebpf::mpi::{Key, MAX_RANKS, Message, Rank, Thread};

pub use self::{adopter::Adopter, census::Census};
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
use crate::plan::MpiRequest;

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
pub struct Feed {
    pub probes: Probes,
    pub room: Room,
    pub ranks: MapData,
    pub enlisted: HashMap<MapData, u32, u16>,
    pub threads: HashMap<MapData, u64, Plain<Thread>>,
    pub requests: HashMap<MapData, u64, Plain<Message>>,
    pub totals: HashMap<MapData, Plain<Key>, [u64; 2]>,
    pub trace: RingBuf<MapData>,
    /// None without hardware counters.
    pub rows: Rows,
}

/// What the threads share.
struct Common {
    at_call: OwnedFd,
    findings: Findings,
    rows: Rows,
    /// How every rank starts.
    template: Rank,
    /// Polls keep their probes, whatever that costs.
    is_exact: bool,
    /// Never held over a call that a job can make block.
    ranks: Mutex<Ranks>,
}

impl Common {
    fn ranks(&self) -> MutexGuard<'_, Ranks> {
        self.ranks.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Probing {
    common: Arc<Common>,
    ledger: Ledger,
    finder: Option<finder::Handle>,
}

impl Probing {
    /// No process is probed until [`Self::begin`].
    pub fn start(feed: Feed, census: Census, request: MpiRequest, cpus: &[u32]) -> Result<Self> {
        let (Probes { call, tick, leave }, room) = (feed.probes, feed.room);
        let board = Board::map(&feed.ranks, room.ranks)?;
        let threads = Threads { tick, leave, enlisted: feed.enlisted, states: feed.threads };
        let probe_ns = calibrate::measure(&call)?;
        log::info!("a probed call costs {probe_ns} ns");
        let template = Rank {
            is_traced: request.trace.into(),
            has_windows: (!feed.rows.is_empty()).into(),
            ..Rank::zeroed()
        };
        let numbers = (OWN_NUMBER + 1..room.ranks.try_into()?).rev().collect();
        let common = Arc::new(Common {
            at_call: call,
            findings: Findings::default(),
            rows: feed.rows,
            template,
            is_exact: request.exact,
            ranks: Ranks::new(board, numbers, threads, feed.trace).into(),
        });
        let finder = Some(Finder::start(common.clone(), census, cpus)?);
        let ledger = Ledger::new(Totals::new(feed.totals), feed.requests, probe_ns, request.trace);
        Ok(Self { common, ledger, finder })
    }

    /// The run begins.
    pub fn begin(&self) {
        self.finder.iter().for_each(finder::Handle::begin);
    }

    /// Adds to `records` what is due at the end of this interval.
    pub fn close(&mut self, jobs: &Jobs, records: &mut BTreeMap<JobId, MpiCalls>) -> Result<()> {
        self.ledger.close(&mut self.common.ranks(), &self.common.rows, jobs, records)
    }

    pub fn adopter(&self) -> Adopter {
        Adopter(self.common.clone())
    }
}

impl Drop for Probing {
    fn drop(&mut self) {
        self.finder = None;
        self.common.ranks().close(LAST_PATIENCE);
    }
}
