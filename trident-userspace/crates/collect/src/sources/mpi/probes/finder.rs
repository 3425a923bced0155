//! The thread that decides which of a job's processes to examine, and looks after the ranks.
//!
//! The kernel wakes it at each mapping of code, as a process that maps MPI is moments away from
//! its first call. It never touches a job's files: each errand has a thread of its own.

use std::{
    collections::{HashMap, HashSet},
    io,
    os::fd::OwnedFd,
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use rustix::{buffer::spare_capacity, event::epoll};
use trident_ebpf::mpi::Watched;

use super::{
    Census, Common,
    examine::{self, Errand, Outcome},
};
use crate::sources::{
    mpi::events::{EpollThread, STOP, register},
    process::{Change, Changes, Content, Mapping, Watch},
};

/// How often ranks are looked after, and how soon after one of their threads has ended…
const LOOK: Duration = Duration::from_millis(50);
const AFTER_EXIT: Duration = Duration::from_millis(2);
/// …and how often processes are looked for that were missed, or moved into a job.
const SCAN: Duration = Duration::from_secs(2);
/// How long a process with the wrapper has to be adopted: if a scan found it, until the next.
const GRACE: Duration = Duration::from_millis(1800);
/// Woken more often than this in a second, it lets news gather for a moment.
const MAX_WAKINGS: u32 = 2000;
const GATHERING: Duration = Duration::from_millis(1);
/// Errands under way for one user: in all, and before those that can wait do.
const MAX_ERRANDS: usize = 1024;
const MAX_LEISURELY: usize = 16;
const MAX_PLAIN: usize = 4096;

/// A file's device and inode.
type Inode = ([u32; 2], u64);

fn inode(mapping: &Mapping) -> Option<Inode> {
    let Content::File(file) = &mapping.content else { return None };
    Some((file.device, file.inode))
}

/// An errand that has ended, with its program if it was for one.
type Done = (Watched, Outcome, Option<Inode>);

pub struct Handle {
    /// Dropped before the thread is joined, which ends a thread that has not begun.
    begin: mpsc::Sender<()>,
    _thread: EpollThread,
}

impl Handle {
    pub fn begin(&self) {
        let _ = self.begin.send(());
    }
}

pub struct Finder {
    common: Arc<Common>,
    census: Census,
    look_at: Instant,
    /// The processes whose next mapping is their program.
    fresh: HashSet<u32>,
    /// Programs that are not looked at again until the next scan.
    plain: HashSet<Inode>,
    scanned: HashSet<u32>,
    /// The processes that have the wrapper beside their MPI, and since when.
    wrapped: HashMap<u32, Instant>,
    waiting: Vec<(Watched, Errand)>,
    /// By user.
    errands: HashMap<u32, usize>,
    done: (mpsc::Sender<Done>, mpsc::Receiver<Done>),
}

impl Finder {
    pub fn start(common: Arc<Common>, census: Census, cpus: &[u32]) -> io::Result<Handle> {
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
                Self::new(common, census).run(&epoll, changes);
            }
        })?;
        Ok(Handle { begin, _thread: thread })
    }

    fn new(common: Arc<Common>, census: Census) -> Self {
        let (fresh, plain, scanned, wrapped, waiting, errands) = Default::default();
        let (look_at, done) = (Instant::now(), mpsc::channel());
        Self { common, census, look_at, fresh, plain, scanned, wrapped, waiting, errands, done }
    }

    fn run(mut self, epoll: &OwnedFd, mut changes: Changes) {
        let (mut looked, mut scan_at) = (Instant::now(), Instant::now());
        let (mut events, mut second, mut wakings) = (Vec::with_capacity(64), Instant::now(), 0);
        loop {
            changes.take().for_each(|change| self.attend(change));
            let now = Instant::now();
            if now >= scan_at {
                self.scan();
                scan_at = now + SCAN;
            }
            self.go_on();
            if now >= self.look_at {
                self.look(now - looked);
                (looked, self.look_at) = (now, now + LOOK);
            }
            if now - second >= Duration::from_secs(1) {
                (second, wakings) = (now, 0);
            }
            wakings += 1;
            if wakings > MAX_WAKINGS {
                thread::sleep(GATHERING);
            }

            let is_busy = !self.errands.is_empty() || !self.common.ranks().all.is_empty();
            let next = if is_busy { self.look_at } else { scan_at };
            let patience = next.saturating_duration_since(Instant::now()).try_into().ok();
            events.clear();
            let _ = epoll::wait(epoll, spare_capacity(&mut events), patience.as_ref());
            if events.iter().any(|event| event.data.u64() == STOP) {
                return;
            }
        }
    }

    fn attend(&mut self, change: Change) {
        match change {
            Change::Mapped { pid, mapping } => self.mapped(pid, mapping),
            // Its parent has left `MPI_Init` to it, perhaps.
            Change::Forked { pid, parent } => {
                let ranks = self.common.ranks();
                let is_undecided = self.wrapped.contains_key(&parent) && !ranks.is_wrapped(parent);
                let may_be_rank = is_undecided || ranks.is_silent(parent);
                drop(ranks);
                if may_be_rank {
                    self.examine(pid, Errand::Whole);
                }
            }
            Change::Executed { pid } => {
                self.fresh.insert(pid);
                self.wrapped.remove(&pid);
                let mut ranks = self.common.ranks();
                ranks.released.remove(&pid);
                // The new program may have been adopted before this news came.
                if !ranks.is_wrapped(pid) {
                    ranks.end(pid);
                }
            }
            Change::Threaded { pid, tid } => {
                let mut ranks = self.common.ranks();
                if !ranks.is_wrapped(pid) {
                    ranks.enlist(pid, tid);
                }
            }
            Change::Exited { pid, tid } => {
                self.fresh.remove(&tid);
                if self.common.ranks().thread_ended(pid, tid) {
                    self.look_at = self.look_at.min(Instant::now() + AFTER_EXIT);
                }
            }
            Change::Lost => (self.fresh, self.scanned) = Default::default(),
        }
    }

    fn mapped(&mut self, pid: u32, mapping: Mapping) {
        let mut ranks = self.common.ranks();
        if ranks.has(pid) {
            return ranks.enter_code(pid, &[mapping]);
        }
        drop(ranks);
        let Content::File(file) = &mapping.content else { return };
        if self.fresh.remove(&pid) {
            if inode(&mapping).is_some_and(|own| !self.plain.contains(&own)) {
                self.examine(pid, Errand::Program(mapping));
            }
        } else if examine::may_be_mpi(file) {
            self.examine(pid, Errand::Library(mapping));
        }
    }

    fn examine(&mut self, pid: u32, errand: Errand) {
        let Some(who) = self.census.find(pid) else { return };
        if self.errands.get(&who.user[0]) >= Some(&MAX_ERRANDS) {
            self.scanned.remove(&pid);
        } else {
            self.send(who, errand);
        }
    }

    fn send(&mut self, who: Watched, errand: Errand) {
        let program = if let Errand::Program(mapping) = &errand { inode(mapping) } else { None };
        let (common, done) = (self.common.clone(), self.done.0.clone());
        let spawned = thread::Builder::new().name("examine".to_owned()).spawn(move || {
            let _ = done.send((who, examine::run(&common, who, errand), program));
        });
        if spawned.is_ok() {
            *self.errands.entry(who.user[0]).or_default() += 1;
        }
    }

    /// Takes note of the errands that are done, and starts those that waited.
    fn go_on(&mut self) {
        for (who, outcome, program) in self.done.1.try_iter() {
            self.errands.entry(who.user[0]).and_modify(|count| *count -= 1);
            match outcome {
                Outcome::NoMpi if self.plain.len() < MAX_PLAIN => self.plain.extend(program),
                Outcome::Wrapped => _ = self.wrapped.entry(who.pid).or_insert_with(Instant::now),
                _ => {}
            }
        }
        self.errands.retain(|_, count| *count != 0);
        for (who, errand) in std::mem::take(&mut self.waiting) {
            if self.errands.get(&who.user[0]) >= Some(&MAX_LEISURELY) {
                self.waiting.push((who, errand));
            } else if !self.common.ranks().has(who.pid) {
                self.send(who, errand);
            }
        }
    }

    fn scan(&mut self) {
        let all = self.census.all();
        let live: HashSet<_> = all.iter().map(|who| who.pid).collect();
        self.waiting.retain(|(who, _)| live.contains(&who.pid) && self.scanned.contains(&who.pid));
        for who in all {
            if self.wrapped.get(&who.pid).is_some_and(|since| since.elapsed() >= GRACE) {
                self.waiting.push((who, Errand::NotAdopted));
                self.wrapped.remove(&who.pid);
            } else if !self.scanned.contains(&who.pid) {
                self.waiting.push((who, Errand::Whole));
            }
        }
        self.wrapped.retain(|pid, _| live.contains(pid));
        self.common.ranks().released.retain(|pid| live.contains(pid));
        self.scanned = live;
        self.plain.clear();
    }

    fn look(&mut self, passed: Duration) {
        let mut ranks = self.common.ranks();
        ranks.drain_trace();
        ranks.reap();
        if !self.common.is_exact {
            ranks.shed_polls(passed);
        }
    }
}
