//! The processes that have probes: their numbers, their threads and their ends.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    mem::offset_of,
    os::fd::OwnedFd,
    sync::Arc,
    time::Duration,
};

use aya::maps::{MapData, RingBuf};
use jiff::Timestamp;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use trident_core::model::Note;
use trident_ebpf::mpi::{Call, Rank, Watched, family, owner, stage};

use super::{
    board::Board,
    code,
    links::Closing,
    polls::Allowance,
    threads::{Events, Threads},
    totals::Counted,
};
use crate::sources::{
    mpi::MAX_TRACED,
    process::{Mapping, now_ns},
};

/// Probes that can be taken off together.
#[derive(Clone, Copy)]
pub enum Set {
    Steady,
    Polls,
}

pub struct Probed {
    pub who: Watched,
    /// The names of its MPI and of that one's file.
    pub library: (&'static str, Arc<str>),
    /// The wrapper counts its calls.
    pub is_wrapped: bool,
    /// When its probes were in place.
    pub attached: Timestamp,
    /// It has ended, or become another program.
    pub is_gone: bool,
    /// Since it was last reported.
    pub counted: Counted,
    pub trace: Vec<Call>,
    pub untraced: u64,
    pidfd: OwnedFd,
    /// By [`Set`].
    links: [Option<OwnedFd>; 2],
    threads: HashMap<u32, Events>,
    polls: Allowance,
    closing: Closing,
}

pub struct Ranks {
    pub board: Board,
    pub all: BTreeMap<u16, Probed>,
    /// Why processes have no probes.
    pub obstacles: Vec<(Watched, Note)>,
    /// Live processes that were adopted and have been released. They get no probes either.
    pub released: HashSet<u32>,
    /// By pid, each with its number if it has needed one.
    adopted: HashMap<u32, Option<u16>>,
    threads: Threads,
    trace: RingBuf<MapData>,
    by_pid: HashMap<u32, u16>,
    free: Vec<u16>,
    /// A number is free once no probe can name it.
    freed: Vec<(u16, Closing)>,
}

impl Ranks {
    pub fn new(board: Board, free: Vec<u16>, threads: Threads, trace: RingBuf<MapData>) -> Self {
        let (all, obstacles, released, adopted, by_pid, freed) = Default::default();
        Self { board, all, obstacles, released, adopted, threads, trace, by_pid, free, freed }
    }

    /// Whether probes or the wrapper count it.
    pub fn has(&self, pid: u32) -> bool {
        self.by_pid.contains_key(&pid) || self.is_wrapped(pid)
    }

    pub fn is_wrapped(&self, pid: u32) -> bool {
        self.adopted.contains_key(&pid) || self.released.contains(&pid)
    }

    /// Whether it has probes on its MPI, and has yet to call.
    pub fn is_silent(&self, pid: u32) -> bool {
        let is_silent = |number: &u16| self.board.read(*number).stage == stage::SILENT;
        !self.is_wrapped(pid) && self.by_pid.get(&pid).is_some_and(is_silent)
    }

