//! Each job's use against its request, as further readings of the job.

mod cpu;
mod folders;
mod memory;
mod processes;
mod stalls;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::Arc,
    time::Duration,
};

use anyhow::Result;

use self::{
    cpu::Cpu,
    folders::Folders,
    memory::Memory,
    processes::Processes,
    stalls::{Pressure, Requests},
};
use super::{
    node::disks,
    readings::{group, reading},
    scaled,
};
use crate::{
    host::cgroup::Hierarchy,
    jobs::Target,
    model::{
        Group, JobId, Reading, Record, Sample,
        SeriesKind::{self, Counter, Gauge, Peak},
        usage,
    },
};

/// What a job may have or lack as a whole, by name and unit: the allowed CPUs, and then in the
/// order of [`JobUsage::read`].
const GROUPS: [(SeriesKind, &[(&str, &str)]); 8] = [
    (Gauge, &[(usage::ALLOWED_CPUS, "CPUs"), (usage::CPUS_REQUESTED, "")]),
    (
        Counter,
        &[("quota-periods", ""), ("throttled-periods", ""), ("throttled-time", "nanoseconds")],
    ),
    (Peak, &[("memory-held", "bytes")]),
    (Peak, &[("memory-limit", "bytes")]),
    (Counter, &[("oom-kills", "")]),
    (Peak, &[("process-memory", "bytes")]),
    (
        Counter,
        &[
            ("cpu-stall-time", "nanoseconds"),
            ("memory-stall-time", "nanoseconds"),
            ("io-stall-time", "nanoseconds"),
        ],
    ),
    (Counter, &[("cgroup-disk-reads", ""), ("cgroup-disk-writes", "")]),
];

/// Where jobs come and go, an interval reads the files of so many, or of one for every two CPUs:
/// a job's take a tenth of a millisecond.
const JOBS_AT_ONCE: usize = 16;

/// On cgroup v1 a batch system makes a job's cgroups one hierarchy after another, within this.
const SETTING_UP: Duration = Duration::from_secs(5);

pub struct Usage {
    jobs: BTreeMap<JobId, Watched>,
    groups: Vec<Arc<Group>>,
    /// Those that some job had at the start, or may have later.
    pub found: Vec<Arc<Group>>,
    node_cpus: u64,
    disks: Vec<String>,
    /// Set where jobs come and go.
    mounted: Option<Vec<Hierarchy>>,
    /// The length of the run so far.
    clock: Duration,
}

#[derive(Default)]
struct Watched {
    /// `None` until its first turn.
    usage: Option<Box<JobUsage>>,
    cgroup: Option<String>,
    /// In thousandths of a CPU.
    requested: Option<u64>,
    /// When it was last read, by the run's clock.
    read: Duration,
    /// When to look for its files once more.
    settles: Option<Duration>,
    parts: Vec<JobId>,
}

struct JobUsage {
    cpu: Cpu,
    memory: Option<Memory>,
    pressure: Option<Pressure>,
    requests: Option<Requests>,
    processes: Option<Processes>,
}

impl Usage {
    pub fn start(target: &Target, sysfs: &Path, node_cpus: u32) -> Result<Self> {
        let mounted = Hierarchy::mounted()?;
        let like = |pid| JobUsage {
            processes: Some(Processes::like(pid)),
            ..JobUsage::within(&Folders::of_process(&mounted, pid))
        };
        let jobs = match target {
            Target::Cgroups(cgroups) => {
                let folders = cgroups.paths().map(|path| Folders::of_cgroup(&mounted, path));
                folders.map(|folders| JobUsage::of_cgroup(&folders)).collect()
            }
            Target::Tree(tree) => {
                let mut job = like(tree.root());
                if let Some(processes) = &mut job.processes {
                    tree.mark_members(|pid| processes.measure(pid))?;
                }
                vec![job]
            }
            // It will inherit our cgroups and affinity.
            Target::Command(_) => vec![like(std::process::id())],
            Target::Node => {
                let free = JobUsage::within(&Folders::default());
                vec![JobUsage { pressure: Pressure::of_node(), ..free }]
            }
            Target::Jobs(_) => Vec::new(),
        };
        let mut usage = Self::of(jobs, node_cpus, disks::device_numbers(sysfs));
        if let Target::Jobs(_) = target {
            (usage.found, usage.mounted) = (usage.groups.clone(), Some(mounted));
        }
        Ok(usage)
    }

    fn of(jobs: Vec<JobUsage>, node_cpus: u32, disks: Vec<String>) -> Self {
        let groups = (0..).zip(GROUPS).map(|(n, (kind, all))| group(usage::PMU, n, kind, all));
        let watched =
            |(id, job)| (JobId(id), Watched { usage: Some(Box::new(job)), ..Watched::default() });
        let mut usage = Self {
            jobs: (1..).zip(jobs).map(watched).collect(),
            groups: groups.collect(),
            found: Vec::new(),
            node_cpus: node_cpus.into(),
            disks,
            mounted: None,
            clock: Duration::ZERO,
        };
        // The baselines.
        for id in 1..=usage.jobs.len() as u64 {
            for reading in usage.readings(JobId(id), true) {
                if !usage.found.contains(&reading.group) {
                    usage.found.push(reading.group);
                }
            }
        }
        usage
    }

