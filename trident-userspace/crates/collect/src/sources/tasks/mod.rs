//! Counts per task, made by the kernel programs of `trident-ebpf`.

mod accounts;
mod blocked;
mod books;
mod calls;
mod counters;
mod counts;
mod hardware;
mod layout;
mod marks;
mod memory;
mod notes;
mod offsets;
mod operands;
mod owners;
mod periods;
mod pool;
mod probing;
mod programs;
mod sampled;
mod sampling;
mod settings;
mod slotless;
mod slots;

use std::{
    fs::File,
    io::{self, Read},
    os::fd::{AsFd, BorrowedFd},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result};
use aya::maps::{MapData, RingBuf};
use aya_log::EbpfLogger;
pub use counters::{NeverRuns, Rotated};
pub use marks::MemoryMark;
pub use slots::OVERFLOW;
use trident_core::model::{Group, Interval};
use trident_ebpf::{Bell, Cpu, OTHER, bell};

use self::{
    books::JobAggregator,
    counters::Counters,
    layout::Layout,
    memory::{Capacity, Memory},
    owners::Owners,
    programs::Programs,
    sampling::{Events, Sampler},
    slotless::Slotless,
    slots::Slots,
};
use crate::{
    host::{privileges, topology},
    jobs::{Rules, Target},
    plan::Plan,
    sources::{
        mpi::{self, Probing, Room},
        owners::OwnerMap,
        stacks::Stacks,
    },
};

/// Past this many bells at once, the ring may have dropped some, and every CPU is flushed.
const MANY_MOVES: usize = 1024;
/// The exited threads that may wait for the end of an interval.
const MAX_WAITING: usize = 1 << 15;

#[derive(Clone, Copy)]
pub struct Options {
    pub exact: bool,
    /// By default it grows with the number of CPUs.
    pub max_tasks: Option<u32>,
    /// Where jobs come and go.
    pub max_cgroups: u16,
}

#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a request of its own")]
pub struct Attended {
    /// A CPU went through a step of hotplug.
    pub hotplug: bool,
    /// A cgroup was made or a process moved, so a job may be about to start.
    pub may_start: bool,
    /// Requests are left, and the kernel wakes only a reader that has caught up.
    pub more: bool,
    /// So many threads or cgroups have gone that the interval should end early.
    pub nearly_full: bool,
}

/// Whether a CPU has gone through a step of hotplug.
#[derive(Default)]
struct Hotplug {
    in_interval: bool,
    /// Its bell was taken by [`Tasks::read`].
    untold: bool,
    /// Until then, no CPU needs looking after.
    ever: bool,
}

pub struct Tasks {
    layout: Layout,
    capacity: Capacity,
    sysfs: PathBuf,
    /// Dropped first, so that the programs are gone before their counters.
    _programs: Programs,
    sampler: Option<Sampler>,
    /// Until `--mpi` takes it.
    pub mpi: Option<mpi::Kernel>,
    counters: Counters,
    books: JobAggregator,
    bells: RingBuf<MapData>,
    logger: EbpfLogger<&'static dyn log::Log>,
    hotplug: Hotplug,
    /// Until the run begins. Reading it gives slots to the threads that are blocked.
    sleepers: Option<File>,
    /// A cgroup found no owner free.
    ran_out: bool,
    revival_failure: Option<String>,
    /// Call paths or MPI calls are counted, and need an [`OwnerMap`].
    maps_owners: bool,
    /// The owners that [`Self::end_interval`] frees.
    closing: Vec<trident_ebpf::Owner>,
}

