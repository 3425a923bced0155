//! The thread that empties the ring of traces, and tallies their paths by job.

use std::{
    collections::{BTreeMap, VecDeque},
    os::fd::OwnedFd,
    sync::mpsc::{Receiver, SyncSender, TryRecvError, TrySendError},
    thread,
    time::Duration,
};

use aya::maps::{self, MapData, RingBuf};
use foldhash::HashMap;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use sys::Plain;
use trident_core::model::{JobId, Reading, profile::Weight};
use trident_ebpf::{
    Owner,
    stacks::{Trace, Wanted, Worth},
};

use super::{
    JOB_PATIENCE,
    backlog::{self, Backlog, Charged},
    profiles::Parcel,
    tally::{LOST, Runner, Site, Tally},
    walk::Walker,
    wanted::Wishes,
};
use crate::sources::{
    owners::OwnerMap,
    process::{Watch, now_ns},
};

const PAUSE: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
/// After pages were asked for: they may show that more are needed. Also while samples wait.
const SHORT_PAUSE: Timespec = Timespec { tv_sec: 0, tv_nsec: 15_000_000 };
/// A trace is in the ring this soon after its time.
const SLACK_NS: u64 = 50_000_000;

type Readings = dyn Fn(&Trace) -> Vec<Reading> + Send;

/// The kernel program's maps of these names, and how to read a trace's counts.
pub struct Feed {
    pub traces: RingBuf<MapData>,
    pub hurry: RingBuf<MapData>,
    pub wanted: maps::HashMap<MapData, u32, Plain<Wanted>>,
    pub readings: Box<Readings>,
}

pub enum Order {
    /// The first: the run began at this time.
    Begin(Duration),
    Cut(Box<Cut>),
    Watch(Vec<Watch>),
}

pub struct Cut {
    pub time: Duration,
    pub seating: OwnerMap,
    /// The jobs whose paths are to be named now.
    pub due: Vec<JobId>,
    pub last: bool,
}

/// The paths that have no names yet.
#[derive(Default)]
struct Tallies {
    /// Since the last cut.
    owners: HashMap<Owner, Tally>,
    jobs: HashMap<JobId, Tally>,
    /// Each with when it ended, if it has.
    due: BTreeMap<JobId, Option<Duration>>,
    /// The samples that have no paths yet.
    backlog: Backlog,
}

