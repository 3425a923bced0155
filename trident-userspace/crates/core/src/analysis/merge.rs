//! Many runs as one. Memory grows with the hosts, the jobs and the processes of launched commands,
//! not with the runs' length.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;

use super::{
    Accumulator, Identity, Namesakes, Per,
    accumulator::add_note,
    lanes::Lanes,
    lives::{EARLIER, EARLIER_NAME},
    mpi,
    paths::Profiles,
    report::began_earlier,
    spans::Spans,
    tasks::EXITED_LIMIT,
};
use crate::{
    catalog::Catalog,
    model::{Header, Host, Job, JobId, Note, Record, Sample, TaskId, usage},
};

/// However many hosts share the limit on exited tasks, each lists so many.
const MIN_EXITED: usize = 100;
/// A run's task ids are told from the next run's above this bit.
const TASK_BITS: u32 = 40;
/// A report lists so many ended jobs, each of which takes some 20 kB in it.
const LISTED_JOBS: usize = 10_000;

/// When a job, or a part of one, was in a [`Part`].
pub(super) struct Presence {
    pub identity: Identity,
    /// The length of the runs that it was in.
    pub length: Duration,
    pub spans: Spans,
    pub began_earlier: bool,
}

impl Presence {
    fn new(identity: Identity) -> Self {
        Self { identity, length: Duration::ZERO, spans: Spans::default(), began_earlier: false }
    }
}

/// Successive runs that counted the same events on the same machine, so that their counts add up.
pub(super) struct Part {
    pub header: Header,
    pub lane: usize,
    pub sums: Accumulator,
    pub spans: Spans,
    pub stays: BTreeMap<JobId, Presence>,
    /// A job's part is known by that job and its own name.
    ids: HashMap<(Option<JobId>, Identity), JobId>,
    runs: u64,
}

impl Part {
    fn is_like(&self, next: &Header) -> bool {
        let own = &self.header;
        // A reboot or a new kernel changes no formula.
        let machine =
            |host: &Host| Host { boot_id: String::new(), kernel: String::new(), ..host.clone() };
        (&own.source, &own.job_groups, &own.node_groups)
            == (&next.source, &next.job_groups, &next.node_groups)
            && machine(&own.host) == machine(&next.host)
    }
}

pub struct Merge {
    pub(super) catalog: Arc<Catalog>,
    pub(super) per: Per,
    /// By the host's name.
    pub(super) parts: BTreeMap<String, Vec<Part>>,
    lanes: Lanes,
    pub(super) notes: Vec<Note>,
    pub(super) profiles: Profiles,
    pub(super) mpi: mpi::Runs,
}

impl Merge {
    pub fn new(per: Per, catalog: Arc<Catalog>) -> Self {
        Self {
            catalog,
            per,
            parts: BTreeMap::new(),
            lanes: Lanes::default(),
            notes: Vec::new(),
            profiles: Profiles::default(),
            mpi: mpi::Runs::default(),
        }
    }

    pub fn note(&mut self, note: &Note) {
        add_note(&mut self.notes, note);
    }

    /// Whether runs' tasks are of use.
    pub fn lists_tasks(&self) -> bool {
        self.per != Per::Job
    }

    /// Lists no tasks at all: with those of one run missing, they would not add up to their jobs.
    pub fn leave_out_tasks(&mut self) {
        self.per = Per::Job;
    }

