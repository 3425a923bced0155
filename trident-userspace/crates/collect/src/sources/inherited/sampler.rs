//! Looks at the command's threads many times an interval, for what the kernel forgets when they
//! exit or tells no user: their waits, their memory, and the totals of those that nobody reaps.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    time::Duration,
};

use anyhow::{Context, Result};
use procfs::{FromRead, process::Stat};

use super::{
    amounts::{Amounts, CPU, READ_BYTES, RUN_QUEUE, SWITCHES, WRITTEN_BYTES, add, tick_ns},
    ceiling::{Gaps, Moment, Survey},
    family,
    thread::{self, Thread},
    totals::{Counted, Events},
    waits::Classifier,
};
use crate::sources::usage::peak::{self, EndedSpace, HugePageCounters, Life, Resident};

/// The least time between two looks, on average.
const PERIOD: Duration = Duration::from_millis(10);
/// Looks take at most one part in so many of a CPU.
const RATION: u32 = 100;

/// What the looks have found.
#[derive(Default)]
pub struct Sampled {
    /// The sums over all threads that there have been.
    pub all: Amounts,
    /// The waits and switches of each live process.
    pub live: HashMap<u32, Amounts>,
    /// The totals of the processes that nobody reaped.
    pub lost: Amounts,
    /// At the start of the last look.
    pub counted: Option<Counted>,
    /// This and the following are since the last call.
    pub has_lost: bool,
    /// A process that ignores `SIGCHLD` has run, and may have had children that no look met.
    pub ignoring_parent_ran: bool,
    pub ended: Vec<EndedSpace>,
    /// `None` where the kernel lists no children, as the looks then miss processes that live.
    pub gaps: Option<Gaps>,
}

pub struct Sampler(Arc<Mutex<State>>);

struct State {
    processes: HashMap<u32, Process>,
    /// To be looked at for the first time.
    found: Vec<u32>,
    classifier: Classifier,
    events: Events,
    /// Our children that are no part of the command.
    strangers: Vec<i32>,
    last_look: Duration,
    /// What that found.
    survey: Survey,
    huge_pages: HugePageCounters,
    /// Of the processes that have gone.
    past: Sampled,
}

#[derive(Default)]
struct Process {
    threads: HashMap<u32, Thread>,
    /// Of its threads, past and present.
    sums: Amounts,
    /// An estimate of what they ran after the last looks at them.
    unseen_cpu_ns: u64,
    /// As of the last time that it ran.
    stat: Option<Stat>,
    storage_bytes: (u64, u64),
    space: Option<EndedSpace>,
    /// Between the last two looks.
    has_run: bool,
    new_faults: u64,
}

impl Sampler {
    pub fn start(events: Events, strangers: Vec<i32>) -> Result<Self> {
        let huge_pages = HugePageCounters::open();
        let start = Moment { faults: 0, huge: huge_pages.read() };
        let lists_children = std::path::Path::new("/proc/thread-self/children").exists();
        let state = Arc::new(Mutex::new(State {
            processes: HashMap::new(),
            found: Vec::new(),
            classifier: Classifier::new(),
            last_look: sys::monotonic(),
            events,
            strangers,
            survey: Survey { start, end: start, ..Survey::default() },
            huge_pages,
            past: Sampled { gaps: lists_children.then(Gaps::default), ..Sampled::default() },
        }));
        let shared = Arc::downgrade(&state);
        let builder = std::thread::Builder::new().name("sampler".to_owned());
        builder.spawn(move || keep_looking(&shared)).context("cannot start a thread")?;
        Ok(Self(state))
    }

    /// For processes that the kernel did not list as anybody's children.
    pub fn add(&self, pids: impl IntoIterator<Item = u32>) {
        lock(&self.0).found.extend(pids);
    }

