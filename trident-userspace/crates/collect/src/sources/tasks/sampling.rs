//! The kernel's side of `--stacks`: the programs, and the events that run them on each CPU.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, anyhow};
use aya::maps::MapData;
use perf_event::ReadFormat;
use sys::Shared;
use trident_core::model::{Note, NoteCode, Reading};
use trident_ebpf::Owner;
use trident_ebpf::stacks::{SampleWeight, Trace, UNCOUNTED, kind};

use super::layout::{Capacity, Layout, Placed};
use super::periods::{self, Event, IdleTimes, Periods};
use super::programs::{CpuStates, Programs};
use crate::host::btf::Ids;
use crate::plan::{Pace, Sampling};
use crate::sources::process::Watch;
use crate::sources::scaled;
use crate::sources::stacks::{Feed, Stacks};

const WEIGHT_WORDS: usize = size_of::<SampleWeight>() / 8;

pub struct Sampler {
    events: Events,
    blocked: File,
    lost: Shared<AtomicU64>,
    pub stacks: Stacks,
}

pub struct Events {
    plan: Sampling,
    program: OwnedFd,
    open: Arc<Periods>,
    /// The map `WATCHES`.
    map: MapData,
    /// Kept here until they are handed to [`Stacks`].
    watches: Vec<Watch>,
}

impl Events {
    /// Call this before the counters are opened, as these events affect which groups fit.
    pub fn start(
        programs: &mut Programs,
        plan: &Sampling,
        cpus: &[u32],
        notes: &mut Vec<Note>,
    ) -> Result<Self> {
        let mut plan = plan.clone();
        if let Err(error) = programs.attach_interrupt() {
            log::info!("{error:#}");
            let text = "This kernel cannot show where threads wait: that time counts as [lost].";
            notes.push(Note::new(NoteCode::NoWaitPaths, text));
            if plan.takes_counter && !plan.is_default {
                return Err(error.context("cannot sample a hardware event; choose cpu-clock"));
            } else if plan.takes_counter {
                plan = Sampling::by_clock(plan.pace);
            }
        }
        // Both programs must be loaded before their maps are taken.
        let software = programs.sampler("trident_sample")?;
        let hardware = plan.takes_counter.then(|| programs.sampler("trident_overflow"));
        let mut events = Self {
            program: hardware.unwrap_or_else(|| Ok(software.try_clone()?))?,
            plan,
            map: programs.take_data("WATCHES")?,
            open: Arc::default(),
            watches: Vec::new(),
        };
        match events.open(cpus) {
            // Some hypervisors count, but do not interrupt.
            Err(error) if events.plan.is_default => {
                log::info!("sampling by the clock: {error:#}");
                events.open.events().clear();
                events.watches.clear();
                events.plan = Sampling::by_clock(events.plan.pace);
                events.program = software;
                events.open(cpus)
            }
            opened => opened,
        }
        .map(|()| events)
    }

    fn open(&mut self, cpus: &[u32]) -> Result<()> {
        let idle = IdleTimes::read();
        for &cpu in cpus {
            self.open.events().remove(&cpu);
            match Watch::open(cpu).and_then(|watch| Ok((watch, self.open_one(cpu, &idle)?))) {
                Ok((watch, event)) => {
                    sys::store_counter(self.map.fd().as_fd(), cpu, watch.as_raw_fd())?;
                    self.watches.push(watch);
                    self.open.events().extend(event.map(|event| (cpu, event)));
                }
                // The CPU is offline after all.
                Err(error) if error.raw_os_error() == Some(libc::ENODEV) => {}
                Err(error) => return Err(self.refusal(cpu, &error)),
            }
        }
        Ok(())
    }

    fn open_one(&self, cpu: u32, idle: &IdleTimes) -> io::Result<Option<Event>> {
        let mut encodings = self.plan.encodings.iter();
        let found =
            encodings.find(|(_, cpus)| cpus.as_ref().is_none_or(|cpus| cpus.contains(&cpu)));
        let Some((encoding, _)) = found else { return Ok(None) };
        let mut builder = encoding.builder();
        builder.any_pid().one_cpu(cpu as usize).pinned(true).read_format(ReadFormat::empty());
        // Only the clock can exclude idle time, and some PMUs refuse the flag.
        builder.exclude_idle(self.plan.is_clock());
        let period = match self.plan.pace {
            Pace::Rate(_) if self.plan.is_clock() => self.plan.pace.wait_period_ns().into(),
            Pace::Rate(rate) => periods::first(rate, self.plan.takes_counter),
            Pace::Period(period) => period,
        };
        let mut event = builder.sample_period(period).build()?;
        event.set_bpf(self.program.as_raw_fd())?;
        event.enable()?;
        // A pinned event that finds no counter cannot be read.
        event.read().map_err(|_| io::Error::from_raw_os_error(libc::EBUSY))?;
        Ok(Some(Event::new(event, cpu, self.plan.takes_counter, period, idle)))
    }

