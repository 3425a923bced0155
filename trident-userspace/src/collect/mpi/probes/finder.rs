//! The thread that decides which of a job's processes to examine, and looks after the ranks.
//!
//! It never touches a job's files: each errand has a thread of its own.

use std::{
    collections::{HashMap, HashSet},
    io,
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant},
};

use trident_ebpf::mpi::Watched;

use super::{
    Common,
    examine::{self, Errand},
    sentry::{Hold, News, census},
};
use crate::{
    collect::process::{Change, Content, Mapping},
    sys,
};

/// How often ranks are looked after…
const LOOK: Duration = Duration::from_millis(50);
/// …and processes looked for that were missed, or moved into a job.
const SCAN: Duration = Duration::from_secs(2);
/// Errands under way for one user: in all, and before those that can wait do.
const MOST_ERRANDS: usize = 1024;
const MOST_LEISURELY: usize = 16;
const MOST_PLAIN: usize = 4096;
/// The changes that are attended to before anything else is.
const MOST_AT_ONCE: usize = 1024;

/// A file's device and inode.
type Inode = ([u32; 2], u64);

fn inode(mapping: &Mapping) -> Option<Inode> {
    let Content::File(file) = &mapping.content else { return None };
    Some((file.device, file.inode))
}

/// The user of an errand that has ended, and its program if that has no MPI in it.
type Done = (u32, Option<Inode>);

pub struct Finder {
    common: Arc<Common>,
    /// Programs that are not looked at again until the next scan.
    plain: HashSet<Inode>,
    scanned: HashSet<u32>,
    waiting: Vec<Watched>,
    errands: HashMap<u32, usize>,
    done: (mpsc::Sender<Done>, mpsc::Receiver<Done>),
}

impl Finder {
    /// It runs until the `news` ends.
    pub fn start(
        common: Arc<Common>,
        news: mpsc::Receiver<News>,
    ) -> io::Result<thread::JoinHandle<()>> {
        thread::Builder::new().name("mpi".to_owned()).spawn(move || {
            // A rank's new thread is not counted until this one has seen it.
            sys::preempt_jobs(1);
            let _ = sys::keep_priority_from_children();
            let (plain, scanned, waiting, errands) = Default::default();
            let done = mpsc::channel();
            Self { common, plain, scanned, waiting, errands, done }.run(&news);
        })
    }

    fn run(mut self, news: &mpsc::Receiver<News>) {
        let (mut looked, mut scan_at) = (Instant::now(), Instant::now());
        loop {
            let now = Instant::now();
            if now >= scan_at {
                self.scan();
                scan_at = now + SCAN;
            }
            self.go_on();
            if now - looked >= LOOK {
                self.look(now - looked);
                looked = now;
            }
            let is_busy = !self.errands.is_empty() || !self.common.ranks().all.is_empty();
            let next = if is_busy { looked + LOOK } else { scan_at };
            match news.recv_timeout(next.saturating_duration_since(Instant::now())) {
                Ok(first) => self.attend(first),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            news.try_iter().take(MOST_AT_ONCE).for_each(|news| self.attend(news));
        }
    }

    fn attend(&mut self, news: News) {
        match news {
            News::Program(pid, mapping) => {
                if inode(&mapping).is_some_and(|own| !self.plain.contains(&own)) {
                    self.examine(pid, Errand::Program(mapping), None);
                }
            }
            News::Library(pid, mapping, hold) => {
                if !self.common.ranks().is_ready(pid) {
                    self.examine(pid, Errand::Library(mapping), hold);
                }
            }
            // Its parent has left `MPI_Init` to it, perhaps.
            News::Other(Change::Forked { pid, parent }) => {
                if self.common.ranks().is_silent(parent) {
                    self.waiting.extend(census(&self.common.probes, pid));
                }
            }
            News::Other(Change::Executed { pid }) => self.common.ranks().end(pid),
            News::Other(Change::Threaded { pid, tid, creator, time_ns }) => {
                self.common.ranks().thread_started(pid, tid, creator, time_ns);
            }
            News::Other(Change::Exited { pid, tid }) => self.common.ranks().thread_ended(pid, tid),
            News::Other(Change::Lost) => self.scanned.clear(),
            News::Other(Change::Mapped { .. }) => {}
        }
    }

    fn examine(&mut self, pid: u32, errand: Errand, hold: Option<Arc<Hold>>) {
        let Some(who) = census(&self.common.probes, pid).pop() else { return };
        if self.errands.get(&who.user[0]) >= Some(&MOST_ERRANDS) {
            self.scanned.remove(&pid);
        } else {
            self.send(who, errand, hold);
        }
    }

    fn send(&mut self, who: Watched, errand: Errand, hold: Option<Arc<Hold>>) {
        let program = if let Errand::Program(mapping) = &errand { inode(mapping) } else { None };
        let (common, done, user) = (self.common.clone(), self.done.0.clone(), who.user[0]);
        let spawned = thread::Builder::new().name("examine".to_owned()).spawn(move || {
            // A process may be waiting for it.
            sys::hurry();
            let has_mpi = examine::run(&common, who, errand);
            drop(hold);
            let _ = done.send((user, program.filter(|_| !has_mpi)));
        });
        if spawned.is_ok() {
            *self.errands.entry(user).or_default() += 1;
        }
    }

    /// Takes note of the errands that are done, and starts those that waited.
    fn go_on(&mut self) {
        for (user, program) in self.done.1.try_iter() {
            self.errands.entry(user).and_modify(|count| *count -= 1);
            self.plain.extend(program.filter(|_| self.plain.len() < MOST_PLAIN));
        }
        self.errands.retain(|_, count| *count != 0);
        for who in std::mem::take(&mut self.waiting) {
            if self.errands.get(&who.user[0]) >= Some(&MOST_LEISURELY) {
                self.waiting.push(who);
            } else if !self.common.ranks().has(who.pid) {
                self.send(who, Errand::Whole, None);
            }
        }
    }

    fn scan(&mut self) {
        let all = census(&self.common.probes, 0);
        let live: HashSet<_> = all.iter().map(|who| who.pid).collect();
        self.waiting.retain(|who| live.contains(&who.pid) && self.scanned.contains(&who.pid));
        let is_new = |who: &Watched| who.pid != 0 && !self.scanned.contains(&who.pid);
        self.waiting.extend(all.into_iter().filter(is_new));
        self.scanned = live;
        self.plain.clear();
    }

    fn look(&mut self, passed: Duration) {
        let mut ranks = self.common.ranks();
        ranks.drain_trace();
        ranks.reap();
        let polling = ranks.adapt(passed, !self.common.is_exact);
        drop(ranks);
        for who in polling {
            self.send(who, Errand::SamplePolls, None);
        }
    }
}