    pub fn read(&self) -> Sampled {
        let mut state = lock(&self.0);
        state.look();
        let State { processes, past, .. } = &mut *state;
        let mut all = past.all;
        let live = processes.iter().map(|(pid, process)| {
            add(&mut all, &process.sums);
            let mut own = process.sums;
            own[CPU] = 0;
            (*pid, own)
        });
        let live = live.collect();
        let Sampled { lost, counted, gaps, .. } = *past;
        let gaps = gaps.map(|_| Gaps::default());
        let next = Sampled { all: past.all, lost, counted, gaps, ..Sampled::default() };
        Sampled { all, live, ..std::mem::replace(past, next) }
    }
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

fn keep_looking(state: &Weak<Mutex<State>>) {
    let mut cost = Duration::ZERO;
    while let Some(state) = state.upgrade() {
        let before = sys::thread_time();
        lock(&state).look();
        drop(state);
        cost = (3 * cost + sys::thread_time().saturating_sub(before)) / 4;
        // Unevenly, so as not to keep step with the job.
        let eighths = 4 + sys::monotonic().subsec_nanos() % 9;
        std::thread::sleep(PERIOD.max(cost * RATION) * eighths / 8);
    }
}

impl State {
    fn look(&mut self) {
        self.past.counted = self.events.read();
        let last = self.survey.end;
        let faults = self.past.counted.map_or(last.faults, |counted| counted.faults);
        // An older count of huge pages only widens the bound, and reading one is slow.
        let huge = if faults == last.faults { last.huge } else { self.huge_pages.read() };
        let mut survey = Survey { start: Moment { faults, huge }, ..Survey::default() };
        self.look_at_processes();
        for process in self.processes.values() {
            survey.held += process.space.map_or(0, |space| space.held);
            survey.new_faults += process.new_faults;
            self.past.ignoring_parent_ran |=
                process.has_run && process.stat.as_ref().is_some_and(ignores_children);
        }
        let faults = self.events.read().map_or(faults, |counted| counted.faults);
        survey.end = Moment { faults, huge: self.huge_pages.read() };
        if let Some(gaps) = &mut self.past.gaps {
            gaps.add(&self.survey, &survey);
        }
        self.survey = survey;
    }

