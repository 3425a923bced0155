//! The `unwinder` thread: drains the ring of traces, unwinds them, and tallies the paths by job.

use std::collections::{BTreeMap, VecDeque};
use std::os::fd::OwnedFd;
use std::sync::mpsc::{Receiver, SyncSender, TryRecvError, TrySendError};
use std::thread;
use std::time::Duration;

use aya::maps::{self, MapData, RingBuf};
use foldhash::HashMap;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use sys::Plain;
use trident_core::model::profile::Weight;
use trident_core::model::{JobId, Reading};
use trident_ebpf::Owner;
use trident_ebpf::stacks::{SampleWeight, Trace, Wanted};

use super::backlog::{self, Attribution, Backlog};
use super::profiles::NamingRequest;
use super::tally::{LOST, Site, Tally, ThreadKey};
use super::walk::Walker;
use crate::sources::owners::OwnerMap;
use crate::sources::process::{Watch, now_ns};

/// How long the end of a job waits for its last call paths.
pub const JOB_END_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
/// Used while samples are deferred, and after a request for pages, which may lead to another.
const SHORT_POLL_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 15_000_000 };
/// A trace reaches the ring at most this long after its timestamp.
const MAX_TRACE_DELAY_NS: u64 = 50_000_000;

type Readings = dyn Fn(&Trace) -> Vec<Reading> + Send;

/// The kernel program's maps for sampling, and a function that decodes a trace's counts.
pub struct Feed {
    pub traces: RingBuf<MapData>,
    /// The kernel program writes to this ring when `traces` should be drained at once.
    pub wakeups: RingBuf<MapData>,
    pub wanted: maps::HashMap<MapData, u32, Plain<Wanted>>,
    pub readings: Box<Readings>,
}

pub enum Command {
    /// The first command, with the time at which the run began.
    Begin(Duration),
    Cut(Box<Cut>),
    Watch(Vec<Watch>),
}

/// The end of an interval.
pub struct Cut {
    pub time: Duration,
    pub owner_map: OwnerMap,
    /// The jobs whose paths are to be named now.
    pub due: Vec<JobId>,
    pub last: bool,
}

/// The call paths that have not been named yet.
#[derive(Default)]
struct Tallies {
    /// The paths sampled since the last cut, which will say what job each owner stands for.
    owners: HashMap<Owner, Tally>,
    jobs: HashMap<JobId, Tally>,
    /// The jobs whose paths are to be named, each with its end time if it has ended.
    due: BTreeMap<JobId, Option<Duration>>,
    /// The samples that have not been unwound yet.
    backlog: Backlog,
}

/// Returns after the last cut, or when the sender of `commands` is dropped. The sender writes to
/// the eventfd `wakeup` after each command.
#[expect(clippy::needless_pass_by_value, reason = "the namer ends when the sender has gone")]
pub fn run(
    Feed { mut traces, mut wakeups, wanted, readings }: Feed,
    watches: Vec<Watch>,
    (commands, wakeup): (&Receiver<Command>, &OwnedFd),
    namer: SyncSender<Vec<NamingRequest>>,
) {
    sys::raise_priority();
    let (mut walker, mut tallies) = (Walker::new(watches, wanted), Tallies::default());
    let (mut cuts, mut path, mut unsent) = (VecDeque::<Cut>::new(), Vec::new(), Vec::new());
    let weight_of = |trace: &Trace| Weight { readings: readings(trace), ..weight(trace.weight) };
    let Ok(Command::Begin(since)) = commands.recv() else { return };
    loop {
        loop {
            match commands.try_recv() {
                Ok(Command::Begin(_)) => {}
                Ok(Command::Cut(cut)) => cuts.push_back(*cut),
                Ok(Command::Watch(watches)) => walker.watch(watches),
                Err(TryRecvError::Disconnected) => return,
                Err(TryRecvError::Empty) => break,
            }
        }
        let polled_at = now_ns();
        let item = traces.next();
        let next = item.as_deref().map(|item| item.split_at(size_of::<Trace>()));
        let next = next.map(|(trace, pages)| (bytemuck::from_bytes::<Trace>(trace), pages));
        let time = next.map_or(Duration::MAX, |(trace, _)| Duration::from_nanos(trace.time_ns));
        while let Some(cut) = cuts.pop_front_if(|cut| cut.time < time) {
            tallies.cut(&cut);
            if cut.last {
                while !tallies.backlog.is_empty() {
                    if !tallies.retry(&mut walker, true, &mut path, weight_of) {
                        thread::sleep(backlog::RETRY_EVERY);
                    }
                }
                let _ = namer.send(unsent).and_then(|()| namer.send(tallies.take_due()));
                return;
            }
        }
        if unsent.is_empty() && !tallies.due.is_empty() {
            unsent = tallies.take_due();
        }
        if !unsent.is_empty()
            && let Err(TrySendError::Full(requests)) = namer.try_send(std::mem::take(&mut unsent))
        {
            unsent = requests;
        }

        if tallies.retry(&mut walker, next.is_none(), &mut path, weight_of) && next.is_none() {
            continue;
        }
        match next {
            Some(_) if time < since => {}
            Some((trace, pages)) => {
                match walker.walk(trace, bytemuck::cast_slice(pages), &mut path) {
                    Ok(thread) => {
                        let tally = tallies.owners.entry(trace.owner).or_default();
                        tally.charge(&path, thread, &weight_of(trace));
                    }
                    Err(deferred) => {
                        tallies.backlog.push(deferred, sys::monotonic());
                        while tallies.backlog.is_overfull() {
                            tallies.retry(&mut walker, false, &mut path, weight_of);
                        }
                    }
                }
            }
            None => {
                path.clear();
                let has_requested = walker.catch_up(polled_at.saturating_sub(MAX_TRACE_DELAY_NS));
                let is_busy = has_requested || !tallies.backlog.is_empty();
                let timeout = if is_busy { SHORT_POLL_INTERVAL } else { POLL_INTERVAL };
                let mut sources =
                    [PollFd::new(&wakeups, PollFlags::IN), PollFd::new(wakeup, PollFlags::IN)];
                if poll(&mut sources, Some(&timeout)).is_ok_and(|ready| ready > 0) {
                    let _ = rustix::io::read(wakeup, &mut [0; 8]);
                    while wakeups.next().is_some() {}
                }
            }
        }
    }
}

