//! The kernel's reports of forks, execs, exits and code mappings, in the order that they happened.
//!
//! `/proc` shows a process only as it is now, but a sample needs the process as it was.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsRawFd, RawFd};

use perf_event::data::Record;
use perf_event::events::Software;
use perf_event::{Builder, Clock, SampleFlag};

use super::Mapping;

const RING_BYTES: usize = 256 << 10;
const MISC_COMM_EXEC: u16 = 1 << 13;

/// One CPU's perf ring of these reports. It uses no hardware counter. A kernel program can write to
/// the event in order to interrupt that CPU.
pub struct Watch {
    cpu: u32,
    ring: perf_event::Sampler,
}

impl Watch {
    pub fn open(cpu: u32) -> io::Result<Self> {
        Self::open_with(cpu, RING_BYTES, |builder| builder.wakeup_events(1))
    }

    /// Opens a ring that becomes readable at each change, and so can be smaller.
    pub fn open_waking(cpu: u32) -> io::Result<Self> {
        Self::open_with(cpu, RING_BYTES / 4, |builder| builder.wakeup_watermark(1))
    }

    fn open_with(
        cpu: u32,
        bytes: usize,
        wake: impl for<'a> FnOnce(&'a mut Builder<'static>) -> &'a mut Builder<'static>,
    ) -> io::Result<Self> {
        let mut builder = Builder::new(Software::BPF_OUTPUT);
        builder.any_pid().one_cpu(cpu as usize).clockid(Clock::MONOTONIC).enabled(true);
        builder.mmap(true).mmap2(true).comm(true).comm_exec(true).task(true);
        builder.sample_id_all(true).sample(SampleFlag::TIME).sample_period(1);
        Ok(Self { cpu, ring: wake(&mut builder).build()?.sampled(bytes)? })
    }
}

impl AsRawFd for Watch {
    fn as_raw_fd(&self) -> RawFd {
        self.ring.as_raw_fd()
    }
}

/// `Lost` stands for the changes that did not fit a full ring.
pub enum Change {
    Mapped { pid: u32, mapping: Mapping },
    Forked { pid: u32, parent: u32 },
    Threaded { pid: u32, tid: u32 },
    Executed { pid: u32 },
    Exited { pid: u32, tid: u32 },
    Lost,
}

#[derive(Default)]
pub struct Changes {
    watches: Vec<Watch>,
    /// Ordered by time, and then by arrival.
    pending: BTreeMap<(u64, u64), Change>,
    arrivals: u64,
    /// Every change before this time has been read.
    read_at: u64,
}

pub fn now_ns() -> u64 {
    sys::monotonic().as_nanos().try_into().unwrap_or(u64::MAX)
}

impl Changes {
    /// Adds rings, or replaces those of the same CPUs. Earlier changes on those CPUs were missed.
    pub fn add(&mut self, watches: Vec<Watch>) {
        self.read();
        self.watches.retain(|old| watches.iter().all(|new| new.cpu != old.cpu));
        self.watches.extend(watches);
    }

    pub fn read(&mut self) {
        self.read_at = now_ns();
        for Watch { ring, .. } in &mut self.watches {
            while let Some(record) = ring.next_record() {
                let time = record.to_contiguous().last_chunk().copied().map(u64::from_ne_bytes);
                let change =
                    record.parse_record().ok().and_then(|parsed| change(parsed, record.misc()));
                if let Some((time, change)) = time.zip(change) {
                    self.arrivals += 1;
                    self.pending.insert((time, self.arrivals), change);
                }
            }
        }
    }

    /// Takes the next change, if it happened by `time`.
    pub fn next(&mut self, time: u64) -> Option<Change> {
        if time > self.read_at {
            self.read();
        }
        Some(self.pending.first_entry().filter(|first| first.key().0 <= time)?.remove())
    }

    /// Takes all changes that have arrived.
    pub fn take(&mut self) -> impl Iterator<Item = Change> + use<> {
        self.read();
        std::mem::take(&mut self.pending).into_values()
    }

    /// Whether an exec by process `pid` is among the changes that have not been taken yet.
    pub fn has_executed(&mut self, pid: u32) -> bool {
        self.read();
        self.pending
            .values()
            .any(|change| matches!(change, Change::Executed { pid: executed } if *executed == pid))
    }
}

fn change(record: Record, flags: u16) -> Option<Change> {
    Some(match record {
        Record::Mmap2(event) => {
            let device = event.maj().zip(event.min())?.into();
            let addresses = event.addr..event.addr.saturating_add(event.len);
            let mapping =
                Mapping::new(addresses, event.pgoff, (device, event.ino()?), &event.filename);
            Change::Mapped { pid: event.pid, mapping }
        }
        Record::Fork(event) if event.pid != event.ppid => {
            Change::Forked { pid: event.pid, parent: event.ppid }
        }
        Record::Fork(event) => Change::Threaded { pid: event.pid, tid: event.tid },
        Record::Comm(event) if flags & MISC_COMM_EXEC != 0 => Change::Executed { pid: event.pid },
        Record::Exit(event) => Change::Exited { pid: event.pid, tid: event.tid },
        Record::Lost(_) => Change::Lost,
        _ => return None,
    })
}
