//! Scans the command's threads many times an interval, for what the kernel forgets when they exit
//! or shows no ordinary user: their waits, their memory, and the totals of those that nobody reaps.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use anyhow::{Context, Result};
use procfs::FromRead;
use procfs::process::Stat;
use trident_core::model::sched;

use super::amounts::{Amounts, CPU, READ_BYTES, RUN_QUEUE, SWITCHES, WRITTEN_BYTES, add, tick_ns};
use super::ceiling::{Gaps, Moment, Scan};
use super::descendants;
use super::thread::{self, Thread};
use super::waits::Classifier;
use crate::host::perf::{Encoding, PerfGroup};
use crate::sources::process::thread_ids;
use crate::sources::usage::peak::{self, EndedSpace, HugePageCounters, Lifetime, Resident};
use crate::sources::{PAGE_FAULTS, lock};

/// The shortest time between two scans, on average.
const PERIOD: Duration = Duration::from_millis(10);
/// Scans take at most one part in this many of a CPU's time.
const COST_DIVISOR: u32 = 100;

/// What the scans have found.
#[derive(Default)]
pub struct Sampled {
    /// The sums over all threads, past and present.
    pub all: Amounts,
    /// The waits and switches of each live process.
    pub live: HashMap<u32, Amounts>,
    /// The totals of the processes that nobody reaped.
    pub lost: Amounts,
    /// The inherited events' counts at the start of the last scan.
    pub counted: Option<Counted>,
    /// A process ended unreaped. This and the following fields cover the time since the last read.
    pub has_lost: bool,
    /// A process that ignores `SIGCHLD` has run, and may have had children that no scan saw.
    pub ignoring_parent_ran: bool,
    pub ended: Vec<EndedSpace>,
    /// `None` if the kernel has no `children` files, as the scans then miss live processes.
    pub gaps: Option<Gaps>,
}

pub struct Sampler(Arc<Mutex<State>>);

struct State {
    processes: HashMap<u32, Process>,
    /// The processes that have yet to be scanned for the first time.
    found: Vec<u32>,
    classifier: Classifier,
    events: Events,
    /// Our children that are no part of the command.
    earlier_children: Vec<i32>,
    last_scan: Duration,
    scan: Scan,
    huge_pages: HugePageCounters,
    /// What is known of the processes that have exited.
    past: Sampled,
}

#[derive(Default)]
struct Process {
    threads: HashMap<u32, Thread>,
    /// The sums over its threads, past and present.
    sums: Amounts,
    /// An estimate of how long its threads ran after they were last scanned.
    unseen_cpu_ns: u64,
    /// As of the last scan at which the process had run.
    stat: Option<Stat>,
    /// Read and written, by the children that it has reaped too.
    storage_bytes: (u64, u64),
    space: Option<EndedSpace>,
    /// This and the following field cover the time between the last two scans.
    has_run: bool,
    new_faults: u64,
}

impl Sampler {
    pub fn start(events: Events, earlier_children: Vec<i32>) -> Result<Self> {
        let huge_pages = HugePageCounters::open();
        let start = Moment { faults: 0, huge: huge_pages.read() };
        let lists_children = std::path::Path::new("/proc/thread-self/children").exists();
        let state = Arc::new(Mutex::new(State {
            processes: HashMap::new(),
            found: Vec::new(),
            classifier: Classifier::new(),
            last_scan: sys::monotonic(),
            events,
            earlier_children,
            scan: Scan { start, end: start, ..Scan::default() },
            huge_pages,
            past: Sampled { gaps: lists_children.then(Gaps::default), ..Sampled::default() },
        }));
        let shared = Arc::downgrade(&state);
        let builder = std::thread::Builder::new().name("sampler".to_owned());
        builder.spawn(move || keep_scanning(&shared)).context("cannot start a thread")?;
        Ok(Self(state))
    }

    /// Adds processes that the kernel did not list as any thread's children.
    pub fn add(&self, pids: impl IntoIterator<Item = u32>) {
        lock(&self.0).found.extend(pids);
    }

