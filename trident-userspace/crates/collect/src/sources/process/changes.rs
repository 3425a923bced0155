//! What the kernel tells of processes and their code, in the order in which it happened.
//!
//! `/proc` shows a process as it is now. A sample needs it as it was, and it may have gone.

use std::{
    collections::BTreeMap,
    io,
    os::fd::{AsRawFd, RawFd},
};

use perf_event::{Builder, Clock, SampleFlag, data::Record, events::Software};

use super::Mapping;

const RING_BYTES: usize = 256 << 10;
/// The kernel's `PERF_RECORD_MISC_COMM_EXEC`.
const BY_EXEC: u16 = 1 << 13;

/// One CPU's ring of such news. It takes no counter. A kernel program that writes to it has that
/// CPU interrupted.
pub struct Watch {
    cpu: u32,
    ring: perf_event::Sampler,
}

impl Watch {
    pub fn open(cpu: u32) -> io::Result<Self> {
        Self::open_with(cpu, RING_BYTES, |builder| builder.wakeup_events(1))
    }

    /// One that becomes readable at each change, and so needs less room.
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

pub enum Change {
    Mapped {
        pid: u32,
        mapping: Mapping,
    },
    Forked {
        pid: u32,
        parent: u32,
    },
    Threaded {
        pid: u32,
        tid: u32,
    },
    Executed {
        pid: u32,
    },
    Exited {
        pid: u32,
        tid: u32,
    },
    /// Some were missed.
    Lost,
}

#[derive(Default)]
pub struct Changes {
    watches: Vec<Watch>,
    /// By time, and then by arrival.
    pending: BTreeMap<(u64, u64), Change>,
    arrivals: u64,
    /// Every change before this time has been read.
    read_at: u64,
}

pub fn now_ns() -> u64 {
    sys::monotonic().as_nanos().try_into().unwrap_or(u64::MAX)
}

impl Changes {
    /// Whatever happened on their CPUs until now was missed.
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
                let change = record.parse_record().ok().and_then(|own| change(own, record.misc()));
                if let Some((time, change)) = time.zip(change) {
                    self.arrivals += 1;
                    self.pending.insert((time, self.arrivals), change);
                }
            }
        }
    }

    /// The next change, if it came before `time`.
    pub fn next(&mut self, time: u64) -> Option<Change> {
        if time > self.read_at {
            self.read();
        }
        Some(self.pending.first_entry().filter(|first| first.key().0 <= time)?.remove())
    }

    /// All that have come.
    pub fn take(&mut self) -> impl Iterator<Item = Change> + use<> {
        self.read();
        std::mem::take(&mut self.pending).into_values()
    }

    /// Whether process `pid` has since become another program.
    pub fn has_executed(&mut self, pid: u32) -> bool {
        self.read();
        self.pending
            .values()
            .any(|change| matches!(change, Change::Executed { pid: own } if *own == pid))
    }
}

fn change(record: Record, flags: u16) -> Option<Change> {
    Some(match record {
        Record::Mmap2(own) => {
            let device = own.maj().zip(own.min())?.into();
            let addresses = own.addr..own.addr.saturating_add(own.len);
            let mapping = Mapping::new(addresses, own.pgoff, (device, own.ino()?), &own.filename);
            Change::Mapped { pid: own.pid, mapping }
        }
        Record::Fork(own) if own.pid != own.ppid => {
            Change::Forked { pid: own.pid, parent: own.ppid }
        }
        Record::Fork(own) => Change::Threaded { pid: own.pid, tid: own.tid },
        Record::Comm(own) if flags & BY_EXEC != 0 => Change::Executed { pid: own.pid },
        Record::Exit(own) => Change::Exited { pid: own.pid, tid: own.tid },
        Record::Lost(_) => Change::Lost,
        _ => return None,
    })
}
