//! Counts of a command that is run without privilege: inherited perf counters for the whole job,
//! and procfs for its processes.

mod amounts;
mod ceiling;
mod cgroup;
mod counters;
mod family;
mod groups;
mod room;
mod sampler;
mod thread;
mod totals;
mod waits;

use std::{collections::HashMap, path::Path, sync::Arc};

use anyhow::Result;
use trident_core::{
    catalog::Catalog,
    model::{
        Group, Host, JobId, Note, NoteCode, Reading, Sample, Series, Task, TaskId, TaskKind,
        TaskSample, sched,
    },
};

use self::{
    amounts::{
        ALL_WRITTEN_BYTES, Amounts, CPU, DISK_WAIT, DISK_WAITS, FAULTS, MAJOR_FAULTS, OF_EACH,
        READ_BYTES, REMOTE_FILE_WAIT, RUN_QUEUE, SWITCHES, UNREAPED, WRITTEN_BYTES, add,
    },
    cgroup::OwnCgroup,
    counters::Counters,
    family::{Family, Member},
    sampler::Sampler,
    totals::{Events, Totals},
};
use super::{
    PAGE_FAULTS,
    usage::{Exits, peak::Resident},
};
use crate::plan::Plan;

const JOB: JobId = JobId(1);
/// Has what no look at a live process showed, and all that is counted for the job alone.
const REST: (TaskId, &str) = (TaskId(1), "[not told apart]");

struct Known {
    task: Task,
    amounts: Amounts,
}

pub struct Inherited {
    counters: Counters,
    family: Family,
    sampler: Sampler,
    totals: Totals,
    /// A mark up to this may be an earlier child's, or that of our own copy before its exec.
    foreign_mark: u64,
    /// Of the last interval.
    pub exits: Exits,
    /// Those from procfs, each with the place of its series among the [`Amounts`].
    accounts: Vec<(Arc<Group>, Vec<usize>)>,
    /// By pid and start.
    known: HashMap<(u32, u64), Known>,
    /// What the samples so far add up to.
    given: Amounts,
    last_id: u64,
}

