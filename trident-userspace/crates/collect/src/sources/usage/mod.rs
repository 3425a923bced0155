//! Each job's use of CPUs, memory and disks against its request, as further readings of the job.

mod activity;
mod cpu;
mod folders;
mod job;
mod last_reading;
mod memory;
pub mod peak;
mod stalls;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use trident_core::model::{Group, Interval, Job, JobId, Reading, TaskId, usage};

pub use self::activity::Exits;
use self::activity::Thread;
pub use self::folders::Folders;
use self::job::{Files, GROUPS, Values, WatchedJob};
use self::last_reading::LastReadings;
use self::peak::{Context, Tracker};
use self::stalls::Pressure;
pub use self::stalls::Requests;
use super::node::disks;
use super::readings::{group, reading};
use super::{JobIndex, Setup, Source, SourceCheck, lock, scaled};
use crate::host::cgroup::Hierarchy;
use crate::jobs::Target;

/// If jobs are discovered, an interval reads the files of this many, or of one for every two CPUs.
/// One job's files take a tenth of a millisecond.
const JOBS_AT_ONCE: usize = 16;

/// On cgroup v1 a batch system makes a job's cgroups one hierarchy after another, within this time.
const SETTING_UP: Duration = Duration::from_secs(5);

/// Whether a job's files are read in this interval.
#[derive(PartialEq)]
enum Turn {
    Skipped,
    Taken,
    /// The job has ended, so its folder is gone or belongs to the next job.
    Last,
}

pub struct Usage {
    jobs: BTreeMap<JobId, WatchedJob>,
    /// The live threads of the jobs whose memory is tracked.
    threads: HashMap<TaskId, Thread>,
    /// The command's pid. Until its exec, that process is a copy of the collector.
    command: Option<u32>,
    context: Context,
    last_readings: LastReadings,
    groups: Vec<Arc<Group>>,
    /// The groups that some job had at the start, or may have later.
    found: Vec<Arc<Group>>,
    node_cpus: u64,
    disks: Arc<[String]>,
    /// Set if jobs are discovered during the run.
    mounted: Option<Vec<Hierarchy>>,
    /// The length of the run so far.
    clock: Duration,
}

impl Source for Usage {
    fn open(&mut Setup { target, sysfs, cpus: node_cpus, .. }: &mut Setup) -> Result<Option<Self>> {
        let mounted = Hierarchy::mounted()?;
        let mut usage = Self::new(node_cpus, disks::device_numbers(sysfs));
        let like = |pid| WatchedJob {
            affinity: cpu::by_affinity([pid], u64::MAX),
            peak: Some(Tracker::of_older_job(&usage.context).into()),
            ..WatchedJob::with(Files::within(&Folders::of_process(&mounted, pid)))
        };
        match target {
            Target::Cgroups(cgroups) => {
                for path in cgroups.paths() {
                    usage.add_cgroup(Folders::of_cgroup(&mounted, path));
                }
            }
            Target::Tree(tree) => {
                let mut job = WatchedJob { root: Some(tree.root()), ..like(tree.root()) };
                if let Some(peak) = &mut job.peak {
                    tree.mark_members(|pid| peak.processes.add(pid))?;
                }
                usage.add(job);
            }
            // The command will inherit our cgroups and affinity.
            Target::Command(_) => usage.add(like(std::process::id())),
            Target::Node => {
                let mut files = Files::within(&Folders::default());
                files.pressure = Pressure::of_node();
                usage.add(WatchedJob::with(files));
            }
            Target::Jobs(_) => (usage.found, usage.mounted) = (usage.groups.clone(), Some(mounted)),
        }
        Ok(Some(usage))
    }

    fn checks() -> &'static [SourceCheck] {
        &[SourceCheck {
            name: "pressure",
            metrics: &["cpu_pressure"],
            remedy: "Boot a kernel that has CONFIG_PSI, with psi=1.",
        }]
    }

    fn job_groups(&self) -> Vec<Arc<Group>> {
        self.found.clone()
    }

    fn read(&mut self, interval: &mut Interval, jobs: &JobIndex) -> Result<()> {
        let (Interval { started, tasks, sample, after, .. }, is_last) = (interval, jobs.is_last);
        (self.clock, self.command) = (self.clock + sample.length, jobs.command);
        self.context.next_interval(is_last);
        self.follow(started);
        self.follow_tasks(tasks, sample, &jobs.exits);
        let ended: BTreeSet<_> = after.ended_jobs().collect();
        let mut turns: Vec<_> = (sample.jobs.iter().filter(|(id, _)| !ended.contains(id)))
            .filter_map(|(id, _)| self.jobs.get(id).map(|job| (job.files.is_some(), job.read, *id)))
            .collect();
        turns.sort_unstable();
        if self.mounted.is_some() && !is_last {
            turns.truncate(JOBS_AT_ONCE.max(usize::try_from(self.node_cpus / 2).unwrap_or(0)));
        }
        let turns: BTreeSet<_> = turns.into_iter().map(|(.., id)| id).collect();
        let mut allowed = BTreeMap::new();
        for (id, readings) in &mut sample.jobs {
            let turn = if turns.contains(id) { Turn::Taken } else { Turn::Skipped };
            let more = self.readings(*id, &if ended.contains(id) { Turn::Last } else { turn });
            let parts = self.jobs.get(id).into_iter().flat_map(|job| &job.parts);
            allowed.extend(parts.filter_map(|part| Some((*part, more.first()?.clone()))));
            readings.extend(more);
        }
        // A part may use all the CPUs of its job.
        sample.parts.iter_mut().for_each(|(id, readings)| readings.extend(allowed.remove(id)));
        self.follow(&after.ended);
        if !ended.is_empty() {
            self.threads.retain(|_, thread| self.jobs.contains_key(&thread.job));
        }
        Ok(())
    }
}

