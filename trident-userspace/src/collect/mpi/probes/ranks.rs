//! The processes that have probes: their numbers, their threads and their ends.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    mem::offset_of,
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
    time::Duration,
};

use aya::maps::{MapData, RingBuf};
use jiff::Timestamp;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use trident_ebpf::mpi::{CODE_RANGES, Call, Code, Rank, Watched, owned, owner, stage};

use super::{
    Probes,
    board::Board,
    functions::Set,
    links::{Closing, Links},
    polls::Allowance,
    threads::{Thread, Threads},
};
use crate::{
    collect::{process::now_ns, scaled},
    model::Note,
    sys::{self, Plain},
};

/// The calls that may wait for the end of an interval.
const MOST_TRACED: usize = 1 << 20;
/// How often a second a rank has the job's counters read, at most.
const WINDOW_RATE: f64 = 250.0;

#[expect(clippy::struct_excessive_bools, reason = "each can hold with any of the others")]
pub struct Probed {
    pub who: Watched,
    pub library: &'static str,
    /// When its probes were in place.
    pub attached: Timestamp,
    pub links: [Option<Links>; Set::ALL.len()],
    /// It has ended, or become another program.
    pub is_gone: bool,
    pub trace: Vec<Call>,
    pub untraced: u64,
    /// Of the threads that have ended: see [`Threads::dismiss`].
    pub last_instructions: u64,
    /// See [`Ranks::unseen_ns`]: as it was at the end.
    pub last_ns: [u64; 2],
    pub has_uncounted_threads: bool,
    is_ready: bool,
    pidfd: OwnedFd,
    threads: HashMap<u32, Thread>,
    library_threads: HashSet<u32>,
    allowances: [Allowance; 2],
    is_polling: bool,
    calls: u64,
    closing: Closing,
}

pub struct Ranks {
    pub board: Board,
    pub all: BTreeMap<u16, Probed>,
    /// Why processes have no probes.
    pub obstacles: Vec<(Watched, Note)>,
    probes: Arc<Probes>,
    threads: Threads,
    trace: RingBuf<MapData>,
    by_pid: HashMap<u32, u16>,
    free: Vec<u16>,
    /// A number is free once no probe can name it.
    freed: Vec<(u16, Closing)>,
}

impl Ranks {
    pub fn new(
        (board, free): (Board, Vec<u16>),
        probes: Arc<Probes>,
        threads: Threads,
        trace: RingBuf<MapData>,
    ) -> Self {
        let (all, obstacles, by_pid, freed) = Default::default();
        Self { board, all, obstacles, probes, threads, trace, by_pid, free, freed }
    }

    pub fn has(&self, pid: u32) -> bool {
        self.by_pid.contains_key(&pid)
    }

    /// Whether all its probes are in place.
    pub fn is_ready(&self, pid: u32) -> bool {
        self.by_pid.get(&pid).is_some_and(|number| self.all[number].is_ready)
    }

    /// Whether it has probes, and has yet to call.
    pub fn is_silent(&self, pid: u32) -> bool {
        self.by_pid.get(&pid).is_some_and(|number| self.board.read(*number).stage == stage::SILENT)
    }

    /// The time since its first thread was last seen by a probe or a tick: outside MPI, and inside.
    pub fn unseen_ns(&self, number: u16) -> [u64; 2] {
        let Rank { stage: stage::RUNNING, first_thread, .. } = self.board.read(number) else {
            return [0; 2];
        };
        self.threads.states.get(&owned(number, first_thread), 0).map_or([0; 2], |Plain(own)| {
            let ns = now_ns().saturating_sub(own.settled_ns);
            if own.stack == 0 { [ns, 0] } else { [0, ns] }
        })
    }

