//! The processes that have probes, with their numbers and threads.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use aya::maps::{MapData, RingBuf};
use bytemuck::{Pod, Zeroable};
use jiff::Timestamp;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use sys::Shared;
use trident_core::model::Note;
use trident_ebpf::mpi::{Call, Rank, Watched, family, rank_of, stage};

use super::code;
use super::links::Closing;
use super::threads::{Events, Threads};
use super::totals::Counted;
use crate::sources::mpi::MAX_TRACED;
use crate::sources::process::{Mapping, now_ns};

/// The probes of one link, which are removed together.
#[derive(Clone, Copy)]
pub enum LinkKind {
    Permanent,
    Polls,
}

pub struct ProbedRank {
    pub process: Watched,
    /// The name of the rank's MPI, and that of the library's file.
    pub library: (&'static str, Arc<str>),
    /// Whether the wrapper counts this rank's calls.
    pub is_wrapped: bool,
    /// When the probes were in place.
    pub attached: Timestamp,
    /// Whether the process has exited or called exec.
    pub is_gone: bool,
    /// What has been counted since the rank was last reported.
    pub counted: Counted,
    pub trace: Vec<Call>,
    pub untraced: u64,
    pidfd: OwnedFd,
    /// Indexed by [`LinkKind`].
    links: [Option<OwnedFd>; 2],
    threads: HashMap<u32, Events>,
    polls: PollBudget,
    closing: Closing,
}

pub struct ProbedRanks {
    pub map: RankMap,
    pub all: BTreeMap<u16, ProbedRank>,
    /// Why processes have no probes.
    pub obstacles: Vec<(Watched, Note)>,
    /// Live processes that were adopted and have been released. They get no probes either.
    pub released: HashSet<u32>,
    /// The processes that the wrapper has adopted, by pid, each with its number if it has one.
    adopted: HashMap<u32, Option<u16>>,
    threads: Threads,
    trace: RingBuf<MapData>,
    by_pid: HashMap<u32, u16>,
    free: Vec<u16>,
    /// Released numbers. Each can be reused once its links are closed and no probe can name it.
    freed: Vec<(u16, Closing)>,
}

impl ProbedRanks {
    pub fn new(map: RankMap, free: Vec<u16>, threads: Threads, trace: RingBuf<MapData>) -> Self {
        let (all, obstacles, released, adopted, by_pid, freed) = Default::default();
        Self { map, all, obstacles, released, adopted, threads, trace, by_pid, free, freed }
    }

    /// Whether the probes or the wrapper count this process.
    pub fn has(&self, pid: u32) -> bool {
        self.by_pid.contains_key(&pid) || self.is_wrapped(pid)
    }

    pub fn is_wrapped(&self, pid: u32) -> bool {
        self.adopted.contains_key(&pid) || self.released.contains(&pid)
    }

    /// Whether the process has probes on its MPI, but has made no call yet.
    pub fn is_silent(&self, pid: u32) -> bool {
        let is_silent = |number: &u16| self.map.read(*number).stage == stage::SILENT;
        !self.is_wrapped(pid) && self.by_pid.get(&pid).is_some_and(is_silent)
    }