/// Returns after the last cut, or when nobody is left to give `orders` and ring their `bell`.
#[expect(clippy::needless_pass_by_value, reason = "the namer ends when the sender has gone")]
pub fn run(
    Feed { mut traces, mut hurry, wanted, readings }: Feed,
    watches: Vec<Watch>,
    (orders, bell): (&Receiver<Order>, &OwnedFd),
    namer: SyncSender<Vec<Parcel>>,
) {
    sys::raise_priority();
    let (mut walker, mut tallies) = (Walker::new(watches, Wishes::new(wanted)), Tallies::default());
    let (mut cuts, mut path, mut unsent) = (VecDeque::<Cut>::new(), Vec::new(), Vec::new());
    let worth = |trace: &Trace| Weight { readings: readings(trace), ..weight(trace.worth) };
    let Ok(Order::Begin(since)) = orders.recv() else { return };
    loop {
        match orders.try_recv() {
            Ok(order) => {
                match order {
                    Order::Begin(_) => {}
                    Order::Cut(cut) => cuts.push_back(*cut),
                    Order::Watch(watches) => walker.watch(watches),
                }
                continue;
            }
            Err(TryRecvError::Disconnected) => return,
            Err(TryRecvError::Empty) => {}
        }
        let looked = now_ns();
        let item = traces.next();
        let next = item.as_deref().map(|item| item.split_at(size_of::<Trace>()));
        let next = next.map(|(trace, pages)| (bytemuck::from_bytes::<Trace>(trace), pages));
        let time = next.map_or(Duration::MAX, |(trace, _)| Duration::from_nanos(trace.time_ns));
        while let Some(cut) = cuts.pop_front_if(|cut| cut.time < time) {
            tallies.cut(&cut);
            if cut.last {
                while !tallies.backlog.is_empty() {
                    if !tallies.retry(&mut walker, true, &mut path, worth) {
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
            && let Err(TrySendError::Full(parcels)) = namer.try_send(std::mem::take(&mut unsent))
        {
            unsent = parcels;
        }

        if tallies.retry(&mut walker, next.is_none(), &mut path, worth) && next.is_none() {
            continue;
        }
        match next {
            Some(_) if time < since => {}
            Some((trace, pages)) => {
                match walker.walk(trace, bytemuck::cast_slice(pages), &mut path) {
                    Ok(runner) => {
                        let tally = tallies.owners.entry(trace.owner).or_default();
                        tally.charge(&path, runner, &worth(trace));
                    }
                    Err(waiting) => {
                        tallies.backlog.push(waiting, sys::monotonic());
                        while tallies.backlog.is_overfull() {
                            tallies.retry(&mut walker, false, &mut path, worth);
                        }
                    }
                }
            }
            None => {
                path.clear();
                let has_asked = walker.rest(looked.saturating_sub(SLACK_NS));
                let pause =
                    if has_asked || !tallies.backlog.is_empty() { SHORT_PAUSE } else { PAUSE };
                let mut sources =
                    [PollFd::new(&hurry, PollFlags::IN), PollFd::new(bell, PollFlags::IN)];
                if poll(&mut sources, Some(&pause)).is_ok_and(|ready| ready > 0) {
                    let _ = rustix::io::read(bell, &mut [0; 8]);
                    while hurry.next().is_some() {}
                }
            }
        }
    }
}

fn weight(Worth { samples, events, blocked_ns, run_queue_ns }: Worth) -> Weight {
    Weight { samples, events, blocked_ns, run_queue_ns, readings: Vec::new() }
}

impl Tallies {
    /// Tries one sample of the backlog again, and says whether one had its turn.
    fn retry(
        &mut self,
        walker: &mut Walker,
        is_idle: bool,
        path: &mut Vec<Site>,
        worth: impl Fn(&Trace) -> Weight,
    ) -> bool {
        let Some((waiting, may_wait)) = self.backlog.next(is_idle, sys::monotonic()) else {
            return false;
        };
        let Some(runner) = walker.retry(&waiting, may_wait, path) else {
            self.backlog.put_back(waiting, sys::monotonic());
            return true;
        };
        let tally = match waiting.job {
            Charged::Owner => self.owners.entry(waiting.trace.owner).or_default(),
            Charged::Job(job) => self.jobs.entry(job).or_default(),
            Charged::Nobody => return true,
        };
        tally.charge(path, runner, &worth(&waiting.trace));
        true
    }

    fn cut(&mut self, Cut { seating, due, time, .. }: &Cut) {
        for (owner, worth) in &seating.lost {
            let tally = self.owners.entry(*owner).or_default();
            tally.charge(&[Site::new(&LOST, 0)], Runner::default(), &weight(*worth));
        }
        for (owner, tally) in self.owners.extract_if(|owner, _| seating.owners.contains_key(owner))
        {
            tally.for_each(|path, runner, weight| {
                if let Charged::Job(job) = Charged::at_cut(seating, owner, runner.pid) {
                    self.jobs.entry(job).or_default().charge(path, runner, weight);
                }
            });
        }
        self.backlog.cut(seating);
        self.due
            .extend(due.iter().map(|job| (*job, (!seating.live.contains(job)).then_some(*time))));
        for (job, _) in
            self.jobs.iter().filter(|(job, own)| own.is_large() && seating.live.contains(job))
        {
            self.due.entry(*job).or_default();
        }
        // The namer is stuck, and nobody waits for them any more.
        self.due.retain(|_, ended| ended.is_none_or(|ended| *time < ended + JOB_PATIENCE));
        self.jobs.retain(|job, _| seating.live.contains(job) || self.due.contains_key(job));
    }

    fn take_due(&mut self) -> Vec<Parcel> {
        let parcel = |(job, ended): (_, Option<_>)| {
            let is_final = ended.is_some();
            let tally = self.jobs.remove(&job).or_else(|| is_final.then(Tally::default))?;
            Some(Parcel { job, tally, is_final })
        };
        // A job's last parcel must have all its samples.
        let is_ready =
            |job: &JobId, ended: &mut Option<_>| ended.is_none() || !self.backlog.has(*job);
        self.due.extract_if(.., is_ready).filter_map(parcel).collect()
    }
}