fn weight(SampleWeight { samples, events, blocked_ns, run_queue_ns }: SampleWeight) -> Weight {
    Weight { samples, events, blocked_ns, run_queue_ns, readings: Vec::new() }
}

impl Tallies {
    /// Retries one sample from the backlog. Returns false if none was due.
    fn retry(
        &mut self,
        walker: &mut Walker,
        is_idle: bool,
        path: &mut Vec<Site>,
        weight_of: impl Fn(&Trace) -> Weight,
    ) -> bool {
        let Some((deferred, may_wait)) = self.backlog.next(is_idle, sys::monotonic()) else {
            return false;
        };
        let Some(thread) = walker.retry(&deferred, may_wait, path) else {
            self.backlog.put_back(deferred, sys::monotonic());
            return true;
        };
        let tally = match deferred.job {
            Attribution::Owner => self.owners.entry(deferred.trace.owner).or_default(),
            Attribution::Job(job) => self.jobs.entry(job).or_default(),
            Attribution::Unwatched => return true,
        };
        tally.charge(path, thread, &weight_of(&deferred.trace));
        true
    }

    fn cut(&mut self, Cut { owner_map, due, time, .. }: &Cut) {
        for (owner, worth) in &owner_map.lost {
            let tally = self.owners.entry(*owner).or_default();
            tally.charge(&[Site::new(&LOST, 0)], ThreadKey::default(), &weight(*worth));
        }
        let listed = self.owners.extract_if(|owner, _| owner_map.owners.contains_key(owner));
        for (owner, tally) in listed {
            tally.for_each(|path, thread, weight| {
                if let Attribution::Job(job) = Attribution::at_cut(owner_map, owner, thread.pid) {
                    self.jobs.entry(job).or_default().charge(path, thread, weight);
                }
            });
        }
        self.backlog.cut(owner_map);
        let is_live = |job: &JobId| owner_map.live.contains(job);
        self.due.extend(due.iter().map(|job| (*job, (!is_live(job)).then_some(*time))));
        for (job, _) in self.jobs.iter().filter(|(job, tally)| tally.is_large() && is_live(job)) {
            self.due.entry(*job).or_default();
        }
        // Drop ended jobs that nobody waits for any more, which happens if the namer is stuck.
        self.due.retain(|_, ended| ended.is_none_or(|ended| *time < ended + JOB_END_TIMEOUT));
        self.jobs.retain(|job, _| is_live(job) || self.due.contains_key(job));
    }

    fn take_due(&mut self) -> Vec<NamingRequest> {
        let request = |(job, ended): (_, Option<_>)| {
            let is_final = ended.is_some();
            let tally = self.jobs.remove(&job).or_else(|| is_final.then(Tally::default))?;
            Some(NamingRequest { job, tally, is_final })
        };
        // A job's final request must include all of its samples.
        let is_ready =
            |job: &JobId, ended: &mut Option<_>| ended.is_none() || !self.backlog.has(*job);
        self.due.extract_if(.., is_ready).filter_map(request).collect()
    }
}
