//! Counts per task, made by the kernel programs of `trident-ebpf`.
//!
//! The programs charge each thread to an *owner*, a small number that stands for a job or a part,
//! and add its counts to a *slot* in memory that is mapped here. Each owner also has two *buckets*:
//! its *pool*, for the counts of slices that were not read separately, and its overflow slot, for
//! threads that found no slot.

mod accounts;
mod aggregator;
mod blocked;
mod calls;
mod counters;
mod counts;
mod cpu_counters;
mod layout;
mod memory;
mod notes;
mod offsets;
mod operands;
mod owners;
mod periods;
mod pool;
mod probing;
mod programs;
mod sampling;
mod settings;
mod slotless;
mod slots;
mod wakeups;

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use aya::maps::{MapData, RingBuf};
use aya_log::EbpfLogger;
pub use counters::Rotated;
pub use cpu_counters::NeverRuns;
use trident_core::model::{Group, Interval};
use trident_ebpf::OTHER;
pub use wakeups::Wakeups;

use self::aggregator::JobAggregator;
use self::counters::Counters;
use self::layout::{Capacity, Layout};
use self::memory::Memory;
use self::owners::Owners;
use self::programs::{CpuStates, Programs};
use self::sampling::{Events, Sampler};
use self::slotless::Slotless;
use self::slots::Slots;
use crate::host::{privileges, topology};
use crate::jobs::{Rules, Target};
use crate::plan::Plan;
use crate::sources::mpi::{self, MapSizes, Probing};
use crate::sources::owners::OwnerMap;
use crate::sources::stacks::Stacks;
use crate::sources::usage::Exits;

#[derive(Clone, Copy)]
pub struct Options {
    pub exact: bool,
    /// The default grows with the number of CPUs.
    pub max_tasks: Option<u32>,
    /// The number of owners, if jobs are discovered during the run.
    pub max_cgroups: u16,
}

/// Whether a CPU has gone through a step of hotplug.
#[derive(Default)]
struct Hotplug {
    in_interval: bool,
    /// [`Tasks::read`] took the wake-up, so the caller has yet to be told.
    is_pending: bool,
    /// Until the first hotplug, no CPU's counters need checking.
    ever: bool,
}

pub struct Tasks {
    layout: Layout,
    capacity: Capacity,
    sysfs: PathBuf,
    /// Dropped first, so that the programs are gone before their counters.
    _programs: Programs,
    sampler: Option<Sampler>,
    /// The kernel's side of `--mpi`, until that source takes it.
    pub mpi: Option<mpi::Kernel>,
    counters: Counters,
    aggregator: JobAggregator,
    wakeups: RingBuf<MapData>,
    logger: EbpfLogger<&'static dyn log::Log>,
    hotplug: Hotplug,
    /// A task iterator that gives slots to the threads that are blocked. It is read once.
    sleepers: Option<File>,
    /// A new cgroup found no free owner.
    ran_out: bool,
    reopen_failure: Option<String>,
    /// Call paths or MPI calls are counted, and need an [`OwnerMap`].
    maps_owners: bool,
    /// The owners that [`Self::end_interval`] frees.
    closing: Vec<trident_ebpf::Owner>,
}

