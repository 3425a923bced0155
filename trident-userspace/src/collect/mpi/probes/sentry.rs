//! The thread that stops a job's process when it maps MPI, until its probes are in place.
//!
//! The process is a millisecond or two from its first call. So this thread takes no lock, touches
//! no job's files, and hands all that it learns to the [`finder`](super::finder).

use std::{
    collections::{HashMap, HashSet},
    io::{self, Read},
    os::fd::{AsFd, OwnedFd},
    sync::{Arc, Weak, mpsc},
    thread,
    time::{Duration, Instant},
};

use nix::{errno::Errno, sys::ptrace, unistd::Pid};
use rustix::{buffer::spare_capacity, event::epoll};
use trident_ebpf::mpi::Watched;

use super::{Probes, examine::may_be_mpi};
use crate::{
    collect::process::{Change, Changes, Content, Mapping, Watch},
    sys,
};

/// The longest that a process is kept waiting for its probes.
const LONGEST_HOLD: Duration = Duration::from_secs(20);
/// For one user.
const MOST_HOLDS: usize = 1024;
/// Woken more often than this in a second, it lets news gather for a moment.
const MOST_WAKINGS: u32 = 2000;
const GATHERING: Duration = Duration::from_micros(200);
/// The changes that may wait for the finder.
const MOST_WAITING: usize = 8192;
const STOP: u64 = 1;

pub enum News {
    /// A process has started this program.
    Program(u32, Mapping),
    /// It has mapped a library that may be MPI.
    Library(u32, Mapping, Option<Arc<Hold>>),
    Other(Change),
}

/// Keeps a process from running while it lives, if that is allowed.
///
/// A thread of its own is the tracer. When that ends the kernel lets go, with any signal that came
/// meanwhile; so it does when we are killed. Neither the process nor its parent sees a signal.
pub struct Hold {
    _release: mpsc::Sender<()>,
}

impl Hold {
    fn new(pid: u32) -> io::Result<Self> {
        let (release, released) = mpsc::channel();
        let pid = Pid::from_raw(pid.cast_signed());
        thread::Builder::new().name("hold".to_owned()).stack_size(64 << 10).spawn(move || {
            // Our last hold of it may be just ending.
            for _ in 0..5 {
                match ptrace::seize(pid, ptrace::Options::empty()) {
                    Ok(()) => drop((ptrace::interrupt(pid), released.recv_timeout(LONGEST_HOLD))),
                    Err(Errno::EPERM) => {
                        thread::sleep(Duration::from_micros(100));
                        continue;
                    }
                    Err(_) => {}
                }
                break;
            }
        })?;
        Ok(Self { _release: release })
    }
}

/// The watched processes: all, or only `pid` unless that is zero.
pub fn census(probes: &Probes, pid: u32) -> Vec<Watched> {
    let mut bytes = Vec::new();
    let _ = sys::visit_tasks(probes.census.as_fd(), pid)
        .and_then(|mut file| file.read_to_end(&mut bytes));
    bytes.chunks_exact(size_of::<Watched>()).map(bytemuck::pod_read_unaligned).collect()
}

/// It runs until `stop` can be read.
pub fn start(
    probes: Arc<Probes>,
    cpus: &[u32],
    stop: &OwnedFd,
) -> io::Result<mpsc::Receiver<News>> {
    let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
    let watches: Vec<_> =
        cpus.iter().map(|cpu| Watch::open_waking(*cpu)).collect::<Result<_, _>>()?;
    let sources = watches.iter().map(|watch| (sys::descriptor(watch), 0));
    for (source, name) in sources.chain([(stop.as_fd(), STOP)]) {
        epoll::add(&epoll, source, epoll::EventData::new_u64(name), epoll::EventFlags::IN)?;
    }
    let (finder, news) = mpsc::sync_channel(MOST_WAITING);
    thread::Builder::new().name("sentry".to_owned()).spawn(move || {
        // A hold must not wait for the finder, which the same news wakes.
        sys::preempt_jobs(2);
        let mut changes = Changes::default();
        changes.add(watches);
        let (holds, fresh) = Default::default();
        Sentry { probes, finder, holds, fresh, has_lost: false }.run(&epoll, changes);
    })?;
    Ok(news)
}

struct Sentry {
    probes: Arc<Probes>,
    finder: mpsc::SyncSender<News>,
    /// By process, each with its user.
    holds: HashMap<u32, (Weak<Hold>, u32)>,
    /// The processes whose next mapping is their program.
    fresh: HashSet<u32>,
    has_lost: bool,
}

impl Sentry {
    fn run(mut self, epoll: &OwnedFd, mut changes: Changes) {
        let (mut events, mut second, mut wakings) = (Vec::with_capacity(64), Instant::now(), 0);
        loop {
            events.clear();
            let _ = epoll::wait(epoll, spare_capacity(&mut events), None);
            if events.iter().any(|event| event.data.u64() == STOP) {
                return;
            }
            for change in changes.take() {
                let Some(news) = self.consider(change) else { continue };
                self.has_lost = self.has_lost && self.tell(News::Other(Change::Lost)).is_err();
                self.has_lost |= self.tell(news).is_err();
            }
            if second.elapsed() >= Duration::from_secs(1) {
                (second, wakings) = (Instant::now(), 0);
            }
            wakings += 1;
            if wakings > MOST_WAKINGS {
                thread::sleep(GATHERING);
            }
        }
    }

    fn tell(&self, news: News) -> Result<(), ()> {
        self.finder.try_send(news).map_err(drop)
    }

    fn consider(&mut self, change: Change) -> Option<News> {
        match change {
            // Zero is a process that our namespace does not show.
            Change::Mapped { pid: 0, .. } | Change::Forked { pid: 0, .. } => return None,
            Change::Mapped { pid, mapping } => {
                let Content::File(file) = &mapping.content else { return None };
                if self.fresh.remove(&pid) {
                    return Some(News::Program(pid, mapping));
                }
                let hold = file.name().starts_with("libmpi").then(|| self.hold(pid)).flatten();
                return may_be_mpi(file).then_some(News::Library(pid, mapping, hold));
            }
            Change::Executed { pid } => drop(self.fresh.insert(pid)),
            Change::Exited { tid, .. } => drop(self.fresh.remove(&tid)),
            Change::Lost => self.fresh.clear(),
            Change::Forked { .. } | Change::Threaded { .. } => {}
        }
        Some(News::Other(change))
    }

    fn hold(&mut self, pid: u32) -> Option<Arc<Hold>> {
        self.holds.retain(|_, (hold, _)| hold.strong_count() != 0);
        self.holds.get(&pid).and_then(|(hold, _)| hold.upgrade()).or_else(|| {
            let [user, _] = census(&self.probes, pid).pop()?.user;
            let others = self.holds.values().filter(|(_, own)| *own == user).count();
            (others < MOST_HOLDS).then_some(())?;
            let hold = Arc::new(Hold::new(pid).ok()?);
            self.holds.insert(pid, (Arc::downgrade(&hold), user));
            Some(hold)
        })
    }
}
