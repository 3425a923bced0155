//! The thread that decides which of a job's processes to examine, and checks on the probed ranks.
//!
//! The kernel wakes this thread at each mapping of code, because a process that maps MPI is about
//! to make its first call. The thread never touches a job's files, which could block: each
//! examination has a thread of its own.

use std::collections::{HashMap, HashSet};
use std::os::fd::OwnedFd;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use rustix::buffer::spare_capacity;
use rustix::event::epoll;
use trident_ebpf::mpi::Watched;

use super::Common;
use super::examine::{self, Outcome, Trigger};
use crate::sources::mpi::events::{EpollThread, STOP, WatchedProcesses, register};
use crate::sources::process::{Change, Changes, Content, Mapping, Watch};

/// How often the ranks are checked, and how soon after one of their threads has ended.
const CHECK_EVERY: Duration = Duration::from_millis(50);
const AFTER_EXIT: Duration = Duration::from_millis(2);
/// How often all watched processes are listed, to find those that were missed or moved into a job.
const SCAN_EVERY: Duration = Duration::from_secs(2);
/// How long a process with the wrapper has to be adopted. If a scan found it, that is until the
/// next.
const GRACE: Duration = Duration::from_millis(1800);
/// If the thread is woken more often than this in a second, it sleeps briefly to batch the events.
const MAX_WAKINGS: u32 = 2000;
const BATCH_DELAY: Duration = Duration::from_millis(1);
/// The most examinations that run at once for one user, and the number above which those from a
/// scan wait.
const MAX_RUNNING: usize = 1024;
const MAX_FOR_SCANS: usize = 16;
const MAX_NO_MPI: usize = 4096;

/// A file's device and inode.
type Inode = ([u32; 2], u64);

fn inode(mapping: &Mapping) -> Option<Inode> {
    let Content::File(file) = &mapping.content else { return None };
    Some((file.device, file.inode))
}

/// The result of an examination, with the program's file if the trigger was an exec.
type Done = (Watched, Outcome, Option<Inode>);

pub struct Handle {
    /// The thread begins at the first message. Dropping this before the join ends one that has not.
    pub begin: mpsc::Sender<()>,
    _thread: EpollThread,
}

pub struct Finder {
    common: Arc<Common>,
    processes: WatchedProcesses,
    check_at: Instant,
    /// The processes whose next mapping is their program.
    new_execs: HashSet<u32>,
    /// Programs without MPI, which are not examined again until the next scan.
    no_mpi: HashSet<Inode>,
    scanned: HashSet<u32>,
    /// The processes that have the wrapper beside their MPI, and since when.
    wrapped: HashMap<u32, Instant>,
    waiting: Vec<(Watched, Trigger)>,
    /// The number of examinations in progress, by user.
    running: HashMap<u32, usize>,
    done: (mpsc::Sender<Done>, mpsc::Receiver<Done>),
}

impl Finder {
    pub fn start(
        common: Arc<Common>,
        processes: WatchedProcesses,
        cpus: &[u32],
    ) -> io::Result<Handle> {
        let epoll = Arc::new(epoll::create(epoll::CreateFlags::CLOEXEC)?);
        let watches: Vec<_> =
            cpus.iter().map(|cpu| Watch::open_waking(*cpu)).collect::<Result<_, _>>()?;
        watches.iter().try_for_each(|watch| register(&epoll, sys::descriptor(watch), 0))?;
        let (begin, permission) = mpsc::channel();
        let thread = EpollThread::spawn("mpi", &epoll.clone(), move || {
            // The examining threads inherit this priority. On a busy node they would be slow to ask.
            let _ = rustix::process::setpriority_process(None, -20);
            let mut changes = Changes::default();
            changes.add(watches);
            if permission.recv().is_ok() {
                let finder = Self {
                    common,
                    processes,
                    check_at: Instant::now(),
                    new_execs: HashSet::new(),
                    no_mpi: HashSet::new(),
                    scanned: HashSet::new(),
                    wrapped: HashMap::new(),
                    waiting: Vec::new(),
                    running: HashMap::new(),
                    done: mpsc::channel(),
                };
                finder.run(&epoll, changes);
            }
        })?;
        Ok(Handle { begin, _thread: thread })
    }

    fn run(mut self, epoll: &OwnedFd, mut changes: Changes) {
        let (mut checked, mut scan_at) = (Instant::now(), Instant::now());
        let (mut events, mut second, mut wakings) = (Vec::with_capacity(64), Instant::now(), 0);
        loop {
            changes.take().for_each(|change| self.handle(change));
            let now = Instant::now();
            if now >= scan_at {
                self.scan();
                scan_at = now + SCAN_EVERY;
            }
            self.collect_and_start();
            if now >= self.check_at {
                self.check_ranks(now - checked);
                (checked, self.check_at) = (now, now + CHECK_EVERY);
            }
            if now - second >= Duration::from_secs(1) {
                (second, wakings) = (now, 0);
            }
            wakings += 1;
            if wakings > MAX_WAKINGS {
                thread::sleep(BATCH_DELAY);
            }

            let is_busy = !self.running.is_empty() || !self.common.ranks().all.is_empty();
            let next = if is_busy { self.check_at } else { scan_at };
            let timeout = next.saturating_duration_since(Instant::now()).try_into().ok();
            events.clear();
            let _ = epoll::wait(epoll, spare_capacity(&mut events), timeout.as_ref());
            if events.iter().any(|event| event.data.u64() == STOP) {
                return;
            }
        }
    }