impl Tasks {
    /// Starts counting; the run itself starts at [`Self::begin`]. No other thread may open a file
    /// meanwhile. Fails with [`NeverRuns`] if the plan's groups are too large.
    pub fn start(target: &Target, plan: &mut Plan, sysfs: &Path, options: Options) -> Result<Self> {
        sys::map_large_blocks();
        let kernel = offsets::find(target.hierarchies(), plan.sampling.is_some())?;
        let layout = Layout::new(plan, &kernel.offsets)?;
        // Per-CPU maps follow the real kernel's list, even if another machine is rehearsed.
        let possible = topology::possible_cpus(Path::new("/sys"))?;
        let online = topology::online_cpus(sysfs)?;
        let uncore: usize = plan.uncore.iter().map(|uncore| uncore.encodings.len()).sum();
        let each = layout.counters_per_cpu as usize + 2 * plan.sampling.iter().count();
        privileges::require_descriptors(online.len() * each + uncore)?;

        let threads = options.max_tasks.unwrap_or(u32::try_from(online.len() * 128)?.max(1 << 14));
        let discovers = matches!(target, Target::Jobs(_));
        let owners =
            if discovers { options.max_cgroups.into() } else { target.jobs().len().try_into()? };
        let capacity = Capacity { owners, threads };
        let timed_reads = !plan.cores.is_empty() && offsets::reads_are_timed();
        let settings =
            settings::choose(target, &layout, capacity, options.exact, timed_reads, &kernel, plan)?;
        let room = plan.mpi.map_or(MapSizes::NONE, |mpi| MapSizes::new(online.len(), mpi.request));
        let cpus = possible.last().map_or(0, |last| last + 1);
        let mut programs = Programs::create(&settings, &kernel.offsets, capacity, cpus, room)?;
        // Loading is the peak of the collector's memory.
        sys::trim_heap();
        let flush = programs.load(target, capacity, &kernel.types)?;
        if let Err(error) = programs.attach_releases(kernel.releases) {
            log::info!("no marks of memory at an exit: {error:#}");
        }
        let sleepers = programs.loaded("trident_sleepers")?;
        let sleepers = sleepers.map(|program| sys::visit_tasks(program.as_fd(), 0)).transpose()?;
        let probes = plan.mpi.map(|mpi| (mpi, probing::load(&mut programs, &kernel.types)));
        sys::trim_heap();

        let owners = discovers.then(|| Owners::new(&mut programs, target.hierarchies(), owners));
        let states = Arc::new(CpuStates::new(&mut programs, possible)?);
        let mut counters =
            Counters::new(&mut programs, flush, plan.clone(), states.clone(), timed_reads)?;
        if discovers {
            counters.skip_short_turns(OTHER);
        }
        let memory = Memory::new(&mut programs, &layout, capacity)?;
        let slots = Slots::new(memory, Slotless::new(&mut programs, capacity)?, layout.zero());
        let mut aggregator = JobAggregator::new(target, slots, owners.transpose()?);
        programs.attach(target)?;
        if let Some(owners) = &mut aggregator.owners {
            owners.search(&mut aggregator.registry)?;
        }
        let start = |sampling| Events::start(&mut programs, sampling, &online, &mut plan.notes);
        let events = plan.sampling.as_ref().map(start).transpose()?;
        counters.open_missing(&layout, &online)?;
        let mpi = probes.map(|(mpi_plan, (census, probes))| {
            let found = census.as_ref().ok().cloned();
            let probing = probes.and_then(|probes| {
                let feed = probing::feed(&mut programs, probes, &layout, room)?;
                Probing::start(feed, census?, mpi_plan.request, &online)
            });
            mpi::Kernel { processes: found, probing }
        });
        let sampler = events.map(|events| {
            Sampler::start(&mut programs, events, &layout, capacity, &kernel.types, states)
        });
        Ok(Self {
            sampler: sampler.transpose()?,
            mpi,
            wakeups: programs.take("WAKEUPS")?,
            logger: EbpfLogger::init(&mut programs.ebpf)?,
            _programs: programs,
            layout,
            capacity,
            sysfs: sysfs.to_owned(),
            counters,
            aggregator,
            hotplug: Hotplug::default(),
            sleepers,
            ran_out: false,
            reopen_failure: None,
            maps_owners: plan.sampling.is_some() || plan.mpi.is_some(),
            closing: Vec::new(),
        })
    }

    /// Call this just before [`Self::begin`], so that waits in progress count from there.
    pub fn find_sleepers(&mut self) -> Result<()> {
        if let Some(mut sleepers) = self.sleepers.take() {
            self.counters.flush.set_clock()?;
            sleepers.read_to_end(&mut Vec::new()).context("cannot look at blocked threads")?;
        }
        Ok(())
    }

    /// The run begins: whatever was counted until now is dropped.
    pub fn begin(&mut self) -> Result<()> {
        let busy = self.counters.flush()?;
        self.counters.running_shares(&self.layout, &busy)?;
        self.aggregator.begin()?;
        self.sampler.iter().for_each(Sampler::begin);
        Ok(())
    }

    /// The address spaces that ended between the last call and the last [`Self::read`].
    pub fn take_exits(&mut self) -> Exits {
        Exits { spaces: std::mem::take(&mut self.aggregator.slots.marks), ..Exits::default() }
    }

    pub fn groups(&self) -> Vec<Arc<Group>> {
        self.layout.groups().into_iter().chain(self.aggregator.elapsed.clone()).collect()
    }

    /// The new rules apply to future cgroups, and to existing ones that are not yet a job or part.
    pub fn set_rules(&mut self, rules: Rules) -> Result<()> {
        let JobAggregator { registry, owners: Some(owners), .. } = &mut self.aggregator else {
            return Ok(());
        };
        registry.set_rules(rules);
        owners.search(registry)
    }

    /// Whether every cgroup of `--wait` has appeared and been removed.
    pub fn is_over(&self) -> bool {
        self.aggregator.registry.is_over()
    }

