//! Handles a rank's requests. Any user may connect, and gets only counters of their own threads.

use std::fs::File;
use std::os::fd::OwnedFd;

use nix::unistd::Uid;
use rustix::event::epoll;
use trident_mpi::protocol::{Request, VERSION, reply, request};

use super::threads::{Counters, Thread};
use super::totals_file::TotalsFile;
use super::{Client, Shared, WrappedRank};
use crate::sources::process::open_process;

/// The limits for one user.
const MAX_RANKS: usize = 1 << 13;
const MAX_COUNTERS: usize = 1 << 15;

impl Shared {
    /// The flags of the reply, and the counter that goes with it.
    pub fn answer(
        &self,
        client: Client,
        request: Request,
        totals: Option<File>,
    ) -> (u8, Option<OwnedFd>) {
        let Request { version, what, tid } = request;
        let duplicate = || self.ranks().of(client)?.counters.as_ref()?.duplicate(tid);
        let count = || Thread::find(client.pid, tid).and_then(|thread| self.count(client, thread));
        match what {
            // A rank with another version of the wrapper gets probes instead.
            _ if version != VERSION => (0, None),
            request::JOIN | request::JOIN_AGAIN => {
                let flags = totals.and_then(|totals| self.join(client, request, totals));
                (flags.unwrap_or(0), flags.and_then(|_| duplicate()))
            }
            request::NEW_THREAD => (count().map_or(0, |()| reply::WATCHED), None),
            request::GET_COUNTER => {
                (reply::WATCHED, duplicate().or_else(|| count().and_then(|()| duplicate())))
            }
            request::BEGIN | request::END => {
                self.begin_or_end(client, (what == request::END).then_some(tid));
                (reply::WATCHED, None)
            }
            _ => (0, None),
        }
    }

    fn join(&self, client: Client, request: Request, totals: File) -> Option<u8> {
        let totals = TotalsFile::new(totals)?;
        let pidfd = open_process(client.pid).ok();
        let process = self.processes.as_ref().and_then(|processes| processes.find(client.pid));
        // A rank that ended before its request was handled is known only by its user.
        let goes_by_user = self.processes.is_none() || pidfd.is_none();
        let is_commands =
            self.command_user.is_some_and(|user| goes_by_user && user == Uid::from(client.user));
        // The pid may belong to another user's process by now.
        let process = process.filter(|process| client.user == 0 || process.user[0] == client.user);
        (process.is_some() || is_commands).then_some(())?;
        let mut ranks = self.ranks();
        if ranks.all.values().filter(|rank| rank.client.user == client.user).count() >= MAX_RANKS {
            ranks.refused.insert(client.user);
            return None;
        }
        drop(ranks);

        let first = Thread::find(client.pid, request.tid);
        let wanted =
            self.plan.instructions.filter(|_| request.what == request::JOIN && !totals.is_empty());
        let counter = first
            .zip(wanted)
            .and_then(|(thread, encoding)| Some((thread, thread.open(encoding, client).ok()?)));
        let others = Thread::all_of(client.pid).filter(|thread| thread.inner != request.tid);
        let earlier: Vec<_> =
            others.take(if counter.is_some() { MAX_COUNTERS } else { 0 }).collect();
        let flags = [
            (reply::WATCHED, true),
            (reply::TRACED, self.plan.request.trace),
            (reply::EXACT, self.plan.request.exact),
            (reply::MARKED, self.handover.is_some() && counter.is_some()),
            (reply::THREADED, !earlier.is_empty()),
        ];
        if let Some((handover, process)) =
            self.handover.as_ref().zip(process).filter(|_| !totals.is_empty())
        {
            handover.adopt(process);
            if let Some((first, _)) = &counter {
                handover.start_sampling(client.pid, first.tid);
            }
        }

        let mut ranks = self.ranks();
        let counters = counter.map(|(thread, counter)| {
            let mut counters = Counters::default();
            counters.add(client.pid, thread, counter, ranks.is_paused);
            counters
        });
        let mut joined = WrappedRank::new(client, totals);
        (joined.process, joined.counters, joined.earlier) = (process, counters, earlier);
        joined.tids.extend(first.filter(|thread| thread.tid != thread.inner).map(Thread::ids));
        let number = ranks.admit(joined);
        let once = epoll::EventFlags::IN | epoll::EventFlags::ONESHOT;
        let data = epoll::EventData::new_u64(number);
        match pidfd.filter(|pidfd| epoll::add(&self.epoll, pidfd, data, once).is_ok()) {
            Some(pidfd) => ranks.of(client)?.pidfd = Some(pidfd),
            None => ranks.end(number),
        }
        Some(flags.into_iter().filter_map(|(flag, holds)| holds.then_some(flag)).sum())
    }

    /// Gives one more of a rank's threads a counter.
    fn count(&self, client: Client, thread: Thread) -> Option<()> {
        let held: usize = {
            let mut ranks = self.ranks();
            ranks.of(client)?.counters.as_ref().filter(|counters| counters.finalizer.is_none())?;
            let users_ranks = ranks.all.values().filter(|rank| rank.client.user == client.user);
            users_ranks.filter_map(|rank| rank.counters.as_ref()).map(Counters::len).sum()
        };
        let wanted = self.plan.instructions.filter(|_| held < MAX_COUNTERS);
        let opened = wanted.map(|encoding| thread.open(encoding, client));
        let has_gone = |error: &std::io::Error| {
            matches!(error.raw_os_error(), Some(libc::ESRCH | libc::ENOENT))
        };
        self.handover.iter().for_each(|handover| handover.start_sampling(client.pid, thread.tid));
        let mut ranks = self.ranks();
        let is_paused = ranks.is_paused;
        let counters = ranks.of(client)?.counters.as_mut()?;
        match opened {
            Some(Ok(counter)) => counters.add(client.pid, thread, counter, is_paused),
            Some(Err(error)) if has_gone(&error) => {}
            _ => counters.has_gaps = true,
        }
        Some(())
    }

    /// Runs after `MPI_Init`, or before the thread `finalizer` calls `MPI_Finalize`.
    fn begin_or_end(&self, client: Client, finalizer: Option<u32>) -> Option<()> {
        let mut ranks = self.ranks();
        let is_paused = ranks.is_paused;
        let rank = ranks.of(client)?;
        let counters = rank.counters.as_mut()?;
        counters.finalizer = finalizer;
        counters.switch(is_paused);
        let earlier = std::mem::take(&mut rank.earlier);
        drop(ranks);
        // The id of a thread that has ended may belong to another process by now.
        for thread in
            earlier.into_iter().filter_map(|thread| Thread::find(client.pid, thread.inner))
        {
            self.count(client, thread);
        }
        Some(())
    }
}