    /// Starts a run whose last interval ends at `end`. If it launched a command, that had `pids`.
    pub fn begin(&mut self, header: &Header, end: Timestamp, pids: BTreeSet<u32>) -> RunLoader<'_> {
        let extent = Spans::between(header.start, end);
        let lane = self.lanes.assign(header, end, pids);
        let continues = |part: &Part| {
            part.lane == lane && part.is_like(header) && !part.spans.coincides(&extent)
        };
        let known =
            self.parts.get(&header.host.name).and_then(|own| own.iter().position(continues));
        if known.is_none() {
            self.add_part(header, lane);
        }
        let parts = self.parts.get_mut(&header.host.name).expect("the host has a part");
        let position = known.unwrap_or(parts.len() - 1);
        let part = &mut parts[position];
        part.sums.tasks.next_run();
        part.runs += 1;
        self.mpi.begin(extent.clone());
        self.profiles.begin(&header.host.name, lane, extent);
        RunLoader {
            reached: part.sums.summary().end(),
            part,
            profiles: &mut self.profiles,
            mpi: &mut self.mpi,
            jobs: BTreeMap::new(),
            start: header.start,
            length: Duration::ZERO,
            spans: Spans::default(),
            names: Namesakes::default(),
        }
    }

    /// Adds up all but the latest ended jobs as one. Call it after the last run.
    pub fn fold_earlier_jobs(&mut self) {
        let mut ends: HashMap<&Identity, Timestamp> = HashMap::new();
        for part in self.parts.values().flatten() {
            for (id, job) in &part.sums.jobs {
                let end = ends.entry(&part.stays[id].identity).or_insert(Timestamp::MIN);
                *end = job.end.unwrap_or(Timestamp::MAX).max(*end);
            }
        }
        let mut ended: Vec<_> = ends.into_iter().filter(|(_, end)| *end < Timestamp::MAX).collect();
        ended.sort_unstable_by_key(|&(identity, end)| (end, identity));
        ended.truncate(ended.len().saturating_sub(LISTED_JOBS));
        let earlier: HashSet<_> = ended.into_iter().map(|(identity, _)| identity.clone()).collect();
        for identity in &earlier {
            self.profiles.forget(identity);
            self.mpi.forget(identity);
        }
        for Part { sums, stays, spans, .. } in self.parts.values_mut().flatten() {
            let is_earlier = |id: &JobId| earlier.contains(&stays[id].identity);
            let jobs: Vec<_> = sums.jobs.keys().copied().filter(is_earlier).collect();
            if !jobs.is_empty() {
                let identity = Identity::Named(EARLIER_NAME.to_owned(), 0);
                stays.insert(EARLIER, Presence { spans: spans.clone(), ..Presence::new(identity) });
            }
            for job in jobs {
                sums.fold(job, LISTED_JOBS);
            }
        }
    }

    fn add_part(&mut self, header: &Header, lane: usize) {
        let mut sums = Accumulator::new(self.per, self.catalog.clone());
        sums.push(&Record::Header(header.clone().into()));
        self.parts.entry(header.host.name.clone()).or_default().push(Part {
            header: header.clone(),
            lane,
            sums,
            spans: Spans::default(),
            stays: BTreeMap::new(),
            ids: HashMap::new(),
            runs: 0,
        });
        let limit = (EXITED_LIMIT / self.parts.len().next_power_of_two()).max(MIN_EXITED);
        for part in self.parts.values_mut().flatten() {
            part.sums.limit_exited(limit);
        }
    }
}

/// A job or part in one run.
struct RunJob {
    /// With the ids that the [`Part`] knows it by.
    job: Job,
    identity: Identity,
    /// The end of its latest sample.
    sampled: Option<Timestamp>,
    elapsed: Option<Duration>,
}

/// Takes the records of one run.
pub struct RunLoader<'a> {
    part: &'a mut Part,
    profiles: &'a mut Profiles,
    mpi: &'a mut mpi::Runs,
    /// Jobs and their parts, by the run's ids.
    jobs: BTreeMap<JobId, RunJob>,
    names: Namesakes,
    start: Timestamp,
    length: Duration,
    spans: Spans,
    /// The end of the latest sample of this run or an earlier one.
    reached: Timestamp,
}