impl Tasks {
    /// Starts counting, for [`Self::begin`]; no other thread may open a file meanwhile. Fails with [`NeverRuns`] if the plan's groups are too large.
    pub fn start(target: &Target, plan: &mut Plan, sysfs: &Path, options: Options) -> Result<Self> {
        sys::map_large_blocks();
        let kernel = offsets::find(target.hierarchies(), plan.sampling.is_some())?;
        let layout = Layout::new(plan, &kernel.offsets)?;
        // The kernel's own list, whatever machine is rehearsed: it orders the per-CPU maps.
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
        let timed_reads = !plan.cores.is_empty() && programs::reads_are_timed();
        let settings =
            settings::choose(target, &layout, capacity, options.exact, timed_reads, &kernel, plan)?;
        let room = plan.mpi.map_or(Room::NONE, |own| Room::new(online.len(), own.request));
        let mut programs = Programs::create(
            &settings,
            &kernel.offsets,
            capacity,
            possible.last().map_or(0, |last| last + 1),
            room,
        )?;
        // Loading is the peak of the collector's memory.
        sys::trim_heap();
        let flush = programs.load(target, capacity, &kernel.types)?;
        if let Err(error) = programs.attach_releases(kernel.releases) {
            log::info!("no marks of memory at an exit: {error:#}");
        }
        let sleepers = programs.loaded("trident_sleepers")?;
        let sleepers = sleepers.map(|own| sys::visit_tasks(own.as_fd(), 0)).transpose()?;
        let probes = plan.mpi.map(|own| (own, probing::load(&mut programs, &kernel.types)));
        sys::trim_heap();

        let owners = discovers.then(|| Owners::new(&mut programs, target.hierarchies(), owners));
        let watch_cpus = programs.cpu_states(possible.clone())?;
        let mut counters =
            Counters::new(&mut programs, flush, plan.clone(), possible, timed_reads)?;
        if discovers {
            counters.pass_over(OTHER);
        }
        let memory = Memory::new(&mut programs, &layout, capacity)?;
        let slots = Slots::new(memory, Slotless::new(&mut programs, capacity)?, layout.zero());
        let mut books = JobAggregator::new(target, slots, owners.transpose()?);
        programs.attach(target)?;
        if let Some(owners) = &mut books.owners {
            owners.search(&mut books.roster)?;
        }
        let start = |sampling| Events::start(&mut programs, sampling, &online, &mut plan.notes);
        let events = plan.sampling.as_ref().map(start).transpose()?;
        counters.revive(&layout, &online)?;
        let mpi = probes.map(|(own, (census, probes))| {
            let found = census.as_ref().ok().cloned();
            let probing = probes.and_then(|probes| {
                let feed = probing::feed(&mut programs, probes, &layout, room)?;
                Probing::start(feed, census?, own.request, &online)
            });
            mpi::Kernel { census: found, probing }
        });
        let sampler = events.map(|events| {
            Sampler::start(&mut programs, events, &layout, capacity, &kernel.types, watch_cpus)
        });
        Ok(Self {
            sampler: sampler.transpose()?,
            mpi,
            bells: programs.take("BELLS")?,
            logger: EbpfLogger::init(&mut programs.ebpf)?,
            _programs: programs,
            layout,
            capacity,
            sysfs: sysfs.to_owned(),
            counters,
            books,
            hotplug: Hotplug::default(),
            sleepers,
            ran_out: false,
            revival_failure: None,
            maps_owners: plan.sampling.is_some() || plan.mpi.is_some(),
            closing: Vec::new(),
        })
    }

