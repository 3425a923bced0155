//! Samples a rank's threads, at a tick of their CPU time and when they leave a CPU.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use aya::maps::{HashMap, MapData};
use perf_event::events::Software;
use perf_event::{Builder, Counter};
use sys::Plain;
use trident_ebpf::mpi::{self, Clocks, TICK_NS, with_rank};

pub struct Threads {
    /// The programs `trident_tick` and `trident_leave`.
    pub tick: OwnedFd,
    pub leave: OwnedFd,
    pub thread_ranks: HashMap<MapData, u32, u16>,
    pub states: HashMap<MapData, u64, Plain<mpi::Thread>>,
}

/// The events that sample one thread.
pub type Events = Vec<Counter>;

impl Threads {
    /// The wrapper measures the time of a thread that `is_wrapped`, so such a thread gets only the
    /// tick.
    pub fn start_sampling(&mut self, rank: u16, tid: u32, is_wrapped: bool) -> io::Result<Events> {
        let event = |kind, period| {
            let mut builder = Builder::new(kind);
            builder.observe_pid(tid.cast_signed()).exclude_kernel(is_wrapped).sample_period(period);
            builder
        };
        let mut tick = event(Software::TASK_CLOCK, TICK_NS).build()?;
        tick.set_bpf(self.tick.as_raw_fd())?;
        let mut events = Vec::new();
        if !is_wrapped {
            // In one group, both events agree on how long the thread has run.
            let mut leave =
                event(Software::CONTEXT_SWITCHES, 1).enabled(true).build_with_group(&mut tick)?;
            leave.set_bpf(self.leave.as_raw_fd())?;
            events.push(leave);
        }
        tick.enable()?;
        events.push(tick);
        self.thread_ranks.insert(tid, rank, 0).map_err(io::Error::other)?;
        Ok(events)
    }

    /// Returns how much of the thread's time has been charged.
    pub fn stop_sampling(&mut self, rank: u16, tid: u32) -> Option<Clocks> {
        let _ = self.thread_ranks.remove(&tid);
        let key = with_rank(rank, tid.into());
        let state = self.states.get(&key, 0).ok();
        let _ = self.states.remove(&key);
        state.map(|Plain(thread)| thread.clocks)
    }
}
