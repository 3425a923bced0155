//! Counts of a command that is run without privilege: inherited perf counters for the whole job,
//! and procfs for its processes.

mod amounts;
mod ceiling;
mod cgroup;
mod counters;
mod descendants;
mod groups;
mod sampler;
mod thread;
mod totals;
mod waits;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use trident_core::catalog::Catalog;
use trident_core::model::{
    Group, Host, JobId, Note, NoteCode, Reading, Sample, Series, Task, TaskId, TaskKind,
    TaskSample, sched,
};

use self::amounts::{
    ALL_WRITTEN_BYTES, Amounts, CPU, DISK_WAIT, DISK_WAITS, FAULTS, MAJOR_FAULTS, OF_EACH,
    READ_BYTES, REMOTE_FILE_WAIT, RUN_QUEUE, SWITCHES, UNREAPED, WRITTEN_BYTES, add,
};
use self::cgroup::OwnCgroup;
use self::counters::Counters;
use self::descendants::{Descendant, Descendants};
use self::sampler::{Events, Sampler};
use self::totals::Totals;
use super::PAGE_FAULTS;
use super::readings::{SeriesTable, nanoseconds};
use super::usage::Exits;
use super::usage::peak::Resident;
use crate::plan::Plan;

const JOB: JobId = JobId(1);
/// The bucket for what no live process showed, and for what is counted only for the whole job.
const REST: (TaskId, &str) = (TaskId(1), "[not told apart]");

struct Known {
    task: Task,
    amounts: Amounts,
}

pub struct Inherited {
    counters: Counters,
    descendants: Descendants,
    sampler: Sampler,
    totals: Totals,
    /// A high-water mark up to this may be an earlier child's, or the command's before its exec.
    foreign_mark: u64,
    /// The memory that was given up in the last interval.
    pub exits: Exits,
    /// The series that come from procfs, each with its index in [`Amounts`].
    accounts: SeriesTable<usize>,
    /// The live processes, by pid and start time.
    known: HashMap<(u32, u64), Known>,
    /// What the samples so far add up to.
    reported: Amounts,
    last_id: u64,
}

impl Inherited {
    /// Call this on the thread that will start the command. It removes from `plan` what cannot be
    /// counted, and adds a note that says so. `user_chose` is whether the user named the events.
    pub fn start(
        plan: &mut Plan,
        catalog: &Catalog,
        host: &Host,
        user_chose: bool,
        sysfs: &Path,
    ) -> Result<Self> {
        let mut scheduler = vec![
            (nanoseconds(sched::CPU_TIME), CPU),
            (nanoseconds(sched::RUN_QUEUE_TIME), RUN_QUEUE),
            (Series::counter(sched::SWITCHES), SWITCHES),
        ];
        for (alias, name) in &plan.sched_aliases {
            let aliased = scheduler.iter().find(|(series, _)| series.event == *name);
            match aliased.map(|(_, at)| *at) {
                Some(at) => scheduler.push((alias.clone(), at)),
                None => drop(plan.absent.insert(alias.to_string(), "it takes root".to_owned())),
            }
        }
        plan.absent.insert(sched::MIGRATIONS.to_owned(), "it takes root".to_owned());
        // Take page faults from procfs, as perf leaves out those that the kernel takes for the job.
        let faults = plan.software.extract_if(.., |counter| counter.encoding == PAGE_FAULTS);
        let faults = faults.map(|counter| (counter.series, FAULTS)).collect();
        let [.., read, written, major, _] = sched::TASK_TOTALS;
        let io = [(major, MAJOR_FAULTS), (read, READ_BYTES), (written, WRITTEN_BYTES)]
            .map(|(name, at)| (Series::counter(name), at));
        let waits = vec![
            (nanoseconds("sampled-disk-wait-time"), DISK_WAIT),
            (nanoseconds("sampled-remote-file-wait-time"), REMOTE_FILE_WAIT),
            (Series::counter("sampled-disk-waits"), DISK_WAITS),
        ];
        let mut events = Events::open();
        let markers =
            events.markers().into_iter().map(|name| (nanoseconds(name), UNREAPED)).collect();
        let groups = [
            (sched::PMU, scheduler),
            ("software", faults),
            (sched::WAIT_PMU, waits),
            (sched::IO_PMU, io.into()),
            (sched::UNREAPED_PMU, markers),
        ];

        let counters = Counters::open(plan, |core| {
            if user_chose { core.events() } else { groups::essential(core, catalog, host) }
        })?;
        let counted = if counters.is_refused && counters.groups().next().is_none() {
            "kernel.perf_event_paranoid allows no counters (2 would)"
        } else if counters.user_only {
            "counters are of the whole job, and of user mode (:u)"
        } else {
            "counters are of the whole job"
        };
        let text = format!(
            "Without root: {counted}; waits for a CPU and for files are sampled; and other \
             waits, and memory and PCIe traffic, are not measured. Run it with sudo for those."
        );
        plan.uncore.clear();
        plan.notes.push(Note::new(NoteCode::Unprivileged, text));
        let descendants = Descendants::adopt_orphans()?;
        Ok(Self {
            counters,
            sampler: Sampler::start(events, descendants.earlier.clone())?,
            totals: Totals::new(OwnCgroup::open(sysfs, &descendants.earlier)),
            descendants,
            foreign_mark: descendants::highest_mark()?,
            exits: Exits::default(),
            accounts: SeriesTable::new(groups),
            known: HashMap::new(),
            reported: Amounts::default(),
            last_id: 0,
        })
    }