impl Inherited {
    /// Call on the thread that will start the command. It takes from `plan` what cannot be had, and
    /// adds a note that says so. `chosen` is whether the user named the events.
    pub fn start(
        plan: &mut Plan,
        catalog: &Catalog,
        host: &Host,
        chosen: bool,
        sysfs: &Path,
    ) -> Result<Self> {
        let time = |name| Series { unit: "nanoseconds".to_owned(), ..Series::counter(name) };
        let mut scheduler = vec![
            (time(sched::CPU_TIME), CPU),
            (time(sched::RUN_QUEUE_TIME), RUN_QUEUE),
            (Series::counter(sched::SWITCHES), SWITCHES),
        ];
        for (alias, name) in &plan.sched_aliases {
            let own = scheduler.iter().find(|(series, _)| series.event == *name);
            match own.map(|(_, at)| *at) {
                Some(at) => scheduler.push((alias.clone(), at)),
                None => drop(plan.absent.insert(alias.to_string(), "it takes root".to_owned())),
            }
        }
        plan.absent.insert(sched::MIGRATIONS.to_owned(), "it takes root".to_owned());
        // Perf would leave out those that the kernel takes on the job's behalf.
        let faults = plan.software.extract_if(.., |counter| counter.encoding == PAGE_FAULTS);
        let faults = faults.map(|counter| (counter.series, FAULTS)).collect();
        let [.., read, written, major, _] = sched::TASK_TOTALS;
        let io = [(major, MAJOR_FAULTS), (read, READ_BYTES), (written, WRITTEN_BYTES)]
            .map(|(name, at)| (Series::counter(name), at));
        let waits = vec![
            (time("sampled-disk-wait-time"), DISK_WAIT),
            (time("sampled-remote-file-wait-time"), REMOTE_FILE_WAIT),
            (Series::counter("sampled-disk-waits"), DISK_WAITS),
        ];
        let mut events = Events::open();
        let markers = events.markers().into_iter().map(|name| (time(name), UNREAPED)).collect();
        let groups = [
            (sched::PMU, scheduler),
            ("software", faults),
            (sched::WAIT_PMU, waits),
            (sched::IO_PMU, io.into()),
            (sched::UNREAPED_PMU, markers),
        ];
        let account = |(pmu, members): (&str, Vec<_>)| {
            let (series, places) = members.into_iter().unzip();
            (Arc::new(Group { pmu: pmu.to_owned(), number: 0, series }), places)
        };

        let counters = Counters::open(plan, |core| {
            if chosen { groups::events(core) } else { groups::essential(core, catalog, host) }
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
        let family = Family::adopt_orphans()?;
        Ok(Self {
            counters,
            sampler: Sampler::start(events, family.earlier.clone())?,
            totals: Totals::new(OwnCgroup::open(sysfs, &family.earlier)),
            family,
            foreign_mark: family::highest_mark()?,
            exits: Exits::default(),
            accounts: groups.into_iter().filter(|own| !own.1.is_empty()).map(account).collect(),
            known: HashMap::new(),
            given: Amounts::default(),
            last_id: 0,
        })
    }

    pub fn groups(&self) -> Vec<Arc<Group>> {
        self.accounts
            .iter()
            .map(|(group, _)| group)
            .chain(self.counters.groups())
            .cloned()
            .collect()
    }

    /// Call once the command has been started.
    pub fn follow(&mut self, command: u32) {
        self.family.command = Some(command);
        self.sampler.add([command]);
        if let Some((own, _)) = Resident::of_process(std::process::id()) {
            self.foreign_mark = self.foreign_mark.max(own.held() + own.files / 2);
        }
    }

    /// Ends an interval: fills in the sample's job and tasks, and returns the records that must
    /// precede it.
    pub fn read(&mut self, sample: &mut Sample) -> Result<Vec<Task>> {
        let mut records = Vec::new();
        if self.last_id == 0 {
            self.last_id = REST.0.0;
            let task = Task { kind: TaskKind::Bucket, ..task(REST.0, 0, 0, REST.1) };
            records.push(task);
        }
        // In this order, so that no process is counted both as lost and as live.
        self.totals.read_cgroup();
        let mut sampled = self.sampler.read();
        let census = self.family.read()?;
        self.sampler.add(census.members.iter().map(|member| member.pid));
        let has_lost = self.totals.find_loss(&census, &sampled);
        let mut totals = self.totals.combine(&census, &sampled);
        if has_lost {
            totals[UNREAPED] = self.given[UNREAPED] + u64::try_from(sample.length.as_nanos())?;
        }
        let (mut gone, mut job) = (std::mem::take(&mut self.known), Amounts::default());
        for Member { pid, start_ns, comm, mut own } in census.members {
            add(&mut own, &sampled.live.remove(&pid).unwrap_or_default());
            let before = gone.remove(&(pid, start_ns));
            self.last_id += u64::from(before.is_none());
            let id = before.as_ref().map_or(TaskId(self.last_id), |known| known.task.id);
            let task = task(id, pid, start_ns, &comm);
            let (is_new, earlier) =
                before.map_or((true, Amounts::default()), |own| (own.task != task, own.amounts));
            records.extend(is_new.then(|| task.clone()));
            let increase: Amounts = std::array::from_fn(|at| own[at].saturating_sub(earlier[at]));
            add(&mut job, &increase);
            if is_new || increase != Amounts::default() {
                sample.tasks.push(self.of_process(id, &increase, false));
            }
            self.known.insert((pid, start_ns), Known { task, amounts: own });
        }
        let exits =
            gone.values().map(|own| self.of_process(own.task.id, &Amounts::default(), true));
        sample.tasks.extend(exits);

        let rest: Amounts =
            std::array::from_fn(|at| totals[at].saturating_sub(self.given[at] + job[at]));
        for at in 0..rest.len() {
            job[at] += rest[at];
            self.given[at] += job[at];
        }
        self.exits = Exits {
            spaces: sampled.ended.into_iter().map(|space| (JOB, space)).collect(),
            faults: Some(job[FAULTS]),
            ceiling: sampled.gaps.map(|gaps| gaps.ceiling(job[FAULTS])),
            written_to_no_disk: Some(job[ALL_WRITTEN_BYTES].saturating_sub(job[WRITTEN_BYTES])),
            highest_mark: Some(family::highest_mark()?).filter(|mark| *mark > self.foreign_mark),
        };
        let counted = self.counters.read(job[CPU])?;
        let readings = |amounts| [self.accounted(amounts), counted.clone()].concat();
        sample.jobs.push((JOB, readings(&job)));
        let readings = readings(&rest);
        sample.tasks.push(TaskSample { task: REST.0, readings, estimated: false, exited: false });
        Ok(records)
    }

    fn accounted(&self, amounts: &Amounts) -> Vec<Reading> {
        let reading = |(group, places): &(Arc<Group>, Vec<usize>)| Reading {
            group: group.clone(),
            span_ns: amounts[CPU],
            counted_ns: amounts[CPU],
            values: places.iter().map(|at| amounts[*at].cast_signed()).collect(),
        };
        self.accounts.iter().map(reading).collect()
    }

    /// What is known only of the job is not measured for a process, rather than zero.
    fn of_process(&self, task: TaskId, amounts: &Amounts, exited: bool) -> TaskSample {
        let known = self.accounts.iter().filter(|(_, places)| places[0] < OF_EACH).count();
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
