//! Starts every source on one plan, and joins their counts into intervals.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use nix::unistd::Uid;
use tokio::time::Instant;
use trident_core::catalog::Catalog;
use trident_core::model::constants::FILTERED_EVENTS;
use trident_core::model::{AfterSample, Header, Host, Interval, LiveJobs, Note};
use trident_files::caller::Caller;

use super::cost::Meter;
use super::inherited::Inherited;
use super::mpi::Preload;
use super::tasks::{self, NeverRuns, Tasks};
use super::{JobIndex, SOURCES, Setup, Source};
use crate::host::{Machine, pcie, privileges};
use crate::jobs::Target;
use crate::plan::{self, Budget, Plan, Request};

pub struct Options {
    pub request: Request,
    pub spare_counters: u32,
    pub tasks: tasks::Options,
    pub sysfs: PathBuf,
}

/// What finds the jobs and counts their tasks.
enum Counting {
    Kernel(Box<Tasks>),
    /// For a command, without privilege.
    Inherited(Box<Inherited>),
}

impl Counting {
    /// Plans smaller groups of counters until the PMU runs them.
    fn start(
        target: &Target,
        machine: &Machine,
        catalog: &Catalog,
        options: &Options,
    ) -> Result<(Self, Plan)> {
        let is_privileged =
            !matches!(target, Target::Command(_)) || privileges::require_tracing().is_ok();
        let mut budget = Budget::measure(machine, catalog).sparing(options.spare_counters);
        loop {
            let mut plan = plan::plan(&options.request, machine, catalog, &budget)?;
            let started = if is_privileged {
                let tasks = Tasks::start(target, &mut plan, &options.sysfs, options.tasks);
                tasks.map(|tasks| Self::Kernel(tasks.into()))
            } else {
                let (host, chosen) =
                    (machine.describe(catalog), !options.request.events.is_empty());
                let inherited = Inherited::start(&mut plan, catalog, &host, chosen, &options.sysfs);
                inherited.map(|inherited| Self::Inherited(inherited.into()))
            };
            match started {
                Err(error) if error.is::<NeverRuns>() => {
                    log::info!("planning smaller groups: {error}");
                    budget = budget.smaller().ok_or(error)?;
                }
                started => return Ok((started?, plan)),
            }
        }
    }

    fn tasks(&mut self) -> Option<&mut Tasks> {
        if let Self::Kernel(tasks) = self { Some(tasks) } else { None }
    }
}

pub struct Sources {
    /// They are dropped before the kernel programs, which some of them use.
    others: Vec<Box<dyn Source>>,
    counting: Counting,
    pub jobs: JobIndex,
    /// The MPI wrapper for the command, which is yet to be started.
    pub preload: Option<Preload>,
    meter: Meter,
    pub started: Instant,
    last_read: Instant,
    /// A source repeats a note for as long as it applies, but it is passed on only once.
    noted: BTreeSet<Note>,
}

impl Sources {
    pub fn start(
        target: &Target,
        catalog: &Catalog,
        options: &Options,
        interval: Duration,
        caller: Option<&Caller>,
    ) -> Result<Self> {
        if options.request.sampling.is_some() {
            privileges::require_tracing().context("--stacks samples in the kernel")?;
        }
        let (sysfs, machine) = (&options.sysfs, &Machine::detect(&options.sysfs)?);
        let (mut counting, mut plan) = Counting::start(target, machine, catalog, options)?;
        let mut host =
            Host { pcie_stacks: pcie::devices(sysfs, machine), ..machine.describe(catalog) };
        host.constants.extend(plan.is_filtered.then(|| (FILTERED_EVENTS.to_owned(), 1.0)));
        plan.notes.extend(target.note());
        let mut job_groups = match &counting {
            Counting::Kernel(tasks) => tasks.groups(),
            Counting::Inherited(inherited) => inherited.groups(),
        };
        let mut setup = Setup {
            target,
            sysfs,
            machine,
            plan: &mut plan,
            user: caller.map_or(Uid::effective(), |caller| caller.rights.uid.into()),
            cpus: host.cpus,
            node_groups: Vec::new(),
            mpi_kernel: counting.tasks().and_then(|tasks| tasks.mpi.take()),
            preload: None,
        };
        let mut others = Vec::new();
        for kind in SOURCES {
            let Some(source) = (kind.open)(&mut setup)? else { continue };
            job_groups.extend(source.job_groups());
            setup.node_groups.extend(source.node_groups());
            others.push(source);
        }
        let Setup { node_groups, preload, .. } = setup;
        // If we queued behind the job's threads now, what they count would go into the baselines.
        if !matches!(target, Target::Command(_)) {
            sys::raise_priority();
        }
        let mut tasks = counting.tasks();
        tasks.as_deref_mut().map(Tasks::find_sleepers).transpose()?;
        // The sources started one by one, but the run begins here for all of them.
        let (start, started) = (now(), Instant::now());
        tasks.map(Tasks::begin).transpose()?;
        for source in &mut others {
            source.begin();
        }
        let (source, absent, notes) = (Header::OWN_SOURCE.to_owned(), plan.absent, plan.notes);
        let header =
            Header { host, source, start, interval, job_groups, node_groups, absent, notes };
        let (live, (owners, exits)) = (LiveJobs::new(header, target.jobs()), Default::default());
        Ok(Self {
            others,
            counting,
            jobs: JobIndex { live, owners, exits, command: None, is_last: false },
            preload,
            meter: Meter::start()?,
            started,
            last_read: started,
            noted: BTreeSet::new(),
        })
    }

