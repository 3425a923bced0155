//! The thread that notices a job's processes load MPI, and looks after those that have.
//!
//! It must be quicker than a process is from mapping a library to calling it, so it never touches
//! a job's files: each errand has a thread of its own.

use std::{
    collections::{HashMap, HashSet},
    io::{self, Read},
    os::fd::{AsFd, OwnedFd},
    sync::{Arc, Weak, mpsc},
    thread,
    time::{Duration, Instant},
};

use rustix::{buffer::spare_capacity, event::epoll};
use trident_ebpf::mpi::Watched;

use super::{
    Common,
    examine::{self, Errand, Hold},
};
use crate::{
    collect::process::{Change, Changes, Content, Mapping, Watch},
    sys,
};

/// How often ranks are looked after…
const LOOK: Duration = Duration::from_millis(50);
/// …and processes looked for that were missed, or moved into a job.
const SCAN: Duration = Duration::from_secs(2);
/// Woken more often than this between two looks, it lets news gather for a moment.
const MOST_WAKINGS: u32 = 100;
const GATHERING: Duration = Duration::from_millis(1);
/// Errands under way for one user: in all, and before those that can wait do.
const MOST_ERRANDS: usize = 1024;
const MOST_LEISURELY: usize = 16;
const MOST_PLAIN: usize = 4096;

/// A file's device and inode.
type Inode = ([u32; 2], u64);

/// The user of an errand that has ended, and its program if that has no MPI in it.
type Done = (u32, Option<Inode>);

pub struct Finder {
    common: Arc<Common>,
    changes: Changes,
    epoll: OwnedFd,
    /// The processes whose next mapping is their program.
    fresh: HashSet<u32>,
    /// Programs that are not looked at again until the next scan.
    plain: HashSet<Inode>,
    scanned: HashSet<u32>,
    waiting: Vec<Watched>,
    holds: HashMap<u32, Weak<Hold>>,
    errands: HashMap<u32, usize>,
    done: (mpsc::Sender<Done>, mpsc::Receiver<Done>),
    sheds_polls: bool,
}