    /// Gives a process its number, if one is free.
    pub fn admit(
        &mut self,
        who: Watched,
        pidfd: OwnedFd,
        library: &'static str,
        first: &Rank,
    ) -> Option<u16> {
        let number = self.free.pop()?;
        self.board.write(number, 0, *first);
        self.by_pid.insert(who.pid, number);
        self.obstacles.retain(|(own, _)| own.pid != who.pid);
        let probed = Probed {
            who,
            library,
            pidfd,
            attached: Timestamp::now(),
            links: Default::default(),
            is_gone: false,
            is_ready: false,
            trace: Vec::new(),
            untraced: 0,
            last_instructions: 0,
            last_ns: [0; 2],
            has_uncounted_threads: false,
            threads: HashMap::new(),
            library_threads: HashSet::new(),
            allowances: Default::default(),
            is_polling: false,
            calls: 0,
            closing: Closing::default(),
        };
        self.all.insert(number, probed);
        Some(number)
    }

    fn of(&mut self, pid: u32) -> Option<(u16, &mut Probed)> {
        let number = *self.by_pid.get(&pid)?;
        Some((number, self.all.get_mut(&number)?))
    }

    /// Gives the links back if the process has gone meanwhile.
    pub fn keep(&mut self, pid: u32, set: Set, links: Option<Links>) -> Option<Links> {
        let Some((_, own)) = self.of(pid) else { return links };
        own.attached = Timestamp::now();
        std::mem::replace(&mut own.links[set as usize], links)
    }

    pub fn set_ready(&mut self, pid: u32) {
        self.of(pid).into_iter().for_each(|(_, own)| own.is_ready = true);
    }

    pub fn enlist(&mut self, pid: u32, tid: u32) {
        let Some(&number) = self.by_pid.get(&pid) else { return };
        let Some(own) = self.all.get_mut(&number) else { return };
        if !own.threads.contains_key(&tid) && !own.library_threads.contains(&tid) {
            let thread = self.threads.enlist(number, tid, Some(self.probes.tick.as_fd()));
            own.has_uncounted_threads |= !thread.is_counted() && is_alive(tid);
            own.threads.insert(tid, thread);
        }
    }

    /// A thread that `MPI_Init` has started is the library's, and so is any that such a one starts.
    pub fn thread_started(&mut self, pid: u32, tid: u32, creator: u32, time_ns: u64) {
        let Some(&number) = self.by_pid.get(&pid) else { return };
        let Rank { init_ns: [called, returned], first_thread, .. } = self.board.read(number);
        let Some((_, own)) = self.of(pid) else { return };
        let is_in_init = first_thread == u64::from(creator)
            && called != 0
            && called <= time_ns
            && (returned == 0 || time_ns < returned);
        if is_in_init || own.library_threads.contains(&creator) {
            own.library_threads.insert(tid);
        } else {
            self.enlist(pid, tid);
        }
    }

    pub fn thread_ended(&mut self, pid: u32, tid: u32) {
        let Some(&number) = self.by_pid.get(&pid) else { return };
        let is_first = self.board.read(number).first_thread == u64::from(tid);
        let unseen_ns = is_first.then(|| self.unseen_ns(number)).filter(|ns| *ns != [0; 2]);
        let Some(own) = self.all.get_mut(&number) else { return };
        own.last_ns = unseen_ns.unwrap_or(own.last_ns);
        own.library_threads.remove(&tid);
        let last = own.threads.remove(&tid).map_or(0, |thread| self.threads.dismiss(thread));
        if self.board.read(number).stage >= stage::RUNNING {
            own.last_instructions += last;
        }
    }

    /// Takes its probes out. Its totals stay until it is [released](Self::release).
    pub fn end(&mut self, pid: u32) {
        let Some((_, own)) = self.of(pid) else { return };
        own.is_gone = true;
        own.links.iter_mut().filter_map(Option::take).for_each(|links| own.closing.add(links));
        let tids: Vec<_> = own.threads.keys().copied().collect();
        for tid in tids {
            self.thread_ended(pid, tid);
        }
        self.by_pid.remove(&pid);
    }

    /// Ends those that have exited.
    pub fn reap(&mut self) {
        let live: Vec<_> = self.all.values().filter(|own| !own.is_gone).collect();
        let mut polled: Vec<_> =
            live.iter().map(|own| PollFd::new(&own.pidfd, PollFlags::IN)).collect();
        let _ = poll(&mut polled, Some(&Timespec::default()));
        let exited = live.iter().zip(polled).filter(|(_, polled)| !polled.revents().is_empty());
        let exited: Vec<_> = exited.map(|(own, _)| own.who.pid).collect();
        for pid in exited {
            self.end(pid);
        }
    }