    /// The kernel programs, unless we count without them.
    pub fn tasks(&mut self) -> Option<&mut Tasks> {
        self.counting.tasks()
    }

    /// Does `work` with the kernel programs, if there are any.
    pub fn with_tasks<T: Default>(
        &mut self,
        work: impl FnOnce(&mut Tasks) -> Result<T>,
    ) -> Result<T> {
        self.tasks().map_or_else(|| Ok(T::default()), work)
    }

    /// Waits for call paths to be named. Returns them, and the ends of jobs that waited for them.
    pub async fn named_paths(&mut self) -> AfterSample {
        let Some(stacks) = self.tasks().and_then(Tasks::stacks) else {
            return std::future::pending().await;
        };
        stacks.answered().await;
        let mut named = AfterSample::default();
        stacks.take(&mut named, false);
        named
    }

    /// Call once the command has been started.
    pub fn follow(&mut self, command: u32) {
        self.jobs.command = Some(command);
        if let Counting::Inherited(inherited) = &mut self.counting {
            inherited.follow(command);
        }
    }

    /// Closes every perf event. Times and waits are still counted.
    pub fn pause(&mut self) -> Result<()> {
        self.others.iter_mut().for_each(|source| source.pause());
        self.with_tasks(Tasks::pause)
    }

    pub fn resume(&mut self) -> Result<()> {
        self.with_tasks(Tasks::resume)?;
        self.others.iter_mut().try_for_each(|source| source.resume())
    }

    pub fn set_interval(&mut self, start: Instant, length: Duration) {
        self.others.iter_mut().for_each(|source| source.set_interval(start, length));
    }

    /// When [`Self::tick`] has work.
    pub fn due(&self) -> Option<Instant> {
        self.others.iter().filter_map(|source| source.due()).min()
    }

    pub fn tick(&mut self) {
        let now = Instant::now();
        let all = self.others.iter_mut();
        all.filter(|source| source.due().is_some_and(|due| due <= now)).for_each(|it| it.tick());
    }

    /// Ends an interval.
    pub fn read(&mut self, is_last: bool) -> Result<Interval> {
        let before = std::mem::replace(&mut self.last_read, Instant::now());
        let mut interval = Interval::default();
        (interval.sample.end, interval.sample.length) = (now(), self.last_read - before);
        let jobs = &mut self.jobs;
        jobs.is_last = is_last;
        match &mut self.counting {
            Counting::Kernel(tasks) => {
                jobs.owners = tasks.read(&mut interval, is_last)?;
                jobs.exits = tasks.take_exits();
            }
            Counting::Inherited(inherited) => {
                interval.tasks = inherited.read(&mut interval.sample)?;
                jobs.owners.live = interval.sample.jobs.iter().map(|(job, _)| *job).collect();
                jobs.exits = std::mem::take(&mut inherited.exits);
            }
        }
        jobs.live.announce(&interval);
        self.others.iter_mut().try_for_each(|source| source.read(&mut interval, jobs))?;
        interval.notes.retain(|note| self.noted.insert(note.clone()));
        let mut children_cpu = Duration::ZERO;
        if let Some(tasks) = self.counting.tasks() {
            tasks.end_interval(&mut interval, std::mem::take(&mut jobs.owners), is_last)?;
            children_cpu = tasks.stacks().map_or(children_cpu, |stacks| stacks.child_cpu);
        }
        interval.sample.cost = Some(self.meter.read(children_cpu)?);
        Ok(interval)
    }
}

/// The time of day, to the millisecond: anything finer would only be noise in the outputs.
fn now() -> Timestamp {
    let now = Timestamp::now();
    Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now)
}
