//! Does what a rank asks. Anybody may ask, and gets nothing but counters of their own threads.

use std::{fs::File, os::fd::OwnedFd};

use nix::unistd::Uid;
use rustix::event::epoll;
use trident_mpi::talk::{Request, VERSION, ask, reply};

use super::{
    Client, Joined, Shared,
    board::Board,
    threads::{Counters, Thread},
};
use crate::sources::mpi::events::open_process;

/// For one user.
const MAX_RANKS: usize = 1 << 13;
const MAX_COUNTERS: usize = 1 << 15;

impl Shared {
    /// The flags of the reply, and the counter that goes with it.
    pub fn answer(
        &self,
        client: Client,
        request: Request,
        board: Option<File>,
    ) -> (u8, Option<OwnedFd>) {
        let Request { version, what, tid } = request;
        let lend = || self.ranks().of(client)?.counters.as_ref()?.lend(tid);
        let count = || Thread::find(client.pid, tid).and_then(|own| self.count(client, own));
        match what {
            // It gets probes instead.
            _ if version != VERSION => (0, None),
            ask::JOIN | ask::JOIN_AGAIN => {
                let flags = board.and_then(|board| self.join(client, request, board));
                (flags.unwrap_or(0), flags.and_then(|_| lend()))
            }
            ask::COUNT => (count().map_or(0, |()| reply::WATCHED), None),
            ask::LEND => (reply::WATCHED, lend().or_else(|| count().and_then(|()| lend()))),
            ask::BEGIN | ask::END => {
                self.mark_life(client, (what == ask::END).then_some(tid));
                (reply::WATCHED, None)
            }
            _ => (0, None),
        }
    }

    fn join(&self, client: Client, request: Request, board: File) -> Option<u8> {
        let board = Board::new(board)?;
        let pidfd = open_process(client.pid).ok();
        let who = self.census.as_ref().and_then(|census| census.find(client.pid));
        // A rank that has ended before we got to it is known only by its user.
        let is_own = self.census.is_none() || pidfd.is_none();
        let is_commands =
            self.command_user.is_some_and(|own| is_own && own == Uid::from(client.user));
        // Its pid may be another user's by now.
        let who = who.filter(|own| client.user == 0 || own.user[0] == client.user);
        (who.is_some() || is_commands).then_some(())?;
        let mut ranks = self.ranks();
        if ranks.all.values().filter(|own| own.client.user == client.user).count() >= MAX_RANKS {
            ranks.refused.insert(client.user);
            return None;
        }
        drop(ranks);

        let first = Thread::find(client.pid, request.tid);
        let wanted =
            self.plan.instructions.filter(|_| request.what == ask::JOIN && !board.is_empty());
        let counter = first
            .zip(wanted)
            .and_then(|(own, encoding)| Some((own, own.open(encoding, client).ok()?)));
        let others = Thread::all_of(client.pid).filter(|own| own.inner != request.tid);
        let earlier: Vec<_> =
            others.take(if counter.is_some() { MAX_COUNTERS } else { 0 }).collect();
        let flags = [
            (reply::WATCHED, true),
            (reply::TRACED, self.plan.request.trace),
            (reply::EXACT, self.plan.request.exact),
            (reply::MARKED, self.adopter.is_some() && counter.is_some()),
            (reply::THREADED, !earlier.is_empty()),
        ];
        if let Some((adopter, who)) = self.adopter.as_ref().zip(who).filter(|_| !board.is_empty()) {
            adopter.adopt(who);
            if let Some((first, _)) = &counter {
                adopter.enlist(client.pid, first.tid);
            }
        }

        let mut ranks = self.ranks();
        let counters = counter.map(|(thread, counter)| {
            let mut counters = Counters::default();
            counters.add(client.pid, thread, counter, ranks.is_paused);
            counters
        });
        let mut joined = Joined::new(client, board);
        (joined.who, joined.counters, joined.earlier) = (who, counters, earlier);
        joined.tids.extend(first.filter(|own| own.tid != own.inner).map(Thread::ids));
        let number = ranks.admit(joined);
        let once = epoll::EventFlags::IN | epoll::EventFlags::ONESHOT;
        let data = epoll::EventData::new_u64(number);
        match pidfd.filter(|own| epoll::add(&self.epoll, own, data, once).is_ok()) {
            Some(pidfd) => ranks.of(client)?.pidfd = Some(pidfd),
            None => ranks.end(number),
        }
        Some(flags.into_iter().filter_map(|(flag, holds)| holds.then_some(flag)).sum())
    }

    /// Gives one more of a rank's threads a counter.
    fn count(&self, client: Client, thread: Thread) -> Option<()> {
        let held: usize = {
            let mut ranks = self.ranks();
            ranks.of(client)?.counters.as_ref().filter(|own| own.finalizer.is_none())?;
            let own = ranks.all.values().filter(|own| own.client.user == client.user);
            own.filter_map(|own| own.counters.as_ref()).map(Counters::len).sum()
        };
        let opened = self
            .plan
            .instructions
            .filter(|_| held < MAX_COUNTERS)
            .map(|own| thread.open(own, client));
        let has_gone = |error: &std::io::Error| {
            matches!(error.raw_os_error(), Some(libc::ESRCH | libc::ENOENT))
        };
        self.adopter.iter().for_each(|adopter| adopter.enlist(client.pid, thread.tid));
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

    /// `MPI_Init` has returned, or this thread is about to call `MPI_Finalize`.
    fn mark_life(&self, client: Client, finalizer: Option<u32>) -> Option<()> {
        let mut ranks = self.ranks();
        let is_paused = ranks.is_paused;
        let own = ranks.of(client)?;
        let counters = own.counters.as_mut()?;
        counters.finalizer = finalizer;
        counters.switch(is_paused);
        let earlier = std::mem::take(&mut own.earlier);
        drop(ranks);
        // The id of one that has ended may be another process's by now.
        for thread in earlier.into_iter().filter_map(|own| Thread::find(client.pid, own.inner)) {
            self.count(client, thread);
        }
        Some(())
    }
}
