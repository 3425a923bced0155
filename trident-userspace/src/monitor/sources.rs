//! Starts every source on one plan, and joins their counts into samples.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use jiff::Timestamp;
use nix::unistd::Uid;
use tokio::time::Instant;
use trident_collect::{
    host::{Machine, privileges, stacks},
    jobs::Target,
    plan::{self, Budget},
    sources::{
        cost::Meter,
        energy::Shares,
        inherited::Inherited,
        mpi::{Mpi, Preload},
        node::Node,
        seating::OwnerMap,
        stacks::Stacks,
        tasks::{NeverRuns, Tasks},
        uncore::Uncore,
        usage::{Exits, Usage},
    },
};
use trident_core::{
    catalog::Catalog,
    model::{Header, Host, Note, Record, Sample, constants::FILTERED_EVENTS},
};
use trident_files::caller::Caller;

use super::Options;

/// What counts for the jobs.
enum Counting {
    Kernel(Box<Tasks>),
    /// For a command, without privilege.
    Inherited(Box<Inherited>),
}

impl Counting {
    fn tasks(&mut self) -> Option<&mut Tasks> {
        if let Self::Kernel(tasks) = self { Some(tasks) } else { None }
    }
}

pub struct Sources {
    mpi: Option<Mpi>,
    /// For the command, which is yet to be started.
    pub preload: Option<Preload>,
    counting: Counting,
    node: Node,
    usage: Usage,
    shares: Option<Shares>,
    meter: Meter,
    pub uncore_round_per_interval: bool,
    pub started: Instant,
    last_read: Instant,
    said: BTreeSet<Note>,
}