    /// Gives a process its number, if one is free.
    pub fn admit(
        &mut self,
        who: Watched,
        pidfd: OwnedFd,
        library: (&'static str, Arc<str>),
        first: &Rank,
    ) -> Option<u16> {
        let number = self.free.pop()?;
        self.board.write(number, 0, *first);
        self.by_pid.insert(who.pid, number);
        self.obstacles.retain(|(own, _)| own.pid != who.pid);
        let probed = Probed {
            who,
            library,
            is_wrapped: first.family == family::WRAPPED,
            attached: Timestamp::now(),
            is_gone: false,
            counted: Counted::default(),
            trace: Vec::new(),
            untraced: 0,
            pidfd,
            links: Default::default(),
            threads: HashMap::new(),
            polls: Allowance::default(),
            closing: Closing::default(),
        };
        self.all.insert(number, probed);
        Some(number)
    }

    /// From now on the wrapper counts it.
    pub fn adopt(&mut self, pid: u32) {
        let earlier = [self.by_pid.get(&pid).copied(), self.adopted.insert(pid, None).flatten()];
        earlier.into_iter().flatten().for_each(|number| self.release(number));
        self.obstacles.retain(|(own, _)| own.pid != pid);
    }

    pub fn admit_adopted(&mut self, who: Watched, pidfd: OwnedFd, first: &Rank) -> Option<u16> {
        self.adopted.get(&who.pid).filter(|number| number.is_none())?;
        let number = self.admit(who, pidfd, Default::default(), first);
        self.adopted.insert(who.pid, number);
        number
    }

    /// Even if it has gone.
    pub fn adopted(&mut self, pid: u32) -> Option<&mut Probed> {
        self.all.get_mut(self.adopted.get(&pid)?.as_ref()?)
    }

    pub fn release_adopted(&mut self, pid: u32) {
        let Some(number) = self.adopted.remove(&pid) else { return };
        self.released.insert(pid);
        if let Some(number) = number {
            self.release(number);
        }
    }

    /// Gives the link back if the process has gone or lost that number meanwhile.
    pub fn keep(
        &mut self,
        (pid, number): (u32, u16),
        set: Set,
        link: Option<OwnedFd>,
    ) -> Option<OwnedFd> {
        let is_same = self.by_pid.get(&pid) == Some(&number);
        let Some(own) = self.all.get_mut(&number).filter(|_| is_same) else { return link };
        own.attached = Timestamp::now();
        std::mem::replace(&mut own.links[set as usize], link)
    }

    /// Tells the probes of a process whose code it has mapped.
    pub fn enter_code(&mut self, pid: u32, mappings: &[Mapping]) {
        let Some(&number) = self.by_pid.get(&pid) else { return };
        let (mut ranges, library) = (self.board.read(number).code, &self.all[&number].library.1);
        for mapping in mappings {
            code::enter(&mut ranges, mapping, library);
        }
        self.board.write(number, offset_of!(Rank, code), ranges);
    }

    pub fn enlist(&mut self, pid: u32, tid: u32) {
        let Some(&number) = self.by_pid.get(&pid) else { return };
        let Some(own) = self.all.get_mut(&number) else { return };
        if !own.threads.contains_key(&tid) {
            // It may have gone. Its calls count in any case.
            let events = self.threads.enlist(number, tid, own.is_wrapped).unwrap_or_default();
            own.threads.insert(tid, events);
        }
    }

    /// Whether it was a rank's.
    pub fn thread_ended(&mut self, pid: u32, tid: u32) -> bool {
        let Some(&number) = self.by_pid.get(&pid) else { return false };
        let Some(own) = self.all.get_mut(&number) else { return false };
        own.threads.remove(&tid);
        if let Some(clocks) = self.threads.dismiss(number, tid) {
            own.counted.add_rest(&clocks, now_ns());
        }
        true
    }

    /// Takes its probes out, and accounts for its time up to now.
    pub fn detach(&mut self, number: u16) {
        let Some(own) = self.all.get_mut(&number) else { return };
        own.links.iter_mut().for_each(|link| own.closing.add(link.take()));
        let (pid, tids): (_, Vec<_>) = (own.who.pid, own.threads.keys().copied().collect());
        for tid in tids {
            self.thread_ended(pid, tid);
        }
        self.by_pid.retain(|_, own| *own != number);
    }

    /// It has ended, or become another program. Its totals stay until it is released.
    pub fn end(&mut self, pid: u32) {
        let Some(&number) = self.by_pid.get(&pid) else { return };
        self.detach(number);
        self.all.entry(number).and_modify(|own| own.is_gone = true);
    }

    /// Ends those that have exited.
    pub fn reap(&mut self) {
        let live: Vec<_> = self.all.values().filter(|own| !own.is_gone).collect();
        let mut polled: Vec<_> =
            live.iter().map(|own| PollFd::new(&own.pidfd, PollFlags::IN)).collect();
        let _ = poll(&mut polled, Some(&Timespec::default()));
        let exited = live.iter().zip(polled).filter(|(_, polled)| !polled.revents().is_empty());
        let exited: Vec<_> = exited.map(|(own, _)| own.who.pid).collect();
        for pid in exited {
            self.end(pid);
        }
    }

    /// Forgets it, with what has not been reported.
    pub fn release(&mut self, number: u16) {
        self.detach(number);
        self.freed.extend(self.all.remove(&number).map(|own| (number, own.closing)));
    }

    /// The numbers that can be used again, once the kernel's maps have been cleared of them.
    pub fn take_closed(&mut self) -> Vec<u16> {
        self.freed
            .extract_if(.., |(_, closing)| closing.is_done())
            .map(|(number, _)| number)
            .collect()
    }

    pub fn recycle(&mut self, numbers: &[u16]) {
        let states = &mut self.threads.states;
        let keys: Vec<u64> = states.keys().filter_map(Result::ok).collect();
        for key in keys.iter().filter(|key| numbers.contains(&owner(**key))) {
            let _ = states.remove(key);
        }
        self.free.extend(numbers);
    }

    pub fn drain_trace(&mut self) {
        let first: usize = self.all.values().map(|own| own.trace.len()).sum();
        // Bounded, as the ranks may write as fast as we read.
        for waiting in first..2 * MAX_TRACED {
            let Some(item) = self.trace.next() else { break };
            let call: Call = bytemuck::pod_read_unaligned(&item);
            match self.all.get_mut(&call.rank) {
                Some(own) if waiting < MAX_TRACED => own.trace.push(call),
                Some(own) => own.untraced += 1,
                None => {}
            }
        }
    }

    /// Takes the probes off the polls of ranks that have polled too often in the time that has
    /// `passed`.
    pub fn shed_polls(&mut self, passed: Duration) {
        for (&number, own) in &mut self.all {
            let link = &mut own.links[Set::Polls as usize];
            if link.is_some() && own.polls.is_spent(self.board.read(number).polls, passed) {
                self.board.write(number, offset_of!(Rank, polls_sampled), 1_u64);
                own.closing.add(link.take());
            }
        }
    }

    /// Takes every probe out, and returns when that is done or after `patience`.
    pub fn close(&mut self, patience: Duration) {
        self.free.clear();
        let numbers: Vec<_> = self.all.keys().copied().collect();
        for number in numbers {
            self.release(number);
        }
        let deadline = sys::monotonic() + patience;
        while self.freed.iter().any(|(_, closing)| !closing.is_done())
            && sys::monotonic() < deadline
        {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}
