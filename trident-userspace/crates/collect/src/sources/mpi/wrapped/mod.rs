//! Ranks that count their own calls, in the preloaded wrapper.
//!
//! At `MPI_Init` a rank sends the [`listener`] its [`totals_file`], and gets counters for its
//! [`threads`]. At the end of an interval, [`report`] turns both into the rank's part of a record.

pub mod files;
mod listener;
mod ranks;
mod report;
mod requests;
#[cfg(test)]
mod tests;
mod threads;
mod totals_file;

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use nix::unistd::Uid;
use rustix::event::epoll;
use trident_core::model::{JobId, MpiCalls, Note, NoteCode};

use self::ranks::{WrappedRank, WrappedRanks};
use self::report::{Clock, Moment};
use super::events::{EpollThread, WatchedProcesses};
use super::probes::Handover;
use super::{Jobs, REPORT_EVERY, host_name};
use crate::plan::MpiPlan;
use crate::sources::lock;

/// The most entries that are kept, and read at once, for the ranks of one user.
const MAX_ENTRIES: usize = 1 << 22;

/// The process at the other end of a connection.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Client {
    pid: u32,
    user: u32,
}

/// What the threads share.
struct Shared {
    plan: MpiPlan,
    /// The user that the command runs as, if the ranks belong to a command.
    command_user: Option<Uid>,
    processes: Option<WatchedProcesses>,
    handover: Option<Handover>,
    epoll: OwnedFd,
    /// This lock is never held during a call that a job can make block.
    ranks: Mutex<WrappedRanks>,
}

impl Shared {
    fn ranks(&self) -> MutexGuard<'_, WrappedRanks> {
        lock(&self.ranks)
    }
}

pub struct Wrapped {
    _listener: EpollThread,
    shared: Arc<Shared>,
    host: Arc<str>,
    started: Moment,
    reported: Instant,
}

impl Wrapped {
    pub fn start(
        socket: UnixListener,
        plan: MpiPlan,
        command_user: Option<Uid>,
        (processes, handover): (Option<WatchedProcesses>, Option<Handover>),
    ) -> io::Result<Self> {
        let (epoll, ranks) = (epoll::create(epoll::CreateFlags::CLOEXEC)?, Mutex::default());
        let shared = Arc::new(Shared { plan, command_user, processes, handover, epoll, ranks });
        Ok(Self {
            _listener: listener::start(&shared, socket)?,
            shared,
            host: host_name(),
            started: Moment::now(),
            reported: Instant::now(),
        })
    }

    /// Stops or restarts the counting of instructions. Calls are counted even while paused.
    pub fn set_paused(&self, is_paused: bool) {
        let mut ranks = self.shared.ranks();
        ranks.is_paused = is_paused;
        let all = ranks.all.values_mut().filter(|rank| rank.ended_at.is_none());
        all.filter_map(|rank| rank.counters.as_mut())
            .for_each(|counters| counters.switch(is_paused));
    }

    /// Adds to `records` whatever is due to be reported.
    pub fn close(&mut self, jobs: &Jobs, records: &mut BTreeMap<JobId, MpiCalls>) {
        let Shared { plan, command_user, handover, .. } = &*self.shared;
        let is_old = self.reported.elapsed() >= REPORT_EVERY;
        if is_old {
            self.reported = Instant::now();
        }
        let mut ranks = self.shared.ranks();
        ranks.reap();
        let (clock, refused) = (Clock::since(self.started), std::mem::take(&mut ranks.refused));
        let mut budgets: HashMap<u32, usize> = HashMap::new();
        for rank in ranks.all.values() {
            let budget = budgets.entry(rank.client.user).or_insert(MAX_ENTRIES);
            *budget = budget.saturating_sub(rank.reported.len() / 2);
        }
        let only = jobs.known.iter().next().filter(|_| command_user.is_some());
        let mut released = Vec::new();
        ranks.all.retain(|_, rank| {
            rank.job = rank.job.or(only.copied());
            let is_over = jobs.assign(&mut rank.job, rank.process).unwrap_or(false);
            let has_refused = refused.contains(&rank.client.user);
            let is_final = is_over || rank.ended_at.is_some();
            if let Some(job) = rank.job.filter(|job| jobs.known.contains(job))
                && (is_final || is_old || plan.request.trace || has_refused)
            {
                let record = records.entry(job).or_default();
                let readings =
                    handover.as_ref().map(|handover| handover.take_readings(rank.client.pid));
                let budget = budgets.entry(rank.client.user).or_default();
                let context =
                    ranks::ReportContext { host: &self.host, clock: &clock, plan, is_final };
                rank.report(&context, budget, readings.unwrap_or_default(), record);
                if has_refused {
                    let text = "There were too many ranks at once to measure all.";
                    record.obstacles.insert(Note::new(NoteCode::MpiUnavailable, text));
                }
            }
            released.extend(is_final.then_some(rank.client));
            !is_final
        });
        released.retain(|client| ranks.of(*client).is_none());
        drop(ranks);
        for (handover, client) in handover.iter().cycle().zip(released) {
            handover.release(client.pid);
        }
    }
}