    pub fn groups(&self) -> Vec<Arc<Group>> {
        self.accounts.groups().chain(self.counters.groups()).cloned().collect()
    }

    /// Call once the command has been started.
    pub fn follow(&mut self, command: u32) {
        self.descendants.command = Some(command);
        self.sampler.add([command]);
        if let Some((resident, _)) = Resident::of_process(std::process::id()) {
            self.foreign_mark = self.foreign_mark.max(resident.held() + resident.files / 2);
        }
    }

    /// Ends an interval: fills in the sample's job and tasks, and returns the tasks that must be
    /// announced before it.
    pub fn read(&mut self, sample: &mut Sample) -> Result<Vec<Task>> {
        let mut announced = Vec::new();
        if self.last_id == 0 {
            self.last_id = REST.0.0;
            announced.push(Task { kind: TaskKind::Bucket, ..task(REST.0, 0, 0, REST.1) });
        }
        // The order of these reads ensures that no process is counted both as lost and as live.
        self.totals.read_cgroup();
        let mut sampled = self.sampler.read();
        let snapshot = self.descendants.read()?;
        self.sampler.add(snapshot.members.iter().map(|member| member.pid));
        let has_lost = self.totals.find_loss(&snapshot, &sampled);
        let mut totals = self.totals.combine(&snapshot, &sampled);
        if has_lost {
            totals[UNREAPED] = self.reported[UNREAPED] + u64::try_from(sample.length.as_nanos())?;
        }
        let (mut gone, mut job) = (std::mem::take(&mut self.known), Amounts::default());
        for Descendant { pid, start_ns, comm, mut amounts } in snapshot.members {
            add(&mut amounts, &sampled.live.remove(&pid).unwrap_or_default());
            let before = gone.remove(&(pid, start_ns));
            self.last_id += u64::from(before.is_none());
            let id = before.as_ref().map_or(TaskId(self.last_id), |known| known.task.id);
            let task = task(id, pid, start_ns, &comm);
            let (is_new, earlier) = before
                .map_or((true, Amounts::default()), |known| (known.task != task, known.amounts));
            announced.extend(is_new.then(|| task.clone()));
            let increase: Amounts =
                std::array::from_fn(|at| amounts[at].saturating_sub(earlier[at]));
            add(&mut job, &increase);
            if is_new || increase != Amounts::default() {
                sample.tasks.push(self.of_process(id, &increase, false));
            }
            self.known.insert((pid, start_ns), Known { task, amounts });
        }
        let exits =
            gone.values().map(|known| self.of_process(known.task.id, &Amounts::default(), true));
        sample.tasks.extend(exits);

        let rest: Amounts =
            std::array::from_fn(|at| totals[at].saturating_sub(self.reported[at] + job[at]));
        for at in 0..rest.len() {
            job[at] += rest[at];
            self.reported[at] += job[at];
        }
        self.exits = Exits {
            spaces: sampled.ended.into_iter().map(|space| (JOB, space)).collect(),
            faults: Some(job[FAULTS]),
            ceiling: sampled.gaps.map(|gaps| gaps.ceiling(job[FAULTS])),
            written_to_no_disk: Some(job[ALL_WRITTEN_BYTES].saturating_sub(job[WRITTEN_BYTES])),
            highest_mark: Some(descendants::highest_mark()?)
                .filter(|mark| *mark > self.foreign_mark),
        };
        let counted = self.counters.read(job[CPU])?;
        let readings = |amounts| [self.accounted(amounts), counted.clone()].concat();
        sample.jobs.push((JOB, readings(&job)));
        let readings = readings(&rest);
        sample.tasks.push(TaskSample { task: REST.0, readings, estimated: false, exited: false });
        Ok(announced)
    }

    fn accounted(&self, amounts: &Amounts) -> Vec<Reading> {
        self.accounts.readings(amounts[CPU], |at| amounts[*at])
    }

    /// A series that is known only for the job is reported as not measured, rather than as zero.
    fn of_process(&self, task: TaskId, amounts: &Amounts, exited: bool) -> TaskSample {
        let known = self.accounts.0.iter().filter(|(_, places)| places[0] < OF_EACH).count();
        let mut readings = self.accounted(amounts);
        readings.truncate(known);
        readings.extend(self.groups().into_iter().skip(known).map(|group| {
            let values = vec![0; group.series.len()];
            Reading { group, span_ns: amounts[CPU].max(1), counted_ns: 0, values }
        }));
        TaskSample { task, readings, estimated: false, exited }
    }
}

fn task(id: TaskId, pid: u32, process_start: u64, comm: &str) -> Task {
    let (comm, process_comm) = (comm.to_owned(), comm.to_owned());
    Task { id, job: JOB, kind: TaskKind::Thread, pid, tid: pid, process_start, comm, process_comm }
}