    fn handle(&mut self, change: Change) {
        match change {
            Change::Mapped { pid, mapping } => self.mapped(pid, mapping),
            // The parent may have left `MPI_Init` to this child.
            Change::Forked { pid, parent } => {
                let ranks = self.common.ranks();
                let is_undecided = self.wrapped.contains_key(&parent) && !ranks.is_wrapped(parent);
                let may_be_rank = is_undecided || ranks.is_silent(parent);
                drop(ranks);
                if may_be_rank {
                    self.examine(pid, Trigger::Running);
                }
            }
            Change::Executed { pid } => {
                self.new_execs.insert(pid);
                self.wrapped.remove(&pid);
                let mut ranks = self.common.ranks();
                ranks.released.remove(&pid);
                // The new program may have been adopted before this event arrived.
                if !ranks.is_wrapped(pid) {
                    ranks.end(pid);
                }
            }
            Change::Threaded { pid, tid } => self.common.ranks().sample_unless_wrapped(pid, tid),
            Change::Exited { pid, tid } => {
                self.new_execs.remove(&tid);
                if self.common.ranks().thread_ended(pid, tid) {
                    self.check_at = self.check_at.min(Instant::now() + AFTER_EXIT);
                }
            }
            Change::Lost => (self.new_execs, self.scanned) = Default::default(),
        }
    }

    fn mapped(&mut self, pid: u32, mapping: Mapping) {
        let mut ranks = self.common.ranks();
        if ranks.has(pid) {
            return ranks.add_mappings(pid, &[mapping]);
        }
        drop(ranks);
        let Content::File(file) = &mapping.content else { return };
        if self.new_execs.remove(&pid) {
            if inode(&mapping).is_some_and(|file| !self.no_mpi.contains(&file)) {
                self.examine(pid, Trigger::Program(mapping));
            }
        } else if examine::may_be_mpi(file) {
            self.examine(pid, Trigger::Library(mapping));
        }
    }

    fn examine(&mut self, pid: u32, trigger: Trigger) {
        let Some(process) = self.processes.find(pid) else { return };
        if self.running.get(&process.user[0]) >= Some(&MAX_RUNNING) {
            self.scanned.remove(&pid);
        } else {
            self.spawn(process, trigger);
        }
    }

    fn spawn(&mut self, process: Watched, trigger: Trigger) {
        let program = if let Trigger::Program(mapping) = &trigger { inode(mapping) } else { None };
        let (common, done) = (self.common.clone(), self.done.0.clone());
        let spawned = thread::Builder::new().name("examine".to_owned()).spawn(move || {
            let _ = done.send((process, examine::run(&common, process, trigger), program));
        });
        if spawned.is_ok() {
            *self.running.entry(process.user[0]).or_default() += 1;
        }
    }

    /// Collects the results of finished examinations, and starts those that were waiting.
    fn collect_and_start(&mut self) {
        for (Watched { pid, user, .. }, outcome, program) in self.done.1.try_iter() {
            self.running.entry(user[0]).and_modify(|count| *count -= 1);
            match outcome {
                Outcome::NoMpi if self.no_mpi.len() < MAX_NO_MPI => self.no_mpi.extend(program),
                Outcome::Wrapped => _ = self.wrapped.entry(pid).or_insert_with(Instant::now),
                _ => {}
            }
        }
        self.running.retain(|_, count| *count != 0);
        for (process, trigger) in std::mem::take(&mut self.waiting) {
            if self.running.get(&process.user[0]) >= Some(&MAX_FOR_SCANS) {
                self.waiting.push((process, trigger));
            } else if !self.common.ranks().has(process.pid) {
                self.spawn(process, trigger);
            }
        }
    }

    fn scan(&mut self) {
        let all = self.processes.all();
        let live: HashSet<_> = all.iter().map(|process| process.pid).collect();
        self.waiting.retain(|(process, _)| {
            live.contains(&process.pid) && self.scanned.contains(&process.pid)
        });
        for process in all {
            if self.wrapped.get(&process.pid).is_some_and(|since| since.elapsed() >= GRACE) {
                self.waiting.push((process, Trigger::NotAdopted));
                self.wrapped.remove(&process.pid);
            } else if !self.scanned.contains(&process.pid) {
                self.waiting.push((process, Trigger::Running));
            }
        }
        self.wrapped.retain(|pid, _| live.contains(pid));
        self.common.ranks().released.retain(|pid| live.contains(pid));
        self.scanned = live;
        self.no_mpi.clear();
    }

    fn check_ranks(&mut self, passed: Duration) {
        let mut ranks = self.common.ranks();
        ranks.drain_trace();
        ranks.reap();
        if !self.common.is_exact {
            ranks.detach_busy_polls(passed);
        }
    }
}
