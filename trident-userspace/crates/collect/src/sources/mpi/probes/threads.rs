//! Has a rank's threads sampled: at a tick of their CPU time, and as they leave a CPU.

use std::{
    io,
    os::fd::{AsRawFd, OwnedFd},
};

use aya::maps::{HashMap, MapData};
use perf_event::{Builder, Counter, events::Software};
use sys::Plain;
use trident_ebpf::mpi::{self, Clocks, TICK_NS, owned};

pub struct Threads {
    /// The programs.
    pub tick: OwnedFd,
    pub leave: OwnedFd,
    pub enlisted: HashMap<MapData, u32, u16>,
    pub states: HashMap<MapData, u64, Plain<mpi::Thread>>,
}

/// The events that sample one thread.
pub type Events = Vec<Counter>;

impl Threads {
    /// The time of a thread that `is_wrapped` is not ours to measure, so it gets only the tick.
    pub fn enlist(&mut self, rank: u16, tid: u32, is_wrapped: bool) -> io::Result<Events> {
        let event = |kind, period| {
            let mut builder = Builder::new(kind);
            builder.observe_pid(tid.cast_signed()).exclude_kernel(is_wrapped).sample_period(period);
            builder
        };
        let mut tick = event(Software::TASK_CLOCK, TICK_NS).build()?;
        tick.set_bpf(self.tick.as_raw_fd())?;
        let mut events = Vec::new();
        if !is_wrapped {
            // In one group, the two agree on how long the thread has run.
            let mut leave =
                event(Software::CONTEXT_SWITCHES, 1).enabled(true).build_with_group(&mut tick)?;
            leave.set_bpf(self.leave.as_raw_fd())?;
            events.push(leave);
        }
        tick.enable()?;
        events.push(tick);
        self.enlisted.insert(tid, rank, 0).map_err(io::Error::other)?;
        Ok(events)
    }

    /// Returns how far its time has been accounted for.
    pub fn dismiss(&mut self, rank: u16, tid: u32) -> Option<Clocks> {
        let _ = self.enlisted.remove(&tid);
        let key = owned(rank, tid.into());
        let state = self.states.get(&key, 0).ok();
        let _ = self.states.remove(&key);
        state.map(|Plain(own)| own.clocks)
    }
}
