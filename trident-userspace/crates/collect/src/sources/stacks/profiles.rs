//! The thread that turns tallies into profiles, within the limits of each job.

use std::{
    hash::BuildHasher,
    sync::{
        Arc,
        mpsc::{Receiver, RecvTimeoutError},
    },
    time::{Duration, Instant},
};

use foldhash::{HashMap, HashSet, quality::RandomState};
use trident_core::model::{
    JobId, Profile,
    profile::{Frame, FrameKind, PathId, Thread, mark},
};

use super::{
    names::{Frames, Names},
    tally::{Origin, Runner, Site, Tally},
};
use crate::sources::task_name;

/// The limits hold for so long, and then begin again.
const DAY: Duration = Duration::from_hours(24);
/// Past the first, a new path keeps only its function, and past the second nothing.
const MAX_PATHS: [usize; 2] = [100_000, 110_000];
/// Past the first, a thread needs a rank or [`BUSY`] samples at once to be told apart.
const MAX_THREADS: [usize; 2] = [512, 1024];
const BUSY: u64 = 10;
const SWEEP_EVERY: Duration = Duration::from_secs(10);
/// An interrupted thread's own frames end before the first of these: a switch, the end of a
/// stretch with interrupts off, or the entry of the interrupt.
const BOUNDARIES: [&str; 11] = [
    "__schedule",
    "schedule_tail",
    "finish_task_switch",
    "_raw_spin_unlock_irq",
    "_raw_spin_unlock_irqrestore",
    "asm_sysvec_irq_work",
    "irq_work_interrupt",
    "el0_irq_naked",
    "el0t_64_irq",
    "el1_irq",
    "el1h_64_irq",
];

pub struct Parcel {
    pub job: JobId,
    pub tally: Tally,
    /// The job has ended.
    pub is_final: bool,
}

pub struct Answer {
    pub profile: Profile,
    pub is_final: bool,
    pub child_cpu: Duration,
}

pub fn run(event: &str, batches: &Receiver<Vec<Parcel>>, answer: impl Fn(Answer)) {
    let host: Arc<str> = rustix::system::uname().nodename().to_string_lossy().into();
    let (mut names, mut jobs) = (Names::default(), HashMap::<JobId, Seen>::default());
    let mut day = Instant::now();
    loop {
        if day.elapsed() > DAY {
            day = Instant::now();
            jobs.clear();
        }
        let parcels = match batches.recv_timeout(SWEEP_EVERY) {
            Err(RecvTimeoutError::Disconnected) => return,
            parcels => parcels.unwrap_or_default(),
        };
        for Parcel { job, tally, is_final } in parcels {
            let mut profile = Profile { job, event: event.to_owned(), ..Profile::default() };
            jobs.entry(job).or_default().fill(&mut profile, &tally, &names.of(&tally), &host);
            if is_final {
                jobs.remove(&job);
            }
            answer(Answer { profile, is_final, child_cpu: names.namer.cpu_time() });
        }
        names.sweep();
    }
}

/// What a job's profiles have named so far.
#[derive(Default)]
struct Seen {
    hasher: RandomState,
    paths: HashSet<u64>,
    threads: HashSet<Runner>,
}

/// A path, and a hash that it has in every profile.
type Known = (PathId, u64);

#[derive(Clone, Copy)]
enum Place {
    At(Known),
    /// Below this path the frames are the sampling's own, but for the place of a sample.
    Interrupted(Known),
    PastLimit,
}

impl Seen {
    fn fill(
        &mut self,
        profile: &mut Profile,
        tally: &Tally,
        names: &HashMap<&Site, Frames>,
        host: &Arc<str>,
    ) {
        let mut places: Vec<Place> = Vec::with_capacity(tally.nodes.len());
        for (caller, site) in &tally.nodes {
            let frames = &names[site];
            // The compiler names its copies of a function `finish_task_switch.isra.0`.
            let function = frames[0].name.split('.').next().unwrap_or_default();
            let is_boundary =
                matches!(*site.origin, Origin::Interrupted) && BOUNDARIES.contains(&function);
            // Without its symbols, the kernel is one frame.
            let repeats = |caller: usize| {
                *frames[0].name == *frames[0].module && names[&tally.nodes[caller].1] == *frames
            };
            let mut enter = |parent| {
                self.extend(profile, parent, frames, MAX_PATHS[0])
                    .map_or(Place::PastLimit, Place::At)
            };
            let place = match caller.map(|caller| (caller, places[caller])) {
                None => enter(None),
                Some((_, Place::At(known))) if is_boundary => Place::Interrupted(known),
                Some((_, Place::Interrupted(known))) if matches!(*site.origin, Origin::Kernel) => {
                    enter(Some(known))
                }
                Some((caller, Place::At(known))) if !repeats(caller) => enter(Some(known)),
                Some((_, place)) => place,
            };
            places.push(place);
        }
        self.admit(tally);
        for (&(node, runner), weight) in &tally.weights {
            let path = match places[node] {
                Place::At((path, _)) | Place::Interrupted((path, _)) => path,
                Place::PastLimit => self.other_path(profile, &names[&tally.nodes[node].1][0]),
            };
            profile.charge(path, &self.thread(runner, host), weight);
        }
    }

    fn extend(
        &mut self,
        profile: &mut Profile,
        mut known: Option<Known>,
        frames: &[Frame],
        limit: usize,
    ) -> Option<Known> {
        for frame in frames {
            let hash = self.hasher.hash_one((known.map(|(_, hash)| hash), frame));
            if self.paths.len() < limit {
                self.paths.insert(hash);
            } else if !self.paths.contains(&hash) {
                return None;
            }
            known = Some((profile.path(known.map(|(path, _)| path), frame), hash));
        }
        known
    }

    fn other_path(&mut self, profile: &mut Profile, function: &Frame) -> PathId {
        if function.kind == FrameKind::Mark {
            return profile.path(None, function);
        }
        let frames = [Frame::mark(mark::OTHER_PATHS), function.clone()];
        let known = self.extend(profile, None, &frames, MAX_PATHS[1]);
        known.map_or_else(|| profile.path(None, &frames[0]), |(path, _)| path)
    }

    /// The busiest first.
    fn admit(&mut self, tally: &Tally) {
        let mut samples = HashMap::<Runner, u64>::default();
        for ((_, runner), weight) in &tally.weights {
            *samples.entry(*runner).or_default() += weight.samples;
        }
        let mut samples = Vec::from_iter(samples);
        samples.sort_unstable_by_key(|(_, count)| std::cmp::Reverse(*count));
        for (runner, count) in samples {
            if self.threads.len() < MAX_THREADS[usize::from(count >= BUSY || runner.rank.is_some())]
            {
                self.threads.insert(runner);
            }
        }
    }

    fn thread(&self, runner: Runner, host: &Arc<str>) -> Thread {
        if runner.pid == 0 || !self.threads.contains(&runner) {
            return Thread {
                host: host.clone(),
                comm: "[other threads]".into(),
                ..Thread::default()
            };
        }
        let Runner { pid, tid, comm, rank } = runner;
        Thread { host: host.clone(), pid, tid, comm: task_name(&comm).into(), rank }
    }
}