impl RunLoader<'_> {
    pub fn push(&mut self, mut record: Record) {
        match &mut record {
            Record::Header(header) => {
                return header.notes.iter().for_each(|note| self.part.sums.note(note));
            }
            Record::Job(job) => return self.announce(job),
            Record::Task(task) => {
                let Some(RunJob { job, .. }) = self.jobs.get(&task.job) else { return };
                (task.id, task.job) = (self.task_id(task.id), job.id);
            }
            Record::Sample(sample) => self.translate(sample),
            Record::MpiCalls(calls) => {
                let guest = self.jobs.get(&calls.job).filter(|own| own.job.part_of.is_none());
                let Some(RunJob { identity, .. }) = guest else { return };
                return self.mpi.add(identity, std::mem::take(calls));
            }
            Record::Profile(profile) => {
                let guest = self.jobs.get(&profile.job).filter(|own| own.job.part_of.is_none());
                let Some(RunJob { identity, .. }) = guest else { return };
                return self.profiles.add(identity, profile);
            }
            Record::Note(_) | Record::Gap(_) | Record::Marker(_) => {}
        }
        self.part.sums.push(&record);
    }

    /// Ends the run. Unless it was read `whole`, jobs that were in no sample are left out.
    pub fn finish(self, whole: bool) {
        let part = self.part;
        part.spans = Spans::union([&part.spans, &self.spans]);
        for guest in self.jobs.into_values().filter(|guest| whole || guest.sampled.is_some()) {
            let RunJob { mut job, identity, sampled, elapsed } = guest;
            let mut spans = Spans::default();
            match sampled.zip(elapsed) {
                Some((last, elapsed)) => {
                    spans.push(job.end.map_or(last, |end| end.min(last)), elapsed);
                }
                None if sampled.is_none() && (job.batch.is_some() || job.part_of.is_some()) => {}
                None => spans.clone_from(&self.spans),
            }
            let stay = part.stays.entry(job.id).or_insert_with(|| Presence::new(identity));
            let is_first =
                stay.spans.start().is_none_or(|start| spans.start().is_some_and(|own| own < start));
            if is_first {
                stay.began_earlier = elapsed.is_some() && began_earlier(&job, self.start);
            }
            let known = match job.part_of {
                Some(whole) => part.sums.lives.parts.get(&(whole, job.id)),
                None => part.sums.jobs.get(&job.id),
            };
            if let Some(known) = known {
                let start = if is_first { job.start } else { known.start };
                if spans.end() < stay.spans.end() {
                    job = known.clone();
                }
                job.start = start;
            }
            stay.length += if spans.end().is_some() { self.length } else { Duration::ZERO };
            stay.spans = Spans::union([&stay.spans, &spans]);
            part.sums.enrol(job);
        }
        part.sums.end_run(self.reached);
    }

    fn announce(&mut self, job: &Job) {
        if let Some(RunJob { job: known, .. }) = self.jobs.get_mut(&job.id) {
            *known = Job { id: known.id, part_of: known.part_of, ..job.clone() };
            return;
        }
        let (part_of, identity) = match job.part_of.map(|whole| self.jobs.get(&whole)) {
            Some(Some(whole)) => (Some(whole.job.id), Identity::Named(job.name.clone(), 0)),
            Some(None) => return,
            None => (None, self.names.identify(job)),
        };
        let next = JobId(self.part.ids.len() as u64);
        let id = *self.part.ids.entry((part_of, identity.clone())).or_insert(next);
        self.part.sums.lives.seats.extend(part_of.map(|whole| (id, whole)));
        let own = Job { id, part_of, ..job.clone() };
        self.jobs.insert(job.id, RunJob { job: own, identity, sampled: None, elapsed: None });
    }

    fn translate(&mut self, sample: &mut Sample) {
        for rows in [&mut sample.jobs, &mut sample.parts] {
            rows.retain_mut(|(id, readings)| {
                let Some(guest) = self.jobs.get_mut(id) else { return false };
                (*id, guest.sampled) = (guest.job.id, guest.sampled.max(Some(sample.end)));
                if let Some(more) = usage::elapsed(readings) {
                    *guest.elapsed.get_or_insert_default() += more;
                }
                true
            });
        }
        for task in &mut sample.tasks {
            task.task = self.task_id(task.task);
        }
        if !sample.length.is_zero() {
            self.length += sample.length;
            self.spans.push(sample.end, sample.length);
        }
        self.reached = self.reached.max(sample.end);
    }

    fn task_id(&self, id: TaskId) -> TaskId {
        TaskId(self.part.runs << TASK_BITS | id.0)
    }
}
