//! The `namer` thread: turns tallies into profiles, within each job's limits on paths and threads.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use foldhash::quality::RandomState;
use foldhash::{HashMap, HashSet};
use trident_core::model::profile::{Frame, FrameKind, PathId, Thread, mark};
use trident_core::model::{JobId, Profile};

use super::names::{Frames, Names};
use super::tally::{Origin, Site, Tally, ThreadKey};
use crate::sources::task_name;

/// The limits below start afresh after this long.
const LIMITS_PERIOD: Duration = Duration::from_hours(24);
/// Beyond the first limit a new path keeps only its innermost function; beyond the second, nothing.
const MAX_PATHS: usize = 100_000;
const MAX_SHORTENED_PATHS: usize = 110_000;
/// Threads are told apart up to this many. Twice as many are allowed for threads that have a rank,
/// or [`BUSY_SAMPLES`] in one tally.
const MAX_THREADS: usize = 512;
const BUSY_SAMPLES: u64 = 10;
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);
/// An interrupted thread's real frames end before the first of these functions. They are a context
/// switch, the end of a section with interrupts off, and the entry of the interrupt.
const SAMPLING_FUNCTIONS: [&str; 11] = [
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

pub struct NamingRequest {
    pub job: JobId,
    pub tally: Tally,
    /// Whether the job has ended.
    pub is_final: bool,
}

pub struct NamedProfile {
    pub profile: Profile,
    pub is_final: bool,
    pub child_cpu: Duration,
}

pub fn run(event: &str, batches: &Receiver<Vec<NamingRequest>>, deliver: impl Fn(NamedProfile)) {
    let host: Arc<str> = rustix::system::uname().nodename().to_string_lossy().into();
    let (mut names, mut jobs) = (Names::default(), HashMap::<JobId, JobLimits>::default());
    let mut period_start = Instant::now();
    loop {
        if period_start.elapsed() > LIMITS_PERIOD {
            period_start = Instant::now();
            jobs.clear();
        }
        let requests = match batches.recv_timeout(SWEEP_INTERVAL) {
            Err(RecvTimeoutError::Disconnected) => return,
            requests => requests.unwrap_or_default(),
        };
        for NamingRequest { job, tally, is_final } in requests {
            let mut profile = Profile { job, event: event.to_owned(), ..Profile::default() };
            jobs.entry(job).or_default().fill(&mut profile, &tally, &names.of(&tally), &host);
            if is_final {
                jobs.remove(&job);
            }
            deliver(NamedProfile { profile, is_final, child_cpu: names.namer.cpu_time() });
        }
        names.sweep();
    }
}

/// The paths and threads that a job's profiles have contained so far.
#[derive(Default)]
struct JobLimits {
    hasher: RandomState,
    paths: HashSet<u64>,
    threads: HashSet<ThreadKey>,
}

/// A path's id in this profile, and a hash that is the same in every profile.
type HashedPath = (PathId, u64);

/// Where a node of the tally goes in the profile.
#[derive(Clone, Copy)]
enum Place {
    At(HashedPath),
    /// The frames below this path belong to the sampling, except for the sampled address itself.
    Interrupted(HashedPath),
    PastLimit,
}

impl JobLimits {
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
            let is_boundary = matches!(*site.origin, Origin::Interrupted)
                && SAMPLING_FUNCTIONS.contains(&function);
            // Without kernel symbols, consecutive kernel frames collapse into one.
            let repeats = |caller: usize| {
                *frames[0].name == *frames[0].module && names[&tally.nodes[caller].1] == *frames
            };
            let mut enter = |parent| {
                self.extend(profile, parent, frames, MAX_PATHS).map_or(Place::PastLimit, Place::At)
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
        self.admit_threads(tally);
        for (&(node, thread), weight) in &tally.weights {
            let path = match places[node] {
                Place::At((path, _)) | Place::Interrupted((path, _)) => path,
                Place::PastLimit => self.other_path(profile, &names[&tally.nodes[node].1][0]),
            };
            profile.charge(path, &self.thread(thread, host.clone()), weight);
        }
    }

    fn extend(
        &mut self,
        profile: &mut Profile,
        mut known: Option<HashedPath>,
        frames: &[Frame],
        limit: usize,
    ) -> Option<HashedPath> {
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
        let known = self.extend(profile, None, &frames, MAX_SHORTENED_PATHS);
        known.map_or_else(|| profile.path(None, &frames[0]), |(path, _)| path)
    }

    /// Admits new threads up to the limits, the busiest first.
    fn admit_threads(&mut self, tally: &Tally) {
        let mut samples = HashMap::<ThreadKey, u64>::default();
        for ((_, thread), weight) in &tally.weights {
            *samples.entry(*thread).or_default() += weight.samples;
        }
        let mut samples = Vec::from_iter(samples);
        samples.sort_unstable_by_key(|(_, count)| std::cmp::Reverse(*count));
        for (thread, count) in samples {
            let is_important = count >= BUSY_SAMPLES || thread.rank.is_some();
            if self.threads.len() < if is_important { 2 * MAX_THREADS } else { MAX_THREADS } {
                self.threads.insert(thread);
            }
        }
    }

    fn thread(&self, thread: ThreadKey, host: Arc<str>) -> Thread {
        if thread.pid == 0 || !self.threads.contains(&thread) {
            return Thread { host, comm: "[other threads]".into(), ..Thread::default() };
        }
        let ThreadKey { pid, tid, comm, rank } = thread;
        Thread { host, pid, tid, comm: task_name(&comm).into(), rank }
    }
}
