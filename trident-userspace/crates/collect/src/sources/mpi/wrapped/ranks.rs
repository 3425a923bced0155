//! The processes whose wrappers have joined, until their last report.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    os::fd::OwnedFd,
    sync::Arc,
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use trident_core::model::{
    JobId, MpiCalls, Note, NoteCode, Reading,
    mpi::{Process, add_rank},
};
use trident_ebpf::mpi::Watched;
use trident_mpi::board::{Call, Header, Slot, ticks};

use super::{
    Client,
    account::{self, Account, Look},
    board::Board,
    clock::Clock,
    threads::{Counters, Thread},
};
use crate::{plan::MpiPlan, sources::mpi::MAX_TRACED};

pub struct Joined {
    pub client: Client,
    pub who: Option<Watched>,
    pub job: Option<JobId>,
    pub pidfd: Option<OwnedFd>,
    pub ended_at: Option<u64>,
    pub counters: Option<Counters>,
    /// The threads that were there before `MPI_Init`, until that returns.
    pub earlier: Vec<Thread>,
    pub account: Account,
    /// Its rank and its world's size, as they were first read.
    position: Option<(u32, u32)>,
    /// Its threads' ids here, by their own, if it is in a pid namespace.
    pub tids: HashMap<u64, u64>,
    board: Board,
    trace: Vec<Call>,
}

#[derive(Default)]
pub struct Ranks {
    pub all: BTreeMap<u64, Joined>,
    pub is_paused: bool,
    /// The users who have had too many since the last report.
    pub refused: HashSet<u32>,
    admitted: u64,
}

impl Ranks {
    /// The one that this process is now.
    pub fn of(&mut self, client: Client) -> Option<&mut Joined> {
        self.all.values_mut().rfind(|own| own.client == client && own.ended_at.is_none())
    }

    /// Returns its number. The process may have been a rank before an exec.
    pub fn admit(&mut self, new: Joined) -> u64 {
        self.of(new.client).into_iter().for_each(Joined::end);
        self.admitted += 1;
        self.all.insert(self.admitted, new);
        self.admitted
    }

    pub fn end(&mut self, number: u64) {
        self.all.get_mut(&number).into_iter().for_each(Joined::end);
    }

    /// Ends those whose ends the listener has yet to hear of.
    pub fn reap(&mut self) {
        let has_ended = |pidfd: &OwnedFd| {
            poll(&mut [PollFd::new(pidfd, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
        };
        let all = self.all.values_mut();
        all.filter(|own| own.pidfd.as_ref().is_some_and(has_ended)).for_each(Joined::end);
    }

    pub fn drain(&mut self) {
        let mut waiting: usize = self.all.values().map(|own| own.trace.len()).sum();
        for own in self.all.values_mut() {
            let before = own.trace.len();
            own.board.drain(&mut own.trace, MAX_TRACED.saturating_sub(waiting));
            waiting += own.trace.len() - before;
        }
    }
}

/// Of one report.
pub struct Terms<'a> {
    pub host: &'a Arc<str>,
    pub clock: &'a Clock,
    pub plan: &'a MpiPlan,
    pub is_final: bool,
}

impl Joined {
    pub fn new(client: Client, board: Board) -> Self {
        Self {
            client,
            who: None,
            job: None,
            pidfd: None,
            ended_at: None,
            counters: None,
            earlier: Vec::new(),
            account: Account::default(),
            position: None,
            tids: HashMap::new(),
            board,
            trace: Vec::new(),
        }
    }

    fn end(&mut self) {
        self.ended_at.get_or_insert_with(ticks);
        self.pidfd = None;
    }

    /// It reads no more entries than there is `room` for.
    pub fn report(
        &mut self,
        Terms { host, clock, plan, is_final }: &Terms,
        room: &mut usize,
        readings: Vec<Reading>,
        record: &mut MpiCalls,
    ) {
        let counts = self.counters.as_mut().map(Counters::read);
        let snapshot = self.board.snapshot(room);
        self.position = self.position.or_else(|| account::position(&snapshot.header));
        let Some((rank, world)) = self.position else {
            let is_inside = snapshot.slots.iter().any(|own| own.operation != Slot::AWAY);
            let has_called =
                is_inside || self.board.is_empty() || account::library(&snapshot.header).is_none();
            record
                .obstacles
                .extend((*is_final && has_called).then(|| self.why_unplaced(&snapshot.header)));
            return;
        };
        // A thread that has not had its counter cannot tell which instructions were MPI's.
        let is_told = snapshot.header.uncounted == 0;
        if self.counters.as_ref().is_some_and(|own| own.has_gaps || !is_told) {
            let text = "Some of the ranks' instructions were not counted: the collector was paused \
                        or held up, or no counter was free.";
            record.obstacles.insert(Note::new(NoteCode::MpiUncounted, text));
        }
        let is_inside = |slot: &&Slot| !is_final && ![0, Slot::AWAY].contains(&slot.operation);
        let unended = snapshot.slots.iter().filter(is_inside).count() as u64;
        let counts = counts.filter(|_| is_told);
        let mut gained =
            self.account.gain(Look { clock, counts, snapshot, ended_at: self.ended_at }, world);
        gained.readings = readings;
        let process = Process { rank, host: (*host).clone(), pid: self.client.pid };
        if plan.request.trace {
            let most = MAX_TRACED.saturating_sub(record.trace.len() + self.trace.len());
            self.board.drain(&mut self.trace, most);
            let mut calls = std::mem::take(&mut self.trace);
            if !self.tids.is_empty() && self.ended_at.is_none() {
                self.tids.extend(Thread::all_of(self.client.pid).map(Thread::ids));
            }
            for call in &mut calls {
                call.tid = *self.tids.get(&call.tid).unwrap_or(&call.tid);
            }
            record.trace.extend(self.account.trace((&process, &mut gained), calls, unended, clock));
        }
        add_rank(record.ranks.entry(process).or_default(), &gained);
    }

    fn why_unplaced(&self, header: &Header) -> Note {
        if self.board.is_empty() {
            let text = "A rank's wrapper could not count: it takes 14 MB of `ulimit -f` and of `ulimit -v`.";
            Note::new(NoteCode::MpiUnavailable, text)
        } else if account::library(header).is_none() {
            let text = "The program's MPI is not Open MPI, nor of MPICH's family or the standard \
                        ABI, so its calls are not measured.";
            Note::new(NoteCode::MpiUnknown, text)
        } else if self.ended_at.is_some() {
            Note::new(NoteCode::MpiCrashed, "A process ended before its MPI_Init had returned.")
        } else {
            Note::new(
                NoteCode::MpiSilent,
                "A process was still in MPI_Init when the measurement ended.",
            )
        }
    }
}
