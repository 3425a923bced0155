//! Adds the records of one run to a [`Segment`], under the ids that the segment uses.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::details::Details;
use super::{Identity, IdentityAssigner, Presence, Segment, Spans};
use crate::analysis::run::began_earlier;
use crate::model::{Job, JobId, Record, Sample, TaskId, usage};

/// A task's id gets the number of its run from this bit up, so that runs' ids do not collide.
const TASK_BITS: u32 = 40;

/// A job or part in one run.
struct RunJob {
    /// The job, with the ids that the [`Segment`] uses.
    job: Job,
    identity: Identity,
    /// The end of the job's latest sample.
    sampled: Option<Timestamp>,
    elapsed: Option<Duration>,
}

/// Takes the records of one run.
pub struct RunLoader<'a> {
    segment: &'a mut Segment,
    details: &'a mut Details,
    /// The jobs and parts, keyed by the run's own ids.
    jobs: BTreeMap<JobId, RunJob>,
    names: IdentityAssigner,
    start: Timestamp,
    length: Duration,
    spans: Spans,
    /// The end of the latest sample of this run or an earlier one.
    reached: Timestamp,
}

impl<'a> RunLoader<'a> {
    pub fn new(segment: &'a mut Segment, details: &'a mut Details, start: Timestamp) -> Self {
        segment.sums.table.tasks.next_run();
        segment.runs += 1;
        let (jobs, names, length, spans) = Default::default();
        let reached = segment.sums.totals.end;
        Self { segment, details, jobs, names, start, length, spans, reached }
    }

    pub fn push(&mut self, mut record: Record) {
        match &mut record {
            Record::Header(header) => {
                return header.notes.iter().for_each(|note| self.segment.sums.note(note));
            }
            Record::Job(job) => return self.announce(job),
            Record::Task(task) => {
                let Some(RunJob { job, .. }) = self.jobs.get(&task.job) else { return };
                (task.id, task.job) = (self.task_id(task.id), job.id);
            }
            Record::Sample(sample) => self.translate(sample),
            Record::MpiCalls(calls) => {
                let Some(identity) = identity_of(&self.jobs, calls.job) else { return };
                return self.details.add_calls(identity, std::mem::take(calls));
            }
            Record::Profile(profile) => {
                let Some(identity) = identity_of(&self.jobs, profile.job) else { return };
                return self.details.add_profile(identity, profile);
            }
            Record::Note(_) | Record::Gap(_) | Record::Marker(_) => {}
        }
        self.segment.sums.push(&record);
    }

    /// Ends the run. If only some of it was read, the jobs that were in no sample are left out.
    pub fn finish(self, is_complete: bool) {
        let segment = self.segment;
        segment.spans = Spans::union([&segment.spans, &self.spans]);
        for seen in self.jobs.into_values().filter(|seen| is_complete || seen.sampled.is_some()) {
            let RunJob { mut job, identity, sampled, elapsed } = seen;
            let mut spans = Spans::default();
            match sampled.zip(elapsed) {
                Some((last, elapsed)) => {
                    spans.push(job.end.map_or(last, |end| end.min(last)), elapsed);
                }
                None if sampled.is_none() && (job.batch.is_some() || job.part_of.is_some()) => {}
                None => spans.clone_from(&self.spans),
            }
            let presence =
                segment.presences.entry(job.id).or_insert_with(|| Presence::new(identity));
            let earliest = presence.spans.start();
            let is_first =
                earliest.is_none_or(|start| spans.start().is_some_and(|new| new < start));
            if is_first {
                presence.began_earlier = elapsed.is_some() && began_earlier(&job, self.start);
            }
            let known = match job.part_of {
                Some(parent) => segment.sums.table.parts.get(&(parent, job.id)),
                None => segment.sums.table.jobs.get(&job.id),
            };
            if let Some(known) = known {
                let start = if is_first { job.start } else { known.start };
                if spans.end() < presence.spans.end() {
                    job = known.clone();
                }
                job.start = start;
            }
            presence.length += if spans.end().is_some() { self.length } else { Duration::ZERO };
            presence.spans = Spans::union([&presence.spans, &spans]);
            segment.sums.insert(job);
        }
        segment.sums.end_run(self.reached);
    }

    fn announce(&mut self, job: &Job) {
        if let Some(RunJob { job: known, .. }) = self.jobs.get_mut(&job.id) {
            *known = Job { id: known.id, part_of: known.part_of, ..job.clone() };
            return;
        }
        let (part_of, identity) = match job.part_of.map(|parent| self.jobs.get(&parent)) {
            Some(Some(parent)) => (Some(parent.job.id), Identity::Named(job.name.clone(), 0)),
            Some(None) => return,
            None => (None, self.names.identify(job)),
        };
        let next = JobId(self.segment.ids.len() as u64);
        let id = *self.segment.ids.entry((part_of, identity.clone())).or_insert(next);
        self.segment.sums.table.live_parts.extend(part_of.map(|parent| (id, parent)));
        let copy = Job { id, part_of, ..job.clone() };
        self.jobs.insert(job.id, RunJob { job: copy, identity, sampled: None, elapsed: None });
    }

    fn translate(&mut self, sample: &mut Sample) {
        for rows in [&mut sample.jobs, &mut sample.parts] {
            rows.retain_mut(|(id, readings)| {
                let Some(seen) = self.jobs.get_mut(id) else { return false };
                (*id, seen.sampled) = (seen.job.id, seen.sampled.max(Some(sample.end)));
                if let Some(more) = usage::elapsed(readings) {
                    *seen.elapsed.get_or_insert_default() += more;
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
        TaskId(self.segment.runs << TASK_BITS | id.0)
    }
}

/// `None` for a part, and for a job that the run has not announced.
fn identity_of(jobs: &BTreeMap<JobId, RunJob>, id: JobId) -> Option<&Identity> {
    jobs.get(&id).filter(|known| known.job.part_of.is_none()).map(|known| &known.identity)
}