    /// Call when the kernel's maps hold nothing of it but totals.
    pub fn release(&mut self, number: u16) {
        if let Some(own) = self.all.get(&number).filter(|own| !own.is_gone) {
            self.end(own.who.pid);
        }
        self.freed.extend(self.all.remove(&number).map(|own| (number, own.closing)));
    }

    /// The numbers that can be used again, once the kernel's maps have been cleared of them.
    pub fn take_closed(&mut self) -> Vec<u16> {
        self.freed
            .extract_if(.., |(_, closing)| closing.is_done())
            .map(|(number, _)| number)
            .collect()
    }

    pub fn recycle(&mut self, numbers: &[u16]) {
        let states = &mut self.threads.states;
        let keys: Vec<u64> = states.keys().filter_map(Result::ok).collect();
        for key in keys.iter().filter(|key| numbers.contains(&owner(**key))) {
            let _ = states.remove(key);
        }
        self.free.extend(numbers);
    }

    pub fn set_paused(&mut self, is_paused: bool) {
        self.threads.is_paused = is_paused;
        for own in self.all.values_mut().filter(|own| !own.is_gone) {
            own.has_uncounted_threads = true;
            own.threads.values_mut().for_each(|thread| self.threads.count(thread));
        }
    }

    pub fn drain_trace(&mut self) {
        let first: usize = self.all.values().map(|own| own.trace.len()).sum();
        // Bounded, as the ranks may write as fast as we read.
        for waiting in first..2 * MOST_TRACED {
            let Some(item) = self.trace.next() else { break };
            let call: Call = bytemuck::pod_read_unaligned(&item);
            match self.all.get_mut(&call.probe.rank()) {
                Some(own) if waiting < MOST_TRACED => own.trace.push(call),
                Some(own) => own.untraced += 1,
                None => {}
            }
        }
    }

    /// Fits each rank's probes to how often it has called in the time that has `passed`. Returns
    /// the processes whose polls are to be [sampled](Self::sample_polls).
    pub fn adapt(&mut self, passed: Duration, sheds_polls: bool) -> Vec<Watched> {
        let mut polling = Vec::new();
        for (&number, own) in self.all.iter_mut().filter(|(_, own)| !own.is_gone) {
            let now = self.board.read(number);
            let calls = now.probed - std::mem::replace(&mut own.calls, now.probed);
            if now.one_in != 0 {
                let one_in = scaled(calls, 1.0 / (WINDOW_RATE * passed.as_secs_f64()));
                self.board.write(number, offset_of!(Rank, one_in), one_in.max(1));
            }
            let [polls, questions] = &mut own.allowances;
            if sheds_polls && !own.is_polling && polls.is_spent(now.polls, passed) {
                own.is_polling = true;
                polling.push(own.who);
            }
            if questions.is_spent(now.questions, passed) {
                own.links[Set::Questions as usize]
                    .take()
                    .into_iter()
                    .for_each(|links| own.closing.add(links));
            }
        }
        polling
    }

    pub fn sample_polls(&mut self, pid: u32, code: &[Code; CODE_RANGES]) {
        let Some((number, own)) = self.of(pid) else { return };
        own.links[Set::Polls as usize].take().into_iter().for_each(|links| own.closing.add(links));
        self.board.write(number, offset_of!(Rank, code), *code);
        self.board.write(number, offset_of!(Rank, polls_sampled), 1_u64);
    }

    /// Takes every probe out, and returns when that is done or after `patience`.
    pub fn close(&mut self, patience: Duration) {
        self.free.clear();
        let numbers: Vec<_> = self.all.keys().copied().collect();
        for number in numbers {
            self.release(number);
        }
        let deadline = sys::monotonic() + patience;
        while self.freed.iter().any(|(_, closing)| !closing.is_done())
            && sys::monotonic() < deadline
        {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

fn is_alive(tid: u32) -> bool {
    procfs::process::Process::new(tid.cast_signed())
        .and_then(|thread| thread.stat())
        .is_ok_and(|stat| stat.flags & procfs::process::StatFlags::PF_EXITING.bits() == 0)
}
