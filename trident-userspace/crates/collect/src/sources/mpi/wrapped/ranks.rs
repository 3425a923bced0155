//! The processes whose wrappers have joined, until their last report.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use trident_core::model::mpi::{Process, add_rank};
use trident_core::model::{JobId, MpiCalls, Note, NoteCode, Reading};
use trident_ebpf::mpi::Watched;
use trident_mpi::shared_totals::{Call, Header, Slot, ticks};

use super::Client;
use super::report::{self, Clock, Reported};
use super::threads::{Counters, Thread};
use super::totals_file::TotalsFile;
use crate::plan::MpiPlan;
use crate::sources::mpi::MAX_TRACED;

pub struct WrappedRank {
    pub client: Client,
    pub process: Option<Watched>,
    pub job: Option<JobId>,
    pub pidfd: Option<OwnedFd>,
    pub ended_at: Option<u64>,
    pub counters: Option<Counters>,
    /// The threads that existed before `MPI_Init`. They get counters when it returns.
    pub earlier: Vec<Thread>,
    pub reported: Reported,
    /// The rank and the size of its world, as they were first read.
    position: Option<(u32, u32)>,
    /// For a rank in another pid namespace, its threads' ids in the collector's, by their own ids.
    pub tids: HashMap<u64, u64>,
    totals: TotalsFile,
    trace: Vec<Call>,
}

#[derive(Default)]
pub struct WrappedRanks {
    pub all: BTreeMap<u64, WrappedRank>,
    pub is_paused: bool,
    /// The users who have had too many ranks since the last report.
    pub refused: HashSet<u32>,
    admitted: u64,
}

impl WrappedRanks {
    /// The live rank of this process.
    pub fn of(&mut self, client: Client) -> Option<&mut WrappedRank> {
        self.all.values_mut().rfind(|rank| rank.client == client && rank.ended_at.is_none())
    }

    /// Returns the new rank's number. The process may have been another rank before an exec.
    pub fn admit(&mut self, new: WrappedRank) -> u64 {
        self.of(new.client).into_iter().for_each(WrappedRank::end);
        self.admitted += 1;
        self.all.insert(self.admitted, new);
        self.admitted
    }

    pub fn end(&mut self, number: u64) {
        self.all.get_mut(&number).into_iter().for_each(WrappedRank::end);
    }

    /// Ends the ranks that have exited, even if the listener has not yet noticed.
    pub fn reap(&mut self) {
        let has_ended = |pidfd: &OwnedFd| {
            poll(&mut [PollFd::new(pidfd, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
        };
        let all = self.all.values_mut();
        all.filter(|rank| rank.pidfd.as_ref().is_some_and(has_ended)).for_each(WrappedRank::end);
    }

    pub fn drain(&mut self) {
        let mut waiting: usize = self.all.values().map(|rank| rank.trace.len()).sum();
        for rank in self.all.values_mut() {
            let before = rank.trace.len();
            rank.totals.drain(&mut rank.trace, MAX_TRACED.saturating_sub(waiting));
            waiting += rank.trace.len() - before;
        }
    }
}

/// What all the ranks in one report share.
pub struct ReportContext<'a> {
    pub host: &'a Arc<str>,
    pub clock: &'a Clock,
    pub plan: &'a MpiPlan,
    pub is_final: bool,
}

impl WrappedRank {
    pub fn new(client: Client, totals: TotalsFile) -> Self {
        Self {
            client,
            process: None,
            job: None,
            pidfd: None,
            ended_at: None,
            counters: None,
            earlier: Vec::new(),
            reported: Reported::default(),
            position: None,
            tids: HashMap::new(),
            totals,
            trace: Vec::new(),
        }
    }

    fn end(&mut self) {
        self.ended_at.get_or_insert_with(ticks);
        self.pidfd = None;
    }

    /// Reads at most `budget` entries.
    pub fn report(
        &mut self,
        ReportContext { host, clock, plan, is_final }: &ReportContext,
        budget: &mut usize,
        readings: Vec<Reading>,
        record: &mut MpiCalls,
    ) {
        let counts = self.counters.as_mut().map(Counters::read);
        let snapshot = self.totals.snapshot(budget);
        self.position = self.position.or_else(|| report::position(&snapshot.header));
        let Some((rank, world)) = self.position else {
            let is_inside = snapshot.slots.iter().any(|slot| slot.operation != Slot::AWAY);
            let has_called =
                is_inside || self.totals.is_empty() || report::library(&snapshot.header).is_none();
            record
                .obstacles
                .extend((*is_final && has_called).then(|| self.why_no_rank(&snapshot.header)));
            return;
        };
        // A thread that has not had its counter cannot tell which instructions were MPI's.
        let has_all_counters = snapshot.header.uncounted == 0;
        if self.counters.as_ref().is_some_and(|counters| counters.has_gaps || !has_all_counters) {
            let text = "Some of the ranks' instructions were not counted: the collector was paused \
                        or held up, or no counter was free.";
            record.obstacles.insert(Note::new(NoteCode::MpiUncounted, text));
        }
        let is_inside = |slot: &&Slot| !is_final && ![0, Slot::AWAY].contains(&slot.operation);
        let unended = snapshot.slots.iter().filter(is_inside).count() as u64;
        let counts = counts.filter(|_| has_all_counters);
        let mut increase = self.reported.increase(clock, counts, snapshot, self.ended_at, world);
        increase.readings = readings;
        let process = Process { rank, host: (*host).clone(), pid: self.client.pid };
        if plan.request.trace {
            let limit = MAX_TRACED.saturating_sub(record.trace.len() + self.trace.len());
            self.totals.drain(&mut self.trace, limit);
            let mut calls = std::mem::take(&mut self.trace);
            if !self.tids.is_empty() && self.ended_at.is_none() {
                self.tids.extend(Thread::all_of(self.client.pid).map(Thread::ids));
            }
            for call in &mut calls {
                call.tid = *self.tids.get(&call.tid).unwrap_or(&call.tid);
            }
            let trace = self.reported.trace((&process, &mut increase), calls, unended, clock);
            record.trace.extend(trace);
        }
        add_rank(record.ranks.entry(process).or_default(), &increase);
    }

    fn why_no_rank(&self, header: &Header) -> Note {
        if self.totals.is_empty() {
            let text = "A rank's wrapper could not count: it takes 14 MB of `ulimit -f` and of `ulimit -v`.";
            Note::new(NoteCode::MpiUnavailable, text)
        } else if report::library(header).is_none() {
            let text = "The program's MPI is not Open MPI, nor of MPICH's family or the standard \
                        ABI, so its calls are not measured.";
            Note::new(NoteCode::MpiUnknown, text)
        } else if self.ended_at.is_some() {
            Note::new(NoteCode::MpiCrashed, "A process ended before its MPI_Init had returned.")
        } else {
            let text = "A process was still in MPI_Init when the measurement ended.";
            Note::new(NoteCode::MpiSilent, text)
        }
    }
}
