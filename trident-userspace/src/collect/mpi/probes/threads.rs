//! Gives each of an application's threads a counter of its instructions, and a tick.
//!
//! A probe can be preempted, so it cannot use the CPU's counters. The tick keeps the accounts of a
//! thread that makes no calls up to date, and samples the polls that have no probes.

use std::{
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd},
};

use aya::maps::{HashMap, MapData};
use perf_event::{Builder, Counter, ReadFormat, events::Software};
use trident_ebpf::mpi::{self, Enlisted, owned};

use crate::{
    host::perf::Encoding,
    sys::{self, Plain},
};

/// Of a thread's CPU time. Not 10 ms, with which timers would keep step.
const TICK_NS: u64 = 10_101_010;

pub struct Threads {
    pub counters: MapData,
    pub enlisted: HashMap<MapData, u32, Plain<Enlisted>>,
    pub states: HashMap<MapData, u64, Plain<mpi::Thread>>,
    pub instructions: Option<Encoding>,
    /// Entries of `counters`.
    pub free: Vec<u32>,
    pub is_paused: bool,
}

pub struct Thread {
    rank: u16,
    tid: u32,
    counter: Option<(u32, Counter)>,
    _tick: Option<Counter>,
}

impl Thread {
    pub fn is_counted(&self) -> bool {
        self.counter.is_some()
    }
}

impl Threads {
    /// What cannot be opened is done without: the thread may have gone.
    pub fn enlist(&mut self, rank: u16, tid: u32, tick: Option<BorrowedFd<'_>>) -> Thread {
        let tick = tick.and_then(|program| open_tick(tid, program).ok());
        let mut thread = Thread { rank, tid, counter: None, _tick: tick };
        self.count(&mut thread);
        thread
    }

    /// Opens its counter, or closes it for a pause.
    pub fn count(&mut self, thread: &mut Thread) {
        self.close(thread);
        let encoding = self.instructions.filter(|_| !self.is_paused);
        if let Some((encoding, &entry)) = encoding.zip(self.free.last()) {
            let mut builder = encoding.builder();
            builder.observe_pid(thread.tid.cast_signed()).pinned(true).enabled(true);
            let opened = builder.read_format(ReadFormat::empty()).build().and_then(|counter| {
                sys::store_counter(self.counters.fd().as_fd(), entry, counter.as_raw_fd())?;
                Ok(counter)
            });
            thread.counter = opened.ok().and_then(|counter| Some((self.free.pop()?, counter)));
        }
        let counter = thread.counter.as_ref().map_or(0, |(entry, _)| *entry);
        let _ = self.enlisted.insert(
            thread.tid,
            Plain(Enlisted { rank: thread.rank.into(), counter }),
            0,
        );
    }

    fn close(&mut self, thread: &mut Thread) {
        if let Some((entry, _)) = thread.counter.take() {
            let _ = sys::remove_counter(self.counters.fd().as_fd(), entry);
            self.free.push(entry);
        }
    }

    /// Returns the application's instructions that its own programs did not get to see.
    pub fn dismiss(&mut self, mut thread: Thread) -> u64 {
        let total = thread.counter.as_mut().and_then(|(_, counter)| counter.read().ok());
        self.close(&mut thread);
        let _ = self.enlisted.remove(&thread.tid);
        let key = owned(thread.rank, thread.tid.into());
        let state = self.states.get(&key, 0).ok();
        let _ = self.states.remove(&key);
        match (state, total.unwrap_or(0)) {
            (None, total) => total,
            (Some(Plain(own)), _) if own.stack != 0 || own.was_running == 0 => 0,
            (Some(Plain(own)), total) => total.saturating_sub(own.settled_instructions),
        }
    }
}

fn open_tick(tid: u32, program: BorrowedFd<'_>) -> io::Result<Counter> {
    let mut builder = Builder::new(Software::TASK_CLOCK);
    builder.observe_pid(tid.cast_signed()).exclude_kernel(true).sample_period(TICK_NS);
    let mut tick = builder.build()?;
    tick.set_bpf(program.as_raw_fd())?;
    tick.enable()?;
    Ok(tick)
}