    pub fn read(&self) -> Sampled {
        let mut state = lock(&self.0);
        state.scan();
        let State { processes, past, .. } = &mut *state;
        let mut all = past.all;
        let live = processes.iter().map(|(pid, process)| {
            add(&mut all, &process.sums);
            let mut amounts = process.sums;
            amounts[CPU] = 0;
            (*pid, amounts)
        });
        let live = live.collect();
        let Sampled { lost, counted, gaps, .. } = *past;
        let gaps = gaps.map(|_| Gaps::default());
        let next = Sampled { all: past.all, lost, counted, gaps, ..Sampled::default() };
        Sampled { all, live, ..std::mem::replace(past, next) }
    }
}

fn keep_scanning(state: &Weak<Mutex<State>>) {
    let mut cost = Duration::ZERO;
    while let Some(state) = state.upgrade() {
        let before = sys::thread_time();
        lock(&state).scan();
        drop(state);
        cost = (3 * cost + sys::thread_time().saturating_sub(before)) / 4;
        // Sleep for uneven times, so as not to keep in step with the job.
        let eighths = 4 + sys::monotonic().subsec_nanos() % 9;
        std::thread::sleep(PERIOD.max(cost * COST_DIVISOR) * eighths / 8);
    }
}

impl State {
    fn scan(&mut self) {
        self.past.counted = self.events.read();
        let last = self.scan.end;
        let faults = self.past.counted.map_or(last.faults, |counted| counted.faults);
        // Reading the count of huge pages is slow, and an older count only widens the bound.
        let huge = if faults == last.faults { last.huge } else { self.huge_pages.read() };
        let mut scan = Scan { start: Moment { faults, huge }, ..Scan::default() };
        self.scan_processes();
        for process in self.processes.values() {
            scan.held += process.space.map_or(0, |space| space.held);
            scan.new_faults += process.new_faults;
            self.past.ignoring_parent_ran |=
                process.has_run && process.stat.as_ref().is_some_and(ignores_children);
        }
        let faults = self.events.read().map_or(faults, |counted| counted.faults);
        scan.end = Moment { faults, huge: self.huge_pages.read() };
        if let Some(gaps) = &mut self.past.gaps {
            gaps.add(&self.scan, &scan);
        }
        self.scan = scan;
    }

