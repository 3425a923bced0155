//! The kernel's side of `--stacks`: the programs, and the events that run them on each CPU.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Read},
    os::fd::{AsFd, AsRawFd, OwnedFd},
    sync::atomic::{AtomicU64, Ordering},
};

use anyhow::{Context, Result, anyhow};
use aya::maps::MapData;
use perf_event::{Counter, ReadFormat};
use trident_ebpf::{Owner, stacks::Worth};

use super::{layout::Layout, memory::Capacity, programs::Programs, sampled::Meaning};
use crate::{
    collect::{
        process::Watch,
        stacks::{Feed, Stacks},
    },
    host::btf::Ids,
    model::Note,
    plan::{Pace, Sampling},
    sys::{self, Shared},
};

const WORTH_WORDS: usize = size_of::<Worth>() / 8;

pub struct Sampler {
    events: Events,
    blocked: File,
    lost: Shared<AtomicU64>,
    pub stacks: Stacks,
}

pub struct Events {
    plan: Sampling,
    program: OwnedFd,
    open: BTreeMap<u32, Counter>,
    /// `WATCHES`.
    map: MapData,
    /// Until the threads have them.
    watches: Vec<Watch>,
}

impl Events {
    /// Call before the counters are opened: whether those run depends on these.
    pub fn start(
        programs: &mut Programs,
        plan: &Sampling,
        cpus: &[u32],
        notes: &mut Vec<Note>,
    ) -> Result<Self> {
        let program = programs.sampler("trident_sample")?;
        if let Err(error) = programs.attach_woken() {
            log::info!("{error:#}");
            let text = "This kernel cannot show where threads wait: that time counts as [lost].";
            notes.push(Note::new("no_wait_paths", text));
        }
        let mut events = Self {
            plan: plan.clone(),
            program,
            map: programs.take_data("WATCHES")?,
            open: BTreeMap::new(),
            watches: Vec::new(),
        };
        match events.open(cpus) {
            // Some hypervisors count, but do not interrupt.
            Err(error) if plan.is_default => {
                log::info!("sampling by the clock: {error:#}");
                events.open.clear();
                events.watches.clear();
                events.plan = Sampling::by_clock(plan.pace);
                events.open(cpus)
            }
            opened => opened,
        }
        .map(|()| events)
    }

    fn open(&mut self, cpus: &[u32]) -> Result<()> {
        for &cpu in cpus {
            self.open.remove(&cpu);
            match Watch::open(cpu).and_then(|watch| Ok((watch, self.open_one(cpu)?))) {
                Ok((watch, event)) => {
                    sys::store_counter(self.map.fd().as_fd(), cpu, watch.as_raw_fd())?;
                    self.watches.push(watch);
                    self.open.extend(event.map(|event| (cpu, event)));
                }
                // It is offline after all.
                Err(error) if error.raw_os_error() == Some(libc::ENODEV) => {}
                Err(error) => return Err(self.refusal(cpu, &error)),
            }
        }
        Ok(())
    }

    fn open_one(&self, cpu: u32) -> io::Result<Option<Counter>> {
        let mut encodings = self.plan.encodings.iter();
        let own = encodings.find(|(_, cpus)| cpus.as_ref().is_none_or(|cpus| cpus.contains(&cpu)));
        let Some((encoding, _)) = own else { return Ok(None) };
        let mut builder = encoding.builder();
        builder.any_pid().one_cpu(cpu as usize).pinned(true).read_format(ReadFormat::empty());
        // Only the clock knows how, and some PMUs refuse to be asked.
        builder.exclude_idle(self.plan.is_clock());
        match self.plan.pace {
            Pace::Rate(rate) => builder.sample_frequency(rate.into()),
            Pace::Period(period) => builder.sample_period(period),
        };
        let mut event = builder.build()?;
        event.set_bpf(self.program.as_raw_fd())?;
        event.enable()?;
        // A pinned event that finds no counter cannot be read.
        event.read().map_err(|_| io::Error::from_raw_os_error(libc::EBUSY))?;
        Ok(Some(event))
    }

    fn refusal(&self, cpu: u32, cause: &io::Error) -> anyhow::Error {
        let remedy = match cause.raw_os_error() {
            Some(libc::EBUSY) => "no counter is free for it",
            Some(libc::EMFILE | libc::ENFILE) => "raise the limit on open files (`ulimit -n`)",
            Some(libc::EPERM | libc::EACCES) => {
                "it takes CAP_PERFMON, and enough locked memory (`ulimit -l`)"
            }
            _ => "choose another --sample-event, or a rate below kernel.perf_event_max_sample_rate",
        };
        anyhow!("the kernel refused to sample {} on CPU {cpu} ({cause}): {remedy}", self.plan.event)
    }
}

impl Sampler {
    /// The run starts here.
    pub fn start(
        programs: &mut Programs,
        mut events: Events,
        layout: &Layout,
        capacity: Capacity,
        types: &Ids,
    ) -> Result<Self> {
        let blocked = sys::visit_tasks(programs.visitor("trident_blocked", types)?.as_fd(), 0)?;
        let words = (capacity.owners as usize + 1) * WORTH_WORDS;
        let lost = Shared::<AtomicU64>::map(programs.take_data("LOST")?.fd().as_fd(), words)?;
        lost.iter().for_each(|word| word.store(0, Ordering::Relaxed));
        let meaning = Meaning::new(layout, &events.plan);
        let feed = Feed {
            traces: programs.take("TRACES")?,
            hurry: programs.take("HURRY")?,
            wanted: programs.take("WANTED")?,
            readings: Box::new(move |trace| meaning.readings(trace)),
        };
        let stacks =
            Stacks::start(feed, std::mem::take(&mut events.watches), events.plan.event.clone())?;
        Ok(Self { events, blocked, lost, stacks })
    }

    /// For CPUs whose counters have been opened again.
    pub fn revive(&mut self, cpus: &[u32]) -> Result<()> {
        let opened = self.events.open(cpus);
        if !self.events.watches.is_empty() {
            self.stacks.add(std::mem::take(&mut self.events.watches));
        }
        opened
    }

    /// Waits are still sampled.
    pub fn pause(&mut self) {
        self.events.open.clear();
    }

    /// Samples the waits that have not ended.
    pub fn finish(&mut self) -> Result<()> {
        self.pause();
        self.blocked.read_to_end(&mut Vec::new()).map(drop).context("cannot sample blocked threads")
    }

    /// What the kernel could not send since the last call.
    pub fn take_lost(&self, owner: Owner) -> Option<Worth> {
        let words = self.lost.get(owner as usize * WORTH_WORDS..)?.first_chunk::<WORTH_WORDS>()?;
        let worth = bytemuck::cast(words.each_ref().map(|word| word.swap(0, Ordering::Relaxed)));
        (worth != Worth::default()).then_some(worth)
    }
}
