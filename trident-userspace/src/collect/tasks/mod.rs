//! Counts per task, made by the kernel programs of `trident-ebpf`.

mod accounts;
mod blocked;
mod calls;
mod counters;
mod counts;
mod layout;
mod offsets;
mod pool;
mod programs;
mod slots;

use std::{
    io,
    os::fd::{AsFd, BorrowedFd},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Result;
use aya::maps::{MapData, RingBuf};
use aya_log::EbpfLogger;
pub use counters::NeverRuns;
use trident_ebpf::{Bell, ROTATING, STEADY, bell};

use self::{
    counters::Counters,
    layout::Layout,
    programs::Programs,
    slots::{Capacity, Change, Role, Slots},
};
use crate::{
    host::{privileges, topology},
    jobs::Target,
    model::{Group, JobId, Note, Record, Sample, TaskSample},
    plan::Plan,
    sys,
};

/// Past this many moves at once, the ring may have dropped some, and every CPU is flushed.
const MANY_MOVES: usize = 1024;
/// The exited threads that may wait for the end of an interval.
const MOST_WAITING: usize = 1 << 15;
/// Counters that were off the PMU for more than this share of their time are being shared.
const SHARED_ABOVE: f64 = 0.02;

#[derive(Clone, Copy)]
pub struct Options {
    pub exact: bool,
    /// By default it grows with the number of CPUs.
    pub max_tasks: Option<u32>,
}

pub struct Attended {
    /// A CPU went through a step of hotplug.
    pub hotplug: bool,
    /// Requests are left, and the kernel wakes only a reader that has caught up.
    pub more: bool,
}

pub struct Tasks {
    layout: Layout,
    capacity: Capacity,
    timed_reads: bool,
    sysfs: PathBuf,
    /// Dropped first, so that the programs are gone before their counters.
    _programs: Programs,
    counters: Counters,
    slots: Slots,
    bells: RingBuf<MapData>,
    logger: EbpfLogger<&'static dyn log::Log>,
    /// The threads that exited in this interval, read early to free their slots.
    waiting: Vec<Change>,
    saw_hotplug: bool,
    revival_failure: Option<String>,
}

impl Tasks {
    /// Starts counting; no other thread may open a file meanwhile. Fails with [`NeverRuns`] if the plan's groups are too large.
    pub fn start(target: &Target, plan: &Plan, sysfs: &Path, options: Options) -> Result<Self> {
        let kernel = offsets::find(if let Target::Cgroups(cgroups) = target {
            Some(cgroups.version)
        } else {
            None
        })?;
        sys::trim_heap();
        let layout = Layout::new(plan, &kernel.offsets)?;
        // The kernel's own list, whatever machine is rehearsed: it orders the per-CPU maps.
        let possible = topology::possible_cpus(Path::new("/sys"))?;
        let online = topology::online_cpus(sysfs)?;
        let uncore: usize = plan.uncore.iter().map(|uncore| uncore.encodings.len()).sum();
        privileges::require_descriptors(online.len() * layout.counters_per_cpu as usize + uncore)?;

        let threads = options.max_tasks.unwrap_or(u32::try_from(online.len() * 128)?.max(1 << 14));
        let capacity = Capacity { jobs: target.jobs().len().try_into()?, threads };
        let timed_reads = !plan.cores.is_empty() && programs::reads_are_timed();
        let settings =
            programs::settings(target, &layout, capacity, options.exact, timed_reads, &kernel)?;
        let mut programs = Programs::create(
            &settings,
            &kernel.offsets,
            capacity,
            possible.last().map_or(0, |last| last + 1),
        )?;
        let flush = programs.load(target, capacity, &kernel.types)?;
        sys::trim_heap();

        let mut counters = Counters::new(&mut programs, flush, plan.clone(), possible)?;
        let mut slots = Slots::new(&mut programs, &layout, capacity)?;
        programs.attach(target)?;
        counters.revive(&layout, &online)?;
        // The CPUs started one by one; the run starts here.
        counters.flush()?;
        slots.discard()?;
        Ok(Self {
            bells: programs.take("BELLS")?,
            logger: EbpfLogger::init(&mut programs.ebpf)?,
            _programs: programs,
            layout,
            capacity,
            timed_reads,
            sysfs: sysfs.to_owned(),
            counters,
            slots,
            waiting: Vec::new(),
            saw_hotplug: false,
            revival_failure: None,
        })
    }

    pub fn groups(&self) -> Vec<Arc<Group>> {
        self.layout.groups()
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
        let (mut moved, mut slots_wanted, mut hotplug) = (Vec::new(), false, false);
        // Bounded, so that a job that keeps moving tasks cannot keep us here.
        while moved.len() < 8 * MANY_MOVES
            && let Some(item) = self.bells.next()
        {
            let Bell { reason, tgid } = bytemuck::pod_read_unaligned(&item);
            match reason {
                bell::MOVED => moved.push(tgid),
                bell::SLOTS => slots_wanted = true,
                _ => hotplug = true,
            }
        }
        let flooded = moved.len() > MANY_MOVES;
        if !moved.is_empty() {
            self.counters.cut(|cpu| flooded || moved.contains(&cpu.tgid))?;
        }
        if slots_wanted || flooded {
            self.slots.reap(&mut self.waiting)?;
        }
        self.saw_hotplug |= hotplug;
        self.logger.flush();
        Ok(Attended { hotplug, more: moved.len() == 8 * MANY_MOVES })
    }

    /// Opens the counters of the CPUs that have come online. A failure costs only their coverage,
    /// until the next call.
    pub fn revive(&mut self) -> Result<()> {
        if self.counters.any_dead()? {
            let revived = topology::online_cpus(&self.sysfs)
                .and_then(|online| self.counters.revive(&self.layout, &online));
            self.revival_failure = revived
                .err()
                .map(|error| format!("A CPU that came online is not counted: {error:#}"));
        }
        Ok(())
    }

    /// Whether so many threads have exited that the interval should end early.
    pub fn is_brimming(&self) -> bool {
        self.waiting.len() >= MOST_WAITING
    }

    /// How many groups take turns; fewer than two need no [`Self::rotate`].
    pub fn turns(&self) -> usize {
        self.counters.turns()
    }

    /// Gives the next group its turn, and returns on how many CPUs.
    pub fn rotate(&mut self) -> Result<usize> {
        self.counters.rotate(&self.layout)
    }

    /// Whether a thread of process `pid`, or any if `None`, has yet to make its last switch.
    pub fn any_alive(&mut self, pid: Option<u32>) -> Result<bool> {
        self.slots.any_alive(pid)
    }

    /// Ends an interval: fills in the sample's jobs and tasks, and returns the records that must
    /// precede it. A note comes again in every interval that it applies to.
    pub fn read(&mut self, sample: &mut Sample, last: bool) -> Result<Vec<Record>> {
        if last {
            // There is no later chance to find a task whose coming was not seen.
            self.counters.cut(|cpu| cpu.tgid != 0)?;
        }
        let busy = self.counters.flush()?;
        let mut changes = std::mem::take(&mut self.waiting);
        self.slots.read(sample.length, last, &mut changes)?;
        self.logger.flush();
        let running = if self.timed_reads || self.layout.core_rows.is_empty() {
            vec![1.0; self.layout.phases.len()]
        } else {
            self.counters.running_shares(&self.layout, &busy)?
        };

        changes.sort_by_key(|change| (change.job, change.role != Role::Pool));
        let mut jobs = vec![self.layout.zero(); self.capacity.jobs as usize];
        for of_job in changes.chunk_by_mut(|a, b| a.job == b.job) {
            if let [pool @ Change { role: Role::Pool, .. }, threads @ ..] = of_job {
                let mut threads: Vec<_> =
                    threads.iter_mut().map(|change| &mut change.counts).collect();
                pool::share_out(&self.layout, &mut pool.counts, &mut threads);
            }
            blocked::excuse_helpers(of_job, self.slots.busiest(of_job[0].job));
            let total = &mut jobs[usize::try_from(of_job[0].job.0)? - 1];
            for change in of_job {
                total.add(&change.counts);
            }
        }
        changes.retain(|change| change.role != Role::Pool || !change.counts.is_zero());

        let mut records: Vec<Record> =
            self.notes(&changes, &jobs, &running).into_iter().map(Record::Note).collect();
        sample.jobs = (1..)
            .zip(&jobs)
            .map(|(id, counts)| (JobId(id), self.layout.readings(counts, &running)))
            .collect();
        for Change { id, role, task, counts, .. } in changes {
            records.extend(task.map(Record::Task));
            sample.tasks.push(TaskSample {
                task: id,
                readings: self.layout.readings(&counts, &running),
                estimated: counts.is_estimated() && self.layout.tallies_per_slot != 0,
                exited: matches!(role, Role::Exited | Role::Moved),
            });
        }
        Ok(records)
    }

    fn notes(&mut self, changes: &[Change], jobs: &[counts::Counts], running: &[f64]) -> Vec<Note> {
        let mut notes = Vec::from_iter(
            self.revival_failure.take().map(|text| Note::new("cpu_uncounted", text)),
        );
        if changes.iter().any(|change| change.role == Role::Overflow) {
            let limit = self.capacity.threads;
            let text = format!(
                "More than {limit} threads at once: the rest count as [overflow], and their I/O, blocked time and migrations are missing. Raise --max-tasks."
            );
            notes.push(Note::new("overflow", text));
        }
        let rows = || jobs.iter().flat_map(counts::Counts::rows);
        let missed: u64 =
            rows().map(|row| row.missed_ns[STEADY].max(row.missed_ns[ROTATING])).sum();
        let time: u64 = rows().map(|row| row.read_ns + row.unread_ns).sum();
        if std::mem::take(&mut self.saw_hotplug) {
            notes.push(Note::new(
                "cpu_hotplug",
                "A CPU went offline or came online; counts missed meanwhile are estimated.",
            ));
        } else if missed as f64 > SHARED_ABOVE * time as f64
            || running.iter().any(|share| *share < 1.0 - SHARED_ABOVE)
        {
            let text = "The counters are shared with another profiler or collector, so counts are estimated.";
            notes.push(Note::new("shared_counters", text));
        }
        notes
    }
}