    fn scan_processes(&mut self) {
        let before = std::mem::replace(&mut self.last_scan, sys::monotonic());
        let Self { processes, found, classifier, past, earlier_children, .. } = self;
        let mut scan = |pid: u32, process: &mut Process, found: &mut Vec<u32>| {
            process.scan(pid, before, classifier, found, &mut past.ended).is_some()
        };
        let gone: Vec<_> =
            processes.extract_if(|pid, process| !scan(*pid, process, found)).collect();
        // The command is our main thread's child, and so are the orphans that we adopted.
        let ours = thread::children(&format!("/proc/self/task/{}", std::process::id()));
        found.extend(ours.into_iter().filter(|pid| !earlier_children.contains(&pid.cast_signed())));
        while let Some(pid) = found.pop() {
            if let Entry::Vacant(entry) = processes.entry(pid) {
                let mut process = Process::default();
                if scan(pid, &mut process, found) {
                    entry.insert(process);
                }
            }
        }
        let last_seen = |pid: u32| gone.iter().find(|(other, _)| *other == pid)?.1.stat.clone();
        for (_, process) in &gone {
            add(&mut past.all, &process.sums);
            past.ended.extend(process.space);
            let Some(stat) = &process.stat else { continue };
            let parent = stat.ppid.cast_unsigned();
            // A parent that has reaped a child has that child's faults in `cminflt`.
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
    /// Returns `None` once the process has exited. The previous scan was at `before`.
    fn scan(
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
            let seen = thread.scan(now, classifier, &mut self.sums);
            match seen {
                Some(true) => found.extend(thread::children(&thread.folder)),
                Some(false) => {}
                None => {
                    let (running, queued) = thread.unseen_times(now.saturating_sub(before));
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
        // Without `schedstat` no threads are tracked, so the process is read at every scan.
        if !has_run && !self.threads.is_empty() {
            return Some(());
        }
        let stat = Stat::from_file(format!("/proc/{pid}/stat")).ok()?;
        if self.stat.as_ref().is_some_and(|last| last.starttime != stat.starttime) {
            return None;
        }
        if usize::try_from(stat.num_threads) != Ok(self.threads.len()) {
            for tid in thread_ids(pid) {
                if let Entry::Vacant(entry) = self.threads.entry(tid)
                    && let Some(thread) = Thread::open(pid, tid, before)
                {
                    let thread = entry.insert(thread);
                    thread.scan(now, classifier, &mut self.sums);
                    found.extend(thread::children(&thread.folder));
                }
            }
        }
        let last = self.stat.replace(stat.clone());
        let faults = |stat: &Stat| stat.minflt + stat.majflt;
        self.new_faults = faults(&stat).saturating_sub(last.as_ref().map_or(0, faults));
        if self.new_faults > 0 || last.is_none_or(|last| last.flags != stat.flags) {
            ended.extend(self.read_memory(pid, &stat));
        }
        // A zombie has given up its memory, and may not be reaped for long.
        if stat.state == 'Z' && stat.num_threads <= 1 {
            ended.extend(self.space.take());
        }
        if let Ok(io) = procfs::process::Process::new(pid.cast_signed()).and_then(|one| one.io()) {
            self.storage_bytes = (io.read_bytes, io.write_bytes);
        }
        Some(())
    }

    /// Updates `space`. Returns the previous address space if an exec has replaced it.
    fn read_memory(&mut self, pid: u32, stat: &Stat) -> Option<EndedSpace> {
        let (resident, _) = Resident::of_process(pid)?;
        let Resident { high_water, files, shmem, .. } = resident;
        let (held, is_forked) = (resident.held(), peak::is_forked(stat));
        let faults = Some(stat.minflt + stat.majflt);
        let life = Lifetime { start: (stat.starttime + 1) * tick_ns(), end: sys::since_boot_ns() };
        let now = EndedSpace { pid, high_water, files, held, shmem, is_forked, faults, life };
        let last = self.space.replace(now)?;
        // Page counts are approximate, so a mark can fall a little without an exec.
        if last.is_forked != is_forked || high_water < last.high_water / 2 {
            return Some(last);
        }
        // The mark still includes the pages of files that have been unmapped since.
        let files = if high_water > last.high_water { files } else { files.max(last.files) };
        self.space = Some(EndedSpace { files, ..now });
        None
    }

    /// The totals that the process would have passed to its parent, had it been reaped.
    fn totals(&self, stat: &Stat) -> Amounts {
        let mut all = descendants::with_reaped(stat);
        let own_ticks = (stat.utime + stat.stime) * tick_ns();
        all[CPU] += (self.sums[CPU] + self.unseen_cpu_ns).saturating_sub(own_ticks);
        all[SWITCHES] = self.sums[SWITCHES];
        (all[READ_BYTES], all[WRITTEN_BYTES]) = self.storage_bytes;
        all
    }
}

/// An ordinary user may count only user mode, but this clock runs in the kernel regardless.
const TASK_CLOCK: Encoding = Encoding { config: [1, 0, 0], exclude_kernel: true, ..PAGE_FAULTS };
const USER_FAULTS: Encoding = Encoding { exclude_kernel: true, ..PAGE_FAULTS };
/// Switches happen in the kernel, so user mode has none.
const ALL_SWITCHES: Encoding = Encoding { config: [3, 0, 0], ..PAGE_FAULTS };

/// Inherited software events, which keep counting for the processes that nobody reaps. Holds `None`
/// if the kernel refuses the events.
pub struct Events(Option<PerfGroup>);

#[derive(Clone, Copy)]
pub struct Counted {
    pub cpu_ns: u64,
    pub faults: u64,
    pub switches: Option<u64>,
}

impl Events {
    /// Call this on the thread that will start the command.
    pub fn open() -> Self {
        let all = PerfGroup::inherited([TASK_CLOCK, USER_FAULTS, ALL_SWITCHES]);
        Self(all.or_else(|_| PerfGroup::inherited([TASK_CLOCK, USER_FAULTS])).ok())
    }

    pub fn read(&mut self) -> Option<Counted> {
        let values = self.0.as_mut()?.read().ok()?.values;
        let [cpu_ns, faults, ..] = values[..] else { return None };
        Some(Counted { cpu_ns, faults, switches: values.get(2).copied() })
    }

    /// The series that mark the totals which these events cannot complete.
    pub fn markers(&mut self) -> Vec<&'static str> {
        let [io, switches, cpu] = sched::UNREAPED.map(|(marker, _)| marker);
        match self.read() {
            Some(Counted { switches: Some(_), .. }) => vec![io],
            Some(_) => vec![io, switches],
            None => vec![io, switches, cpu],
        }
    }
}