impl Sources {
    pub fn start(
        target: &Target,
        catalog: &Catalog,
        options: &Options,
        caller: Option<&Caller>,
    ) -> Result<(Self, Header)> {
        if options.request.sampling.is_some() {
            privileges::require_tracing().context("--stacks samples in the kernel")?;
        }
        let is_privileged =
            !matches!(target, Target::Command(_)) || privileges::require_tracing().is_ok();
        let machine = Machine::detect(&options.sysfs)?;
        let mut budget = Budget::measure(&machine, catalog).sparing(options.spare_counters);
        let (mut counting, mut plan) = loop {
            let mut plan = plan::plan(&options.request, &machine, catalog, &budget)?;
            let started = if is_privileged {
                let tasks = Tasks::start(target, &mut plan, &options.sysfs, options.tasks);
                tasks.map(|tasks| Counting::Kernel(tasks.into()))
            } else {
                let (host, chosen) =
                    (machine.describe(catalog), !options.request.events.is_empty());
                let inherited = Inherited::start(&mut plan, catalog, &host, chosen, &options.sysfs);
                inherited.map(|inherited| Counting::Inherited(inherited.into()))
            };
            match started {
                Err(error) if error.is::<NeverRuns>() => {
                    log::info!("planning smaller groups: {error}");
                    budget = budget.smaller().ok_or(error)?;
                }
                started => break (started?, plan),
            }
        };
        let uncore = Uncore::open(&plan.uncore, &mut plan.absent, &mut plan.notes);
        let stacks = stacks::devices(&options.sysfs, &machine);
        let mut host = Host { pcie_stacks: stacks, ..machine.describe(catalog) };
        host.constants.extend(plan.is_filtered.then(|| (FILTERED_EVENTS.to_owned(), 1.0)));
        let mut node = Node::open(&options.sysfs, &machine, uncore);
        let usage = Usage::start(target, &options.sysfs, host.cpus)?;
        let shares = Shares::start(&node.groups());
        let mut job_groups = match &counting {
            Counting::Kernel(tasks) => tasks.groups(),
            Counting::Inherited(inherited) => inherited.groups(),
        };
        job_groups.extend(usage.found.iter().chain(shares.as_ref().map(|s| &s.group)).cloned());
        plan.notes.extend(target.note());
        let kernel = counting.tasks().and_then(|tasks| tasks.mpi.take());
        let (mpi, preload) = match (plan.mpi, target) {
            (Some(own), Target::Command(_)) => {
                let user = caller.map_or(Uid::effective(), |own| own.rights.uid.into());
                let (mpi, preload) = Mpi::of_command(own, kernel, user);
                (Some(mpi), preload)
            }
            (own, _) => (own.zip(kernel).map(|(own, kernel)| Mpi::of_node(own, kernel)), None),
        };
        plan.notes.extend(mpi.as_ref().and_then(Mpi::obstacle));
        // What its threads count while we queue behind them would go into the baselines.
        if !matches!(target, Target::Command(_)) {
            sys::raise_priority();
        }
        let mut tasks = counting.tasks();
        tasks.as_deref_mut().map(Tasks::find_sleepers).transpose()?;
        // The sources started one by one. The run begins here, and they are read as at any other
        // end of an interval.
        let (start, started) = (now(), Instant::now());
        tasks.map(Tasks::begin).transpose()?;
        mpi.iter().for_each(Mpi::begin);
        node.read(options.interval);
        let header = Header {
            host,
            source: Header::OWN_SOURCE.to_owned(),
            start,
            interval: options.interval,
            job_groups,
            node_groups: node.groups(),
            absent: plan.absent,
            notes: plan.notes,
        };
        Ok((
            Self {
                mpi,
                preload,
                counting,
                node,
                usage,
                shares,
                meter: Meter::start()?,
                uncore_round_per_interval: plan.uncore_round_per_interval,
                started,
                last_read: started,
                said: BTreeSet::new(),
            },
            header,
        ))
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

    pub fn uncore(&mut self) -> &mut Uncore {
        &mut self.node.uncore
    }

    fn stacks(&mut self) -> Option<&mut Stacks> {
        self.tasks()?.stacks()
    }

    /// The call paths that have been named since the last sample, and the ends that waited for them.
    pub async fn named(&mut self) -> Vec<Record> {
        let Some(stacks) = self.stacks() else { return std::future::pending().await };
        stacks.answered().await;
        stacks.take(false)
    }

    /// Call once the command has been started.
    pub fn follow(&mut self, command: u32) {
        self.usage.command = Some(command);
        if let Counting::Inherited(inherited) = &mut self.counting {
            inherited.follow(command);
        }
    }

    /// Closes every perf event. Times and waits are still counted.
    pub fn pause(&mut self) -> Result<()> {
        self.node.pause();
        self.mpi.iter().for_each(|mpi| mpi.set_paused(true));
        self.with_tasks(Tasks::pause)
    }

    pub fn resume(&mut self) -> Result<()> {
        self.with_tasks(Tasks::resume)?;
        self.mpi.iter().for_each(|mpi| mpi.set_paused(false));
        self.node.resume()
    }

    /// Ends an interval. Only MPI's calls, call paths and the ends of jobs follow its sample.
    pub fn read(&mut self, last: bool) -> Result<Vec<Record>> {
        let before = std::mem::replace(&mut self.last_read, Instant::now());
        let mut sample =
            Sample { end: now(), length: self.last_read - before, ..Sample::default() };
        let (mut records, mut ends) = match &mut self.counting {
            Counting::Kernel(tasks) => tasks.read(&mut sample, self.mpi.as_mut(), last)?,
            Counting::Inherited(inherited) => {
                let records = inherited.read(&mut sample)?;
                let live = sample.jobs.iter().map(|(job, _)| *job).collect();
                let seating = OwnerMap { live, ..OwnerMap::default() };
                let cut = |mpi: &mut Mpi| mpi.cut(&seating, None, &sample, &[], last);
                (records, self.mpi.as_mut().map(cut).transpose()?.unwrap_or_default())
            }
        };
        records.retain(|record| {
            if let Record::Note(note) = record { self.said.insert(note.clone()) } else { true }
        });
        sample.node = self.node.read(sample.length);
        let exits = match &mut self.counting {
            Counting::Kernel(tasks) => Exits::of_marks(tasks.take_memory_marks()),
            Counting::Inherited(inherited) => std::mem::take(&mut inherited.exits),
        };
        self.usage.add_to(&mut sample, (&records, &ends), exits, last);
        if let Some(shares) = &mut self.shares {
            shares.add_to(&mut sample);
        }
        let mut children = std::time::Duration::ZERO;
        if let Some(stacks) = self.stacks() {
            stacks.hold(&mut ends);
            ends.extend(stacks.take(last));
            children = stacks.child_cpu;
        }
        sample.cost = Some(self.meter.read(children)?);
        records.push(Record::Sample(sample));
        records.extend(ends);
        Ok(records)
    }
}

/// The time of day, to the millisecond: finer would only be noise in outputs.
fn now() -> Timestamp {
    let now = Timestamp::now();
    Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now)
}