    /// A function that a child calls to make itself the job.
    pub fn join_hook(&self) -> io::Result<impl Fn() -> io::Result<()> + Send + Sync + use<>> {
        self.counters.flush.join_hook()
    }

    /// Opens the counters of the CPUs that have come online. After a failure those CPUs are not
    /// counted until the next call.
    pub fn reopen_cpus(&mut self) -> Result<()> {
        if !self.counters.paused && self.hotplug.ever && self.counters.any_dead()? {
            let failure = self.open_counters().err();
            self.reopen_failure =
                failure.map(|error| format!("A CPU that came online is not counted: {error:#}"));
        }
        Ok(())
    }

    fn open_counters(&mut self) -> Result<()> {
        let opened =
            self.counters.open_missing(&self.layout, &topology::online_cpus(&self.sysfs)?)?;
        self.sampler.as_mut().map_or(Ok(()), |sampler| sampler.reopen(&opened))
    }

    pub fn stacks(&mut self) -> Option<&mut Stacks> {
        self.sampler.as_mut().map(|sampler| &mut sampler.stacks)
    }

    pub fn pause(&mut self) -> Result<()> {
        self.sampler.iter_mut().for_each(Sampler::pause);
        self.counters.pause(&self.layout)
    }

    pub fn resume(&mut self) -> Result<()> {
        self.counters.paused = false;
        self.open_counters()
    }

    /// How many turns an interval should have. With fewer than two, [`Self::rotate`] is not needed.
    pub fn turns(&self) -> usize {
        self.counters.turns()
    }

    /// Gives the next group its turn where a new job is running, or `for_all` watched tasks.
    pub fn rotate(&mut self, for_all: bool) -> Result<Rotated> {
        self.counters.rotate(&self.layout, for_all)
    }

    /// Whether a thread of process `pid`, or any if `None`, has yet to make its last switch.
    pub fn any_alive(&mut self, pid: Option<u32>) -> Result<bool> {
        let slots = &mut self.aggregator.slots;
        let live = slots.scan()?.live;
        Ok(live.iter().any(|(slot, _)| pid.is_none_or(|pid| slots.process(*slot).0 == pid)))
    }

    /// Fills in the interval's jobs and tasks. A note comes again in every interval that it applies
    /// to. Call [`Self::end_interval`] once the other sources have used the map.
    pub fn read(&mut self, interval: &mut Interval, last: bool) -> Result<OwnerMap> {
        if self.aggregator.owners.is_some() {
            // After a delay, the pending moves tell which job the exited threads were in.
            self.hotplug.is_pending = self.handle_wakeups()?.hotplug;
        }
        if let Some(owners) = &mut self.aggregator.owners {
            owners.ran_out |= self.ran_out;
            owners.prepare()?;
        }
        let flushed = sys::monotonic();
        if last {
            // This is the last chance to find a running task whose switch-in was not seen.
            self.counters.cut(|cpu| cpu.tgid != 0)?;
        }
        let busy = self.counters.flush()?;
        let (changes, closing) =
            self.aggregator.read_due_jobs(interval.sample.length, flushed, last)?;
        self.closing = closing;
        self.logger.flush();
        let running = self.counters.running_shares(&self.layout, &busy)?;

        let mut owners = self.maps_owners.then(|| self.aggregator.owner_map(&changes));
        let of_tasks = self.notes_of_tasks(&changes);
        let all = self.aggregator.fill_sample(changes, (&self.layout, &running), flushed, interval);
        interval.notes.extend(self.notes(&all, &running).into_iter().chain(of_tasks));
        if let Some(map) = &mut owners {
            map.live = self.aggregator.registry.ids().collect();
            map.other = self.aggregator.owners.as_ref().and_then(|_| *map.owners.get(&OTHER)?);
        }
        let mut owners = owners.unwrap_or_default();
        if let Some(sampler) = &mut self.sampler {
            if last {
                sampler.finish()?;
            }
            let unsent = |owner: &u32| Some((*owner, sampler.take_lost(*owner)?));
            owners.lost = owners.owners.keys().filter_map(unsent).collect();
            owners.time = sys::monotonic();
        }
        Ok(owners)
    }

    /// Adds the call paths that have been named, and frees the owners of the jobs that have ended.
    pub fn end_interval(
        &mut self,
        interval: &mut Interval,
        owners: OwnerMap,
        last: bool,
    ) -> Result<()> {
        if let Some(sampler) = &mut self.sampler {
            sampler.stacks.cut(owners, interval, last);
        }
        self.aggregator.recycle(&self.closing)?;
        for owner in self.closing.drain(..) {
            self.counters.restart_short_turns(owner);
        }
        Ok(())
    }
}