    /// The records `before` the sample announce its new jobs and tasks, and those `after` it ends.
    pub fn add_to(&mut self, sample: &mut Sample, before: &[Record], after: &[Record]) {
        self.clock += sample.length;
        self.follow(before);
        for job in self.jobs.values_mut().filter_map(|job| job.usage.as_mut()) {
            let most = job.cpu.allowed.map_or(self.node_cpus, |cpus| cpus.div_ceil(1000));
            job.processes.iter_mut().for_each(|all| all.update(before, sample, most));
        }
        // The folder of a job that has ended is gone, or the next job's.
        let ended =
            |record: &Record| if let Record::Job(job) = record { Some(job.id) } else { None };
        let ended: BTreeSet<_> = after.iter().filter_map(ended).collect();
        let mut turns: Vec<_> = (sample.jobs.iter().filter(|(id, _)| !ended.contains(id)))
            .filter_map(|(id, _)| self.jobs.get(id).map(|job| (job.usage.is_some(), job.read, *id)))
            .collect();
        turns.sort_unstable();
        if self.mounted.is_some() {
            turns.truncate(JOBS_AT_ONCE.max(usize::try_from(self.node_cpus / 2).unwrap_or(0)));
        }
        let turns: BTreeSet<_> = turns.into_iter().map(|(.., id)| id).collect();
        let mut allowed = BTreeMap::new();
        for (id, readings) in &mut sample.jobs {
            let more = self.readings(*id, turns.contains(id));
            let parts = self.jobs.get(id).into_iter().flat_map(|job| &job.parts);
            allowed.extend(parts.filter_map(|part| Some((*part, more.first()?.clone()))));
            readings.extend(more);
        }
        // A part may use all the CPUs of its job.
        sample.parts.iter_mut().for_each(|(id, readings)| readings.extend(allowed.remove(id)));
        self.follow(after);
    }

    fn follow(&mut self, records: &[Record]) {
        for record in records.iter().filter(|_| self.mounted.is_some()) {
            let Record::Job(job) = record else { continue };
            match (job.part_of, job.end) {
                (None, None) => {
                    let settles = job.start.map(|_| self.clock + SETTING_UP);
                    let new = || Watched { settles, ..Watched::default() };
                    let watched = self.jobs.entry(job.id).or_insert_with(new);
                    watched.cgroup.clone_from(&job.cgroup);
                    let cpus = job.batch.as_ref().and_then(|batch| batch.cpus);
                    watched.requested = cpus.map(|cpus| scaled(1000, cpus));
                }
                (None, Some(_)) => drop(self.jobs.remove(&job.id)),
                (Some(whole), end) => {
                    let parts = &mut self.jobs.entry(whole).or_default().parts;
                    parts.retain(|part| *part != job.id);
                    parts.extend(end.is_none().then_some(job.id));
                }
            }
        }
    }

    /// The allowed CPUs first. Unless it is the job's turn, only those, as they last were.
    fn readings(&mut self, id: JobId, is_turn: bool) -> Vec<Reading> {
        let Some(job) = self.jobs.get_mut(&id) else { return Vec::new() };
        let open = || {
            let folders = Folders::of_cgroup(self.mounted.as_ref()?, job.cgroup.as_ref()?.as_ref());
            Some(Box::new(JobUsage::of_cgroup(&folders)))
        };
        if is_turn && job.usage.is_none() {
            (job.usage, job.read) = (open(), self.clock);
            job.settles.take_if(|time| *time <= self.clock);
        }
        let own = job.usage.as_mut().filter(|_| is_turn);
        let values = own.map(|own| own.read(&self.disks)).unwrap_or_default();
        if is_turn
            && job.settles.take_if(|time| *time <= self.clock).is_some()
            && let Some(mut fresh) = open()
        {
            // The baselines.
            fresh.read(&self.disks);
            job.usage = Some(fresh);
        }
        let whole = 1000 * self.node_cpus;
        let limits = job.usage.iter().flat_map(|own| own.allowed()).chain(job.requested);
        let allowed = limits.fold(whole, u64::min);
        let is_requested = allowed < whole || job.requested.is_some();
        let passed = self.clock.saturating_sub(job.read);
        job.read = if is_turn { self.clock } else { job.read };
        let all = [Some(vec![allowed, is_requested.into()])].into_iter().chain(values);
        let all = self.groups.iter().zip(all);
        all.filter_map(|(group, values)| Some(reading(group, passed, &values?))).collect()
    }
}

impl JobUsage {
    /// A job that shares these cgroups with others: their limits on CPUs hold for it, but their
    /// memory, stalls and requests are not its alone.
    fn within(folders: &Folders) -> Self {
        let cpu = Cpu::open(folders);
        Self { cpu, memory: None, pressure: None, requests: None, processes: None }
    }

    fn of_cgroup(folders: &Folders) -> Self {
        Self {
            memory: Memory::open(folders),
            pressure: Pressure::of_cgroup(folders),
            requests: Requests::open(folders),
            ..Self::within(folders)
        }
    }

    /// Its limits on CPUs, in thousandths.
    fn allowed(&self) -> impl Iterator<Item = u64> {
        let affinity = self.processes.as_ref().and_then(|all| all.cpus);
        self.cpu.allowed.into_iter().chain(affinity.map(|cpus| 1000 * u64::from(cpus)))
    }

    fn read(&mut self, disks: &[String]) -> [Option<Vec<u64>>; GROUPS.len() - 1] {
        let throttling = self.cpu.read();
        let kills = self.memory.as_mut().and_then(Memory::read);
        let (memory, processes) = (self.memory.as_ref(), self.processes.as_ref());
        let one = |value: Option<u64>| value.map(|value| vec![value]);
        [
            throttling.map(Vec::from),
            one(memory.and_then(|memory| memory.held)),
            one(memory.and_then(|memory| memory.limit)),
            one(kills),
            one(processes.and_then(Processes::bytes)),
            self.pressure.as_mut().and_then(Pressure::read).map(Vec::from),
            self.requests.as_mut().and_then(|requests| requests.read(disks)).map(Vec::from),
        ]
    }
}
