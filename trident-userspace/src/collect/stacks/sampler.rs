//! The thread that empties the ring of traces, and tallies their paths by job.

use std::{
    collections::{BTreeMap, VecDeque},
    os::fd::OwnedFd,
    sync::mpsc::{Receiver, SyncSender, TryRecvError, TrySendError},
    time::Duration,
};

use aya::maps::{self, MapData, RingBuf};
use foldhash::HashMap;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use trident_ebpf::{
    Owner,
    stacks::{Trace, Wanted, Worth},
};

use super::{
    JOB_PATIENCE,
    profiles::Parcel,
    tally::{LOST, Runner, Site, Tally},
    walk::Walker,
    wanted::Wishes,
};
use crate::{
    collect::{
        process::{Watch, now_ns},
        seating::Seating,
    },
    model::{JobId, Reading, profile::Weight},
    sys::{self, Plain},
};

const PAUSE: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
/// After pages were asked for: they may show that more are needed.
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
    Cut(Cut),
    Watch(Vec<Watch>),
}

pub struct Cut {
    pub time: Duration,
    pub seating: Seating,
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
}

/// Returns after the last cut, or when nobody is left to give `orders` and ring their `bell`.
#[expect(clippy::needless_pass_by_value, reason = "the namer ends when the sender has gone")]
pub fn run(
    Feed { mut traces, mut hurry, wanted, readings }: Feed,
    watches: Vec<Watch>,
    (orders, bell): (&Receiver<Order>, &OwnedFd),
    namer: SyncSender<Vec<Parcel>>,
) {
    sys::hurry();
    let (mut walker, mut tallies) = (Walker::new(watches, Wishes::new(wanted)), Tallies::default());
    let (mut cuts, mut path, mut unsent) = (VecDeque::<Cut>::new(), Vec::new(), Vec::new());
    let Ok(Order::Begin(since)) = orders.recv() else { return };
    loop {
        match orders.try_recv() {
            Ok(order) => {
                match order {
                    Order::Begin(_) => {}
                    Order::Cut(cut) => cuts.push_back(cut),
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

        match next {
            Some(_) if time < since => {}
            Some((trace, pages)) => {
                let runner = walker.walk(trace, bytemuck::cast_slice(pages), &mut path);
                let weight = Weight { readings: readings(trace), ..weight(trace.worth) };
                tallies.owners.entry(trace.owner).or_default().charge(&path, runner, &weight);
            }
            None => {
                path.clear();
                let pause =
                    if walker.rest(looked.saturating_sub(SLACK_NS)) { SHORT_PAUSE } else { PAUSE };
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
    fn cut(&mut self, Cut { seating, due, time, .. }: &Cut) {
        for (owner, worth) in &seating.lost {
            let tally = self.owners.entry(*owner).or_default();
            tally.charge(&[Site::new(&LOST, 0)], Runner::default(), &weight(*worth));
        }
        for (owner, tally) in self.owners.extract_if(|owner, _| seating.owners.contains_key(owner))
        {
            tally.for_each(|path, runner, weight| {
                let own = seating.processes.get(&(owner, runner.pid)).copied();
                if let Some(job) = own.or(seating.owners[&owner]) {
                    self.jobs.entry(job).or_default().charge(path, runner, weight);
                }
            });
        }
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
        std::mem::take(&mut self.due).into_iter().filter_map(parcel).collect()
    }
}