impl Usage {
    fn new(node_cpus: u32, disks: Vec<String>) -> Self {
        let groups = (0..).zip(GROUPS).map(|(n, (kind, all))| group(usage::PMU, n, kind, all));
        Self {
            jobs: BTreeMap::new(),
            threads: HashMap::new(),
            command: None,
            context: Context::open(),
            last_readings: LastReadings::default(),
            groups: groups.collect(),
            found: Vec::new(),
            node_cpus: node_cpus.into(),
            disks: disks.into(),
            mounted: None,
            clock: Duration::ZERO,
        }
    }

    fn add_cgroup(&mut self, folders: Folders) {
        let peak = Some(Tracker::of_older_job(&self.context).into());
        let mut job = WatchedJob { peak, ..WatchedJob::default() };
        job.open(folders, &self.disks);
        self.add(job);
    }

    /// Adds a job that exists for the whole run, and reads its baselines.
    fn add(&mut self, job: WatchedJob) {
        let id = JobId(self.jobs.len() as u64 + 1);
        self.jobs.insert(id, job);
        for reading in self.readings(id, &Turn::Taken) {
            if !self.found.contains(&reading.group) {
                self.found.push(reading.group);
            }
        }
    }

    fn follow(&mut self, jobs: &[Job]) {
        for job in jobs.iter().filter(|_| self.mounted.is_some()) {
            match (job.part_of, job.end) {
                (None, None) => {
                    let settles = job.start.map(|_| self.clock + SETTING_UP);
                    let new = || WatchedJob { settles, ..WatchedJob::default() };
                    let watched = self.jobs.entry(job.id).or_insert_with(new);
                    watched.cgroup.clone_from(&job.cgroup);
                    if job.cgroup.is_some() && watched.peak.is_none() {
                        let new =
                            if job.start.is_some() { Tracker::new } else { Tracker::of_older_job };
                        watched.peak = Some(new(&self.context).into());
                    }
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

    /// The allowed CPUs come first. A job whose turn is skipped has only those, as last read.
    fn readings(&mut self, id: JobId, turn: &Turn) -> Vec<Reading> {
        let values = match turn {
            Turn::Skipped => None,
            Turn::Taken => self.read_files(id),
            Turn::Last => {
                self.jobs.get_mut(&id).map(|job| job.take_values(true, &mut self.context))
            }
        };
        let Some(job) = self.jobs.get_mut(&id) else { return Vec::new() };
        let whole = 1000 * self.node_cpus;
        let affinity = job.affinity.map(|cpus| 1000 * u64::from(cpus));
        let limits = [job.allowed_by_cgroups(), affinity, job.requested];
        let allowed = limits.into_iter().flatten().fold(whole, u64::min);
        let is_requested = allowed < whole || job.requested.is_some();
        let passed = self.clock.saturating_sub(job.read);
        job.read = if *turn == Turn::Skipped { job.read } else { self.clock };
        let all = [Some(vec![allowed, is_requested.into()])].into_iter();
        let all = self.groups.iter().zip(all.chain(values.unwrap_or_default()));
        all.filter_map(|(group, values)| Some(reading(group, passed, &values?))).collect()
    }

    fn read_files(&mut self, id: JobId) -> Option<Values> {
        let job = self.jobs.get_mut(&id)?;
        let open = |job: &mut WatchedJob| {
            if let Some((mounted, cgroup)) = self.mounted.as_ref().zip(job.cgroup.as_ref()) {
                job.open(Folders::of_cgroup(mounted, cgroup.as_ref()), &self.disks);
            }
        };
        let has_settled = job.settles.take_if(|time| *time <= self.clock).is_some();
        let is_first = job.files.is_none();
        if is_first {
            open(job);
            job.read = self.clock;
        }
        lock(job.files.as_ref()?).read();
        let values = job.take_values(false, &mut self.context);
        if has_settled && !is_first {
            open(job);
            // This read sets the baselines of the new files.
            lock(job.files.as_ref()?).read();
        }
        if let Some((files, folders)) = job.files.as_ref().zip(job.folders.as_ref()) {
            self.last_readings.arrange(files, folders);
        }
        Some(values)
    }
}