    /// Gives a process its number, if one is free.
    pub fn admit(
        &mut self,
        process: Watched,
        pidfd: OwnedFd,
        library: (&'static str, Arc<str>),
        first: &Rank,
    ) -> Option<u16> {
        let number = self.free.pop()?;
        self.map.write(number, 0, *first);
        self.by_pid.insert(process.pid, number);
        self.obstacles.retain(|(other, _)| other.pid != process.pid);
        let probed = ProbedRank {
            process,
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
            polls: PollBudget::default(),
            closing: Closing::default(),
        };
        self.all.insert(number, probed);
        Some(number)
    }

    /// Leaves the process to the wrapper from now on.
    pub fn adopt(&mut self, pid: u32) {
        let earlier = [self.by_pid.get(&pid).copied(), self.adopted.insert(pid, None).flatten()];
        earlier.into_iter().flatten().for_each(|number| self.release(number));
        self.obstacles.retain(|(other, _)| other.pid != pid);
    }

    pub fn admit_adopted(&mut self, process: Watched, pidfd: OwnedFd, first: &Rank) -> Option<u16> {
        self.adopted.get(&process.pid).filter(|number| number.is_none())?;
        let number = self.admit(process, pidfd, Default::default(), first);
        self.adopted.insert(process.pid, number);
        number
    }

    /// Finds an adopted rank, even one that has gone.
    pub fn adopted(&mut self, pid: u32) -> Option<&mut ProbedRank> {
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
    pub fn store_link(
        &mut self,
        (pid, number): (u32, u16),
        kind: LinkKind,
        link: Option<OwnedFd>,
    ) -> Option<OwnedFd> {
        let is_same = self.by_pid.get(&pid) == Some(&number);
        let Some(rank) = self.all.get_mut(&number).filter(|_| is_same) else { return link };
        rank.attached = Timestamp::now();
        std::mem::replace(&mut rank.links[kind as usize], link)
    }

    /// Tells the probes which kinds of code a process has mapped.
    pub fn add_mappings(&mut self, pid: u32, mappings: &[Mapping]) {
        let Some(&number) = self.by_pid.get(&pid) else { return };
        let (mut ranges, library) = (self.map.read(number).code, &self.all[&number].library.1);
        for mapping in mappings {
            code::insert(&mut ranges, mapping, library);
        }
        self.map.write(number, offset_of!(Rank, code), ranges);
    }

    pub fn sample_unless_wrapped(&mut self, pid: u32, tid: u32) {
        if !self.is_wrapped(pid) {
            self.start_sampling(pid, tid);
        }
    }

    pub fn start_sampling(&mut self, pid: u32, tid: u32) {
        let Some(&number) = self.by_pid.get(&pid) else { return };
        let Some(rank) = self.all.get_mut(&number) else { return };
        if !rank.threads.contains_key(&tid) {
            // The thread may have gone. Its calls are counted even if it cannot be sampled.
            let events =
                self.threads.start_sampling(number, tid, rank.is_wrapped).unwrap_or_default();
            rank.threads.insert(tid, events);
        }
    }

    /// Returns whether the thread belonged to a rank.
    pub fn thread_ended(&mut self, pid: u32, tid: u32) -> bool {
        let Some(&number) = self.by_pid.get(&pid) else { return false };
        let Some(rank) = self.all.get_mut(&number) else { return false };
        rank.threads.remove(&tid);
        if let Some(clocks) = self.threads.stop_sampling(number, tid) {
            rank.counted.add_unsampled(&clocks, now_ns());
        }
        true
    }

    /// Removes the rank's probes, and charges its time up to now.
    pub fn detach(&mut self, number: u16) {
        let Some(rank) = self.all.get_mut(&number) else { return };
        rank.links.iter_mut().for_each(|link| rank.closing.add(link.take()));
        let (pid, tids): (_, Vec<_>) = (rank.process.pid, rank.threads.keys().copied().collect());
        for tid in tids {
            self.thread_ended(pid, tid);
        }
        self.by_pid.retain(|_, held| *held != number);
    }

    /// Records that the process has exited or called exec. Its totals stay until it is released.
    pub fn end(&mut self, pid: u32) {
        let Some(&number) = self.by_pid.get(&pid) else { return };
        self.detach(number);
        self.all.entry(number).and_modify(|rank| rank.is_gone = true);
    }

    /// Ends the ranks whose processes have exited.
    pub fn reap(&mut self) {
        let live: Vec<_> = self.all.values().filter(|rank| !rank.is_gone).collect();
        let mut polled: Vec<_> =
            live.iter().map(|rank| PollFd::new(&rank.pidfd, PollFlags::IN)).collect();
        let _ = poll(&mut polled, Some(&Timespec::default()));
        let exited = live.iter().zip(polled).filter(|(_, polled)| !polled.revents().is_empty());
        let exited: Vec<_> = exited.map(|(rank, _)| rank.process.pid).collect();
        for pid in exited {
            self.end(pid);
        }
    }

    /// Discards the rank, and whatever has not been reported of it.
    pub fn release(&mut self, number: u16) {
        self.detach(number);
        self.freed.extend(self.all.remove(&number).map(|rank| (number, rank.closing)));
    }

    /// The numbers that can be used again, once the kernel's maps have been cleared of them.
    pub fn take_closed(&mut self) -> Vec<u16> {
        let closed = self.freed.extract_if(.., |(_, closing)| closing.is_done());
        closed.map(|(number, _)| number).collect()
    }

    pub fn recycle(&mut self, numbers: &[u16]) {
        let states = &mut self.threads.states;
        let keys: Vec<u64> = states.keys().filter_map(Result::ok).collect();
        for key in keys.iter().filter(|key| numbers.contains(&rank_of(**key))) {
            let _ = states.remove(key);
        }
        self.free.extend(numbers);
    }

    pub fn drain_trace(&mut self) {
        let first: usize = self.all.values().map(|rank| rank.trace.len()).sum();
        // The loop is bounded, because the ranks may write as fast as it reads.
        for waiting in first..2 * MAX_TRACED {
            let Some(item) = self.trace.next() else { break };
            let call: Call = bytemuck::pod_read_unaligned(&item);
            match self.all.get_mut(&call.rank) {
                Some(rank) if waiting < MAX_TRACED => rank.trace.push(call),
                Some(rank) => rank.untraced += 1,
                None => {}
            }
        }
    }

    /// Takes the probes off the polls of ranks that have polled too often in the time `passed`.
    pub fn detach_busy_polls(&mut self, passed: Duration) {
        for (&number, rank) in &mut self.all {
            let link = &mut rank.links[LinkKind::Polls as usize];
            if link.is_some() && rank.polls.is_spent(self.map.read(number).polls, passed) {
                self.map.write(number, offset_of!(Rank, polls_sampled), 1_u64);
                rank.closing.add(link.take());
            }
        }
    }

    /// Removes every probe, and returns when that is done or after `timeout`.
    pub fn close(&mut self, timeout: Duration) {
        self.free.clear();
        let numbers: Vec<_> = self.all.keys().copied().collect();
        for number in numbers {
            self.release(number);
        }
        let deadline = sys::monotonic() + timeout;
        while self.freed.iter().any(|(_, closing)| !closing.is_done())
            && sys::monotonic() < deadline
        {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

const WORDS: usize = size_of::<Rank>() / 8;

/// The map `MPI_RANKS`, which holds each probed rank's state in memory shared with the kernel.
pub struct RankMap(Shared<AtomicU64>);

impl RankMap {
    pub fn map(ranks: &MapData, count: u32) -> io::Result<Self> {
        Shared::map(ranks.fd().as_fd(), count as usize * WORDS).map(Self)
    }

    fn words(&self, rank: u16) -> &[AtomicU64] {
        &self.0[usize::from(rank) * WORDS..][..WORDS]
    }

    pub fn read(&self, rank: u16) -> Rank {
        let mut copy = [Rank::zeroed()];
        for (word, shared) in bytemuck::cast_slice_mut(&mut copy).iter_mut().zip(self.words(rank)) {
            *word = shared.load(Ordering::Acquire);
        }
        copy[0]
    }

    /// Writes the field at this offset.
    pub fn write<T: Pod>(&self, rank: u16, offset: usize, value: T) {
        let words = self.words(rank)[offset / 8..].iter();
        for (shared, word) in words.zip(bytemuck::cast_slice(&[value])) {
            shared.store(*word, Ordering::Release);
        }
    }
}

/// Polls keep their probes up to this many calls a second, which take about 0.5 % of a rank's time…
const POLL_RATE: f64 = 2000.0;
/// …and this many more in a burst.
const POLL_BURST: f64 = 5000.0;

/// A leaky bucket, which decides when probes on polls cost too much.
#[derive(Default)]
struct PollBudget {
    seen: u64,
    owed: f64,
}

impl PollBudget {
    /// `calls` is the number of polls so far, and `passed` the time since the last check.
    fn is_spent(&mut self, calls: u64, passed: Duration) -> bool {
        let new = calls - std::mem::replace(&mut self.seen, calls);
        self.owed = (self.owed + new as f64 - POLL_RATE * passed.as_secs_f64()).max(0.0);
        self.owed > POLL_BURST
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_of_polls_keeps_its_probes_and_a_loop_does_not() {
        let (mut budget, second) = (PollBudget::default(), Duration::from_secs(1));
        assert!(!budget.is_spent(4000, second / 20));
        assert!((1..100).all(|seconds| !budget.is_spent(4000 + 1900 * seconds, second)));
        assert!(budget.is_spent(4000 + 1900 * 99 + 15_000, second / 20));
    }
}