    fn look_at_processes(&mut self) {
        let before = std::mem::replace(&mut self.last_look, sys::monotonic());
        let Self { processes, found, classifier, past, strangers, .. } = self;
        let mut look = |pid: u32, process: &mut Process, found: &mut Vec<u32>| {
            process.look(pid, before, classifier, found, &mut past.ended).is_some()
        };
        let gone: Vec<_> = processes.extract_if(|pid, own| !look(*pid, own, found)).collect();
        // The command is our main thread's child, and so are the orphans of those that have gone.
        let ours = thread::children(&format!("/proc/self/task/{}", std::process::id()));
        found.extend(ours.into_iter().filter(|pid| !strangers.contains(&pid.cast_signed())));
        while let Some(pid) = found.pop() {
            if let Entry::Vacant(entry) = processes.entry(pid) {
                let mut process = Process::default();
                if look(pid, &mut process, found) {
                    entry.insert(process);
                }
            }
        }
        let last_seen = |pid: u32| {
            let own = gone.iter().find(|(own, _)| *own == pid).map(|(_, process)| process);
            own?.stat.clone()
        };
        for (_, process) in &gone {
            add(&mut past.all, &process.sums);
            past.ended.extend(process.space);
            let Some(stat) = &process.stat else { continue };
            let parent = stat.ppid.cast_unsigned();
            // A parent that has reaped a child has that child's faults.
            let is_lost = match Stat::from_file(format!("/proc/{parent}/stat")) {
                Ok(now) if !matches!(now.state, 'Z' | 'X') => {
                    ignores_children(&now) || now.cminflt < stat.minflt
                }
                _ => last_seen(parent).is_some_and(|stat| ignores_children(&stat)),
            };
            if is_lost && parent != std::process::id() {
                add(&mut past.lost, &process.totals(stat));
                past.has_lost = true;
            }
        }
    }
}

fn ignores_children(stat: &Stat) -> bool {
    stat.sigignore & 1 << (libc::SIGCHLD - 1) != 0
}

impl Process {
    /// `None` once it has gone. The last look was at `before`.
    fn look(
        &mut self,
        pid: u32,
        before: Duration,
        classifier: &Classifier,
        found: &mut Vec<u32>,
        ended: &mut Vec<EndedSpace>,
    ) -> Option<()> {
        let now = sys::monotonic();
        let mut has_run = self.stat.is_none();
        self.threads.retain(|_, thread| {
            let seen = thread.look(now, classifier, &mut self.sums);
            match seen {
                Some(true) => found.extend(thread.children()),
                Some(false) => {}
                None => {
                    let (running, queued) = thread.rest(now.saturating_sub(before));
                    self.unseen_cpu_ns += running;
                    self.sums[RUN_QUEUE] += queued;
                }
            }
            has_run |= seen != Some(false);
            seen.is_some()
        });
        if let Some(space) = self.space.as_mut().filter(|_| !self.threads.is_empty()) {
            space.life.end = sys::since_boot_ns();
        }
        (self.has_run, self.new_faults) = (has_run, 0);
        // Without `schedstat` it has no threads, and is read every time.
        if !has_run && !self.threads.is_empty() {
            return Some(());
        }
        let stat = Stat::from_file(format!("/proc/{pid}/stat")).ok()?;
        if self.stat.as_ref().is_some_and(|last| last.starttime != stat.starttime) {
            return None;
        }
        if usize::try_from(stat.num_threads) != Ok(self.threads.len()) {
            for tid in peak::threads(pid) {
                if let Entry::Vacant(entry) = self.threads.entry(tid)
                    && let Some(thread) = Thread::open(pid, tid, before)
                {
                    let thread = entry.insert(thread);
                    thread.look(now, classifier, &mut self.sums);
                    found.extend(thread.children());
                }
            }
        }
        let last = self.stat.replace(stat.clone());
        let faults = |stat: &Stat| stat.minflt + stat.majflt;
        self.new_faults = faults(&stat).saturating_sub(last.as_ref().map_or(0, faults));
        if self.new_faults > 0 || last.is_none_or(|last| last.flags != stat.flags) {
            ended.extend(self.look_at_memory(pid, &stat));
        }
        // A zombie has given up its memory, and may not be reaped for long.
        if stat.state == 'Z' && stat.num_threads <= 1 {
            ended.extend(self.space.take());
        }
        let process = procfs::process::Process::new(pid.cast_signed()).ok();
        let storage_bytes = process.as_ref().and_then(family::storage_bytes);
        self.storage_bytes = storage_bytes.unwrap_or(self.storage_bytes);
        Some(())
    }

    /// Returns the address space that an exec has replaced.
    fn look_at_memory(&mut self, pid: u32, stat: &Stat) -> Option<EndedSpace> {
        let (resident, _) = Resident::of_process(pid)?;
        let (high_water, files, held) = (resident.high_water, resident.files, resident.held());
        let is_forked = peak::is_forked(stat);
        let faults = Some(stat.minflt + stat.majflt);
        let life = Life { start: (stat.starttime + 1) * tick_ns(), end: sys::since_boot_ns() };
        let now = EndedSpace {
            pid,
            high_water,
            files,
            held,
            shmem: resident.shmem,
            is_forked,
            faults,
            life,
        };
        let last = self.space.replace(now)?;
        // The kernel's sums are rough, so a mark can fall a little.
        if last.is_forked != is_forked || high_water < last.high_water / 2 {
            return Some(last);
        }
        // Files that it has unmapped since were in the mark.
        let files = if high_water > last.high_water { files } else { files.max(last.files) };
        self.space = Some(EndedSpace { files, ..now });
        None
    }

    /// As it would have passed them to its parent.
    fn totals(&self, stat: &Stat) -> Amounts {
        let mut all = family::with_reaped(stat);
        let own_ticks = (stat.utime + stat.stime) * tick_ns();
        all[CPU] += (self.sums[CPU] + self.unseen_cpu_ns).saturating_sub(own_ticks);
        all[SWITCHES] = self.sums[SWITCHES];
        (all[READ_BYTES], all[WRITTEN_BYTES]) = self.storage_bytes;
        all
    }
}
