//! Ranks that count their own calls, in the preloaded wrapper.
//!
//! At `MPI_Init` a rank sends the [`listener`] its [`board`], and gets counters for its
//! [`threads`]. At the end of an interval its [`account`] makes a part of a record of that.

mod account;
mod board;
mod clock;
pub mod files;
mod listener;
mod ranks;
mod requests;
#[cfg(test)]
mod tests;
mod threads;

use std::{
    collections::{BTreeMap, HashMap},
    io,
    os::{fd::OwnedFd, unix::net::UnixListener},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Instant,
};

use nix::unistd::Uid;
use rustix::event::epoll;
use trident_core::model::{JobId, MpiCalls, Note, NoteCode};

use self::{
    clock::{Clock, Moment},
    ranks::{Joined, Ranks},
};
use super::{
    EVERY, Jobs,
    events::EpollThread,
    host_name,
    probes::{Adopter, Census},
};
use crate::plan::MpiPlan;

/// The totals that are kept, and read at once, for the ranks of one user.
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
    /// Whom the command runs as, if the ranks are a command's.
    command_user: Option<Uid>,
    census: Option<Census>,
    adopter: Option<Adopter>,
    epoll: OwnedFd,
    /// Never held over a call that a job can make block.
    ranks: Mutex<Ranks>,
}

impl Shared {
    fn ranks(&self) -> MutexGuard<'_, Ranks> {
        self.ranks.lock().unwrap_or_else(PoisonError::into_inner)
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
        (census, adopter): (Option<Census>, Option<Adopter>),
    ) -> io::Result<Self> {
        let (epoll, ranks) = (epoll::create(epoll::CreateFlags::CLOEXEC)?, Mutex::default());
        let shared = Arc::new(Shared { plan, command_user, census, adopter, epoll, ranks });
        Ok(Self {
            _listener: listener::start(&shared, socket)?,
            shared,
            host: host_name(),
            started: Moment::now(),
            reported: Instant::now(),
        })
    }

    /// Calls are still counted.
    pub fn set_paused(&self, is_paused: bool) {
        let mut ranks = self.shared.ranks();
        ranks.is_paused = is_paused;
        let all = ranks.all.values_mut().filter(|own| own.ended_at.is_none());
        all.filter_map(|own| own.counters.as_mut()).for_each(|own| own.switch(is_paused));
    }

    /// Adds to `records` what is due.
    pub fn close(&mut self, jobs: &Jobs, records: &mut BTreeMap<JobId, MpiCalls>) {
        let Shared { plan, command_user, adopter, .. } = &*self.shared;
        let is_old = self.reported.elapsed() >= EVERY;
        if is_old {
            self.reported = Instant::now();
        }
        let mut ranks = self.shared.ranks();
        ranks.reap();
        let (clock, refused) = (Clock::since(self.started), std::mem::take(&mut ranks.refused));
        let mut rooms: HashMap<u32, usize> = HashMap::new();
        for own in ranks.all.values() {
            let room = rooms.entry(own.client.user).or_insert(MAX_ENTRIES);
            *room = room.saturating_sub(own.account.len() / 2);
        }
        let only = jobs.known.iter().next().filter(|_| command_user.is_some());
        let mut released = Vec::new();
        ranks.all.retain(|_, own| {
            let job =
                own.job.or(only.copied()).map_or_else(|| jobs.of(own.who?), |job| Some(Some(job)));
            own.job = job.flatten();
            let is_over = job.is_some_and(|job| job.is_none_or(|job| jobs.is_over(job)));
            let has_refused = refused.contains(&own.client.user);
            let is_final = is_over || own.ended_at.is_some();
            if let Some(job) = own.job.filter(|job| jobs.known.contains(job))
                && (is_final || is_old || plan.request.trace || has_refused)
            {
                let record = records.entry(job).or_default();
                let readings = adopter.as_ref().map(|it| it.take_readings(own.client.pid));
                let room = rooms.entry(own.client.user).or_default();
                let terms = ranks::Terms { host: &self.host, clock: &clock, plan, is_final };
                own.report(&terms, room, readings.unwrap_or_default(), record);
                record.obstacles.extend(has_refused.then(|| {
                    Note::new(
                        NoteCode::MpiUnavailable,
                        "There were too many ranks at once to measure all.",
                    )
                }));
            }
            released.extend(is_final.then_some(own.client));
            !is_final
        });
        released.retain(|client| ranks.of(*client).is_none());
        drop(ranks);
        for (adopter, client) in adopter.iter().cycle().zip(released) {
            adopter.release(client.pid);
        }
    }
}