    fn refusal(&self, cpu: u32, cause: &io::Error) -> anyhow::Error {
        let remedy = match cause.raw_os_error() {
            Some(libc::EBUSY) => "no counter is free for it",
            Some(libc::EMFILE | libc::ENFILE) => "raise the limit on open files (`ulimit -n`)",
            Some(libc::EPERM | libc::EACCES) => {
                "it takes CAP_PERFMON, and enough locked memory (`ulimit -l`)"
            }
            _ => "choose another --sample-event",
        };
        anyhow!("the kernel refused to sample {} on CPU {cpu} ({cause}): {remedy}", self.plan.event)
    }
}

impl Sampler {
    pub fn start(
        programs: &mut Programs,
        mut events: Events,
        layout: &Layout,
        capacity: Capacity,
        types: &Ids,
        cpus: Arc<CpuStates>,
    ) -> Result<Self> {
        let blocked = sys::visit_tasks(programs.visitor("trident_blocked", types)?.as_fd(), 0)?;
        let words = (capacity.owners as usize + 1) * WEIGHT_WORDS;
        let lost = Shared::<AtomicU64>::map(programs.take_data("LOST")?.fd().as_fd(), words)?;
        if let (Pace::Rate(rate), false) = (events.plan.pace, events.plan.is_clock()) {
            events.open.keep_at(rate, programs.take("BURSTS")?, cpus)?;
        }
        let decoder = TraceDecoder::new(layout, &events.plan);
        let feed = Feed {
            traces: programs.take("TRACES")?,
            wakeups: programs.take("TRACE_WAKEUPS")?,
            wanted: programs.take("WANTED")?,
            readings: Box::new(move |trace| decoder.readings(trace)),
        };
        let stacks =
            Stacks::start(feed, std::mem::take(&mut events.watches), events.plan.event.clone())?;
        Ok(Self { events, blocked, lost, stacks })
    }

    /// Marks the start of the run.
    pub fn begin(&self) {
        self.lost.iter().for_each(|word| word.store(0, Ordering::Relaxed));
        self.stacks.begin();
    }

    /// Opens the events on CPUs whose counters have been reopened.
    pub fn reopen(&mut self, cpus: &[u32]) -> Result<()> {
        let opened = self.events.open(cpus);
        if !self.events.watches.is_empty() {
            self.stacks.add(std::mem::take(&mut self.events.watches));
        }
        opened
    }

    /// Closes the events. Waits are still sampled.
    pub fn pause(&mut self) {
        self.events.open.events().clear();
    }

    /// Samples the waits that have not ended.
    pub fn finish(&mut self) -> Result<()> {
        self.pause();
        self.blocked.read_to_end(&mut Vec::new()).map(drop).context("cannot sample blocked threads")
    }

    /// The weight of the samples that the kernel could not send since the last call.
    pub fn take_lost(&self, owner: Owner) -> Option<SampleWeight> {
        let words =
            self.lost.get(owner as usize * WEIGHT_WORDS..)?.first_chunk::<WEIGHT_WORDS>()?;
        let worth = bytemuck::cast(words.each_ref().map(|word| word.swap(0, Ordering::Relaxed)));
        (worth != SampleWeight::default()).then_some(worth)
    }
}

/// Turns the counts that come with a sampled call stack into readings.
struct TraceDecoder {
    /// By row: the groups, and the index of the sampled event among the counts.
    rows: Vec<(Vec<Placed>, Option<usize>)>,
    is_clock: bool,
}

impl TraceDecoder {
    fn new(layout: &Layout, sampling: &Sampling) -> Self {
        let row = |row| {
            let groups = layout.placed(row);
            let sampled = groups.iter().find_map(|(group, places)| {
                let at = group.series.iter().position(|one| one.to_string() == sampling.event)?;
                Some(places.as_ref()?.start + at)
            });
            (groups, sampled)
        };
        let rows = (0..layout.counter_sets.len()).map(row).collect();
        Self { rows, is_clock: sampling.is_clock() }
    }

    fn readings(&self, trace: &Trace) -> Vec<Reading> {
        let row = usize::try_from(trace.row).ok().and_then(|row| self.rows.get(row));
        let Some((groups, sampled)) = row.filter(|_| trace.kind == kind::RUNNING) else {
            return Vec::new();
        };
        let seen_ns = trace.counted_ns;
        let seen_events =
            sampled.map(|at| trace.counts[at]).filter(|count| ![0, UNCOUNTED].contains(count));
        // The CPU time that the sample stands for.
        let span_ns = match seen_events {
            _ if self.is_clock => trace.weight.events,
            Some(seen) => scaled(seen_ns, trace.weight.events as f64 / seen as f64),
            None => seen_ns,
        };
        let reading = |(group, places): &Placed| {
            let counts = places.clone().map(|places| &trace.counts[places]);
            let counts = counts.filter(|counts| seen_ns != 0 && !counts.contains(&UNCOUNTED));
            let counted_ns = counts.map_or(0, |_| seen_ns.min(span_ns));
            let value = |index: usize| {
                counts.map_or(0, |counts| scaled(counts[index], counted_ns as f64 / seen_ns as f64))
            };
            let values = (0..group.series.len()).map(|index| value(index).cast_signed()).collect();
            Reading { group: group.clone(), span_ns, counted_ns, values }
        };
        groups.iter().map(reading).collect()
    }
}