    /// Call just before [`Self::begin`], so that the waits that are going on count from there.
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
        self.books.begin()?;
        self.sampler.iter().for_each(Sampler::begin);
        Ok(())
    }

    /// The address spaces that ended up to the last [`Self::read`], since the last call.
    pub fn take_memory_marks(&mut self) -> Vec<MemoryMark> {
        std::mem::take(&mut self.books.slots.marks)
    }

    pub fn groups(&self) -> Vec<Arc<Group>> {
        self.layout.groups().into_iter().chain(self.books.elapsed.clone()).collect()
    }

    /// For the cgroups that are no job or part yet, and those to come.
    pub fn set_rules(&mut self, rules: Rules) -> Result<()> {
        let JobAggregator { roster, owners: Some(owners), .. } = &mut self.books else {
            return Ok(());
        };
        roster.set_rules(rules);
        owners.search(roster)
    }

    /// Whether every cgroup that was waited for has come and gone.
    pub fn is_over(&self) -> bool {
        self.books.roster.is_over()
    }

    /// A call by which a child makes itself the job.
    pub fn joiner(&self) -> io::Result<impl Fn() -> io::Result<()> + Send + Sync + use<>> {
        self.counters.flush.joiner()
    }

    /// Readable when [`Self::attend`] has work.
    pub fn bell(&self) -> BorrowedFd<'_> {
        self.bells.as_fd()
    }

    /// Does what the kernel programs asked for.
    pub fn attend(&mut self) -> Result<Attended> {
        let (mut moved, mut slots_wanted, mut bells) = (Vec::new(), false, 0);
        let (mut hotplug, mut has_news) = (std::mem::take(&mut self.hotplug.untold), false);
        // Bounded, so that a job that keeps moving tasks cannot keep us here.
        while moved.len() < 8 * MANY_MOVES
            && let Some(item) = self.bells.next()
        {
            bells += 1;
            let rung: Bell = bytemuck::pod_read_unaligned(&item);
            match rung.reason {
                bell::MOVED => moved.push(rung),
                bell::SLOTS => slots_wanted = true,
                bell::HOTPLUG => hotplug = true,
                bell::NO_OWNER => self.ran_out = true,
                _ => has_news = true,
            }
        }
        let flooded = bells > MANY_MOVES;
        if flooded || !moved.is_empty() {
            // Where switches are hidden, a CPU may not know whom it is running.
            let may_run =
                |cpu: &Cpu| cpu.catch_ups > 1 || moved.iter().any(|rung| rung.tgid == cpu.tgid);
            self.counters.cut(|cpu| flooded || may_run(cpu))?;
        }
        self.books.listen()?;
        if self.books.owners.is_some() {
            for rung in &moved {
                if self.books.entered(rung)? {
                    self.counters.renew(rung.owner);
                }
            }
        }
        if slots_wanted || flooded {
            self.books.reap()?;
        }
        self.hotplug.in_interval |= hotplug;
        // A ring that was full may have dropped such a bell.
        self.hotplug.ever |= hotplug || flooded;
        self.logger.flush();
        let nearly_full = self.books.waiting.len() >= MAX_WAITING
            || self.books.owners.as_ref().is_some_and(Owners::is_nearly_full);
        let may_start = has_news || !moved.is_empty();
        Ok(Attended { hotplug, may_start, nearly_full, more: moved.len() == 8 * MANY_MOVES })
    }

    /// Opens the counters of the CPUs that have come online. A failure costs only their coverage,
    /// until the next call.
    pub fn revive(&mut self) -> Result<()> {
        if !self.counters.paused && self.hotplug.ever && self.counters.any_dead()? {
            self.revival_failure = self
                .open_counters()
                .err()
                .map(|error| format!("A CPU that came online is not counted: {error:#}"));
        }
        Ok(())
    }

    fn open_counters(&mut self) -> Result<()> {
        let opened = self.counters.revive(&self.layout, &topology::online_cpus(&self.sysfs)?)?;
        self.sampler.as_mut().map_or(Ok(()), |sampler| sampler.revive(&opened))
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

    /// How many turns an interval should have; fewer than two need no [`Self::rotate`].
    pub fn turns(&self) -> usize {
        self.counters.turns()
    }

    /// Gives the next group its turn where a new job is running, or `for_all` watched tasks.
    pub fn rotate(&mut self, for_all: bool) -> Result<Rotated> {
        self.counters.rotate(&self.layout, for_all)
    }

    /// Whether a thread of process `pid`, or any if `None`, has yet to make its last switch.
    pub fn any_alive(&mut self, pid: Option<u32>) -> Result<bool> {
        let census = self.books.slots.census()?;
        Ok(census
            .live
            .iter()
            .any(|(slot, _)| pid.is_none_or(|pid| self.books.slots.process(*slot).0 == pid)))
    }

    /// Fills in the interval's jobs and tasks. A note comes again in every interval that it applies
    /// to. Call [`Self::end_interval`] once the other sources have used the map.
    pub fn read(&mut self, interval: &mut Interval, last: bool) -> Result<OwnerMap> {
        if self.books.owners.is_some() {
            // After a hold-up, the moves tell whose the threads are that have come and gone.
            self.hotplug.untold = self.attend()?.hotplug;
        }
        if let Some(owners) = &mut self.books.owners {
            owners.ran_out |= self.ran_out;
            owners.prepare()?;
        }
        let flushed = sys::monotonic();
        if last {
            // There is no later chance to find a task whose coming was not seen.
            self.counters.cut(|cpu| cpu.tgid != 0)?;
        }
        let busy = self.counters.flush()?;
        let (changes, closing) = self.books.gather(interval.sample.length, flushed, last)?;
        self.closing = closing;
        self.logger.flush();
        let running = self.counters.running_shares(&self.layout, &busy)?;

        let mut owners = self.maps_owners.then(|| self.books.seating(&changes));
        let of_tasks = self.notes_of_tasks(&changes);
        let all = self.books.enter(changes, (&self.layout, &running), flushed, interval);
        interval.notes.extend(self.notes(&all, &running).into_iter().chain(of_tasks));
        if let Some(map) = &mut owners {
            map.live = self.books.roster.ids().collect();
            map.other = self.books.owners.as_ref().and_then(|_| *map.owners.get(&OTHER)?);
        }
        Ok(owners.unwrap_or_default())
    }

    /// Adds the call paths that have been named, and frees the owners of the jobs that have ended.
    pub fn end_interval(
        &mut self,
        interval: &mut Interval,
        mut owners: OwnerMap,
        last: bool,
    ) -> Result<()> {
        if let Some(sampler) = &mut self.sampler {
            if last {
                sampler.finish()?;
            }
            let unsent = |owner: &u32| Some((*owner, sampler.take_lost(*owner)?));
            owners.lost = owners.owners.keys().filter_map(unsent).collect();
            sampler.stacks.cut(owners, interval, last);
        }
        self.books.recycle(&self.closing)?;
        for owner in self.closing.drain(..) {
            self.counters.renew(owner);
        }
        Ok(())
    }
}