impl Finder {
    /// It runs until `stop` can be read.
    pub fn start(
        common: Arc<Common>,
        cpus: &[u32],
        stop: &OwnedFd,
        sheds_polls: bool,
    ) -> io::Result<thread::JoinHandle<()>> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let watches = cpus.iter().map(|cpu| Watch::open_waking(*cpu));
        let watches = watches.collect::<io::Result<Vec<_>>>()?;
        for watch in &watches {
            epoll::add(
                &epoll,
                sys::descriptor(watch),
                epoll::EventData::new_u64(0),
                epoll::EventFlags::IN,
            )?;
        }
        epoll::add(&epoll, stop, epoll::EventData::new_u64(1), epoll::EventFlags::IN)?;
        thread::Builder::new().name("mpi".to_owned()).spawn(move || {
            // The errands too: a process waits for each.
            let _ = rustix::process::setpriority_process(None, -20);
            let (mut changes, done) = (Changes::default(), mpsc::channel());
            changes.add(watches);
            let (fresh, plain, scanned, waiting, holds, errands) = Default::default();
            Self {
                common,
                changes,
                epoll,
                fresh,
                plain,
                scanned,
                waiting,
                holds,
                errands,
                done,
                sheds_polls,
            }
            .run();
        })
    }

    fn run(mut self) {
        let (mut looked, mut scan_at, mut wakings) = (Instant::now(), Instant::now(), 0);
        let mut events = Vec::with_capacity(64);
        loop {
            self.changes.take().for_each(|change| self.attend(change));
            let now = Instant::now();
            if now >= scan_at {
                self.scan();
                scan_at = now + SCAN;
            }
            self.go_on();
            if now - looked >= LOOK {
                self.look(now - looked);
                (looked, wakings) = (now, 0);
            }
            wakings += 1;
            if wakings > MOST_WAKINGS {
                thread::sleep(GATHERING);
            }
            let is_busy = !self.errands.is_empty() || !self.common.ranks().all.is_empty();
            let next = if is_busy { looked + LOOK } else { scan_at };
            let timeout = next.saturating_duration_since(Instant::now()).try_into().ok();
            events.clear();
            let _ = epoll::wait(&self.epoll, spare_capacity(&mut events), timeout.as_ref());
            if events.iter().any(|event| event.data.u64() == 1) {
                return;
            }
        }
    }

    /// The watched processes: all, or only `pid` unless that is zero.
    fn census(&self, pid: u32) -> Vec<Watched> {
        let mut bytes = Vec::new();
        let _ = sys::visit_tasks(self.common.probes.census.as_fd(), pid)
            .and_then(|mut file| file.read_to_end(&mut bytes));
        bytes.chunks_exact(size_of::<Watched>()).map(bytemuck::pod_read_unaligned).collect()
    }

    fn attend(&mut self, change: Change) {
        match change {
            // Zero is a process that our namespace does not show.
            Change::Mapped { pid: 0, .. } | Change::Forked { .. } => {}
            Change::Mapped { pid, mapping } => self.mapped(pid, mapping),
            Change::Executed { pid } => {
                self.fresh.insert(pid);
                self.common.ranks().end(pid);
            }
            Change::Threaded { pid, tid, creator, time_ns } => {
                self.common.ranks().thread_started(pid, tid, creator, time_ns);
            }
            Change::Exited { pid, tid } => {
                self.fresh.remove(&tid);
                self.common.ranks().thread_ended(pid, tid);
            }
            Change::Lost => {
                self.fresh.clear();
                self.scanned.clear();
            }
        }
    }

    fn mapped(&mut self, pid: u32, mapping: Mapping) {
        let Content::File(file) = &mapping.content else { return };
        let is_program = self.fresh.remove(&pid);
        let is_wanted = if is_program {
            !self.plain.contains(&(file.device, file.inode))
        } else {
            examine::may_be_mpi(file) && !self.common.ranks().has(pid)
        };
        let Some(who) = is_wanted.then(|| self.census(pid).pop()).flatten() else { return };
        if self.errands.get(&who.user[0]) >= Some(&MOST_ERRANDS) {
            self.scanned.remove(&pid);
        } else if is_program {
            self.send(who, Errand::Program(mapping), None);
        } else {
            let hold = self.holds.get(&pid).and_then(Weak::upgrade).or_else(|| {
                file.name().starts_with("libmpi").then(|| Hold::new(pid).ok().map(Arc::new))?
            });
            self.holds.extend(hold.as_ref().map(|hold| (pid, Arc::downgrade(hold))));
            self.send(who, Errand::Library(mapping), hold);
        }
    }

    fn send(&mut self, who: Watched, errand: Errand, hold: Option<Arc<Hold>>) {
        let program = match &errand {
            Errand::Program(Mapping { content: Content::File(file), .. }) => {
                Some((file.device, file.inode))
            }
            _ => None,
        };
        let (common, done, user) = (self.common.clone(), self.done.0.clone(), who.user[0]);
        let spawned = thread::Builder::new().name("examine".to_owned()).spawn(move || {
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
        self.holds.retain(|_, hold| hold.strong_count() != 0);
        for who in std::mem::take(&mut self.waiting) {
            if self.errands.get(&who.user[0]) >= Some(&MOST_LEISURELY)
                || self.holds.contains_key(&who.pid)
            {
                self.waiting.push(who);
            } else if !self.common.ranks().has(who.pid) {
                self.send(who, Errand::Whole, None);
            }
        }
    }

    fn scan(&mut self) {
        let all = self.census(0);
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
        let polling = ranks.adapt(passed, self.sheds_polls);
        drop(ranks);
        for who in polling {
            self.send(who, Errand::SamplePolls, None);
        }
    }
}
