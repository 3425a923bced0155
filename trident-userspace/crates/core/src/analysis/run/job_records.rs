//! One job's data alone, for its owner. Nothing here reveals anything of another job.

use jiff::Timestamp;

use super::recent::LASTING;
use super::{Accumulator, began_earlier};
use crate::analysis::totals::{Counts, Key, Rows, Snapshot, Timeline, Totals};
use crate::model::{
    Gap, Header, Job, JobId, Note, Record, Sample, Task, TaskId, TaskKind, TaskSample,
};

/// The largest nodes have fewer ranks than this, and so many tasks take about a megabyte of JSON.
const MAX_TASKS: usize = 500;

impl Accumulator {
    /// The job's busiest tasks and a bucket for the others, which together add up to the job.
    pub fn busiest_tasks(&self, job: JobId) -> Rows {
        self.table.tasks.busiest(job, MAX_TASKS, &self.job_layout)
    }

    /// The job as the records of a whole run, in steps of one interval or more. The result is empty
    /// if [`Self::job_report`] is `None`, or without [`Self::with_timelines`].
    pub fn job_records(&self, id: JobId) -> Vec<Record> {
        let (Some((job, [first, last])), Some(downsampled), Some(header)) =
            (self.live_job(id), &self.downsampled, &self.header)
        else {
            return Vec::new();
        };
        let own_start = job.start.filter(|_| !began_earlier(job, header.start));
        let start = own_start.map_or(first.end, |start| start.min(first.end));
        let header = Header { start, notes: self.job_notes(first), ..header.clone() };
        let mut records = vec![Record::Header(header.into())];
        let parts =
            self.totals.parts_of(id).filter_map(|(part, _)| self.table.parts.get(&(id, part)));
        let all: Vec<_> = [job].into_iter().chain(parts).collect();
        records.extend(all.iter().map(|&job| Record::Job(Job { end: None, ..job.clone() })));
        let Timeline { gaps, markers, .. } = self.job_timeline(job, first);
        records.extend(gaps.into_iter().map(Record::Gap));
        records.extend(markers.into_iter().map(Record::Marker));

        let mut before: &Snapshot = first;
        for (snapshot, rows) in downsampled.steps(id, last) {
            records.push(Record::Sample(self.step(id, &rows, [before, snapshot])));
            before = snapshot;
        }
        self.job_tasks(id, last.end, &mut records);
        let Totals { profiles, mpi, .. } = &self.totals;
        records.extend(profiles.get(&id).cloned().map(|sum| Record::Profile(sum.into())));
        records.extend(mpi.get(&id).cloned().map(|sum| Record::MpiCalls(sum.into())));
        let ended = all.into_iter().rev().filter(|job| job.end.is_some());
        records.extend(ended.cloned().map(Record::Job));
        records
    }

    fn step(&self, job: JobId, rows: &[(JobId, Counts)], [start, end]: [&Snapshot; 2]) -> Sample {
        let node_delta = end.since(start, &self.node_layout);
        let rows = rows.iter().map(|(id, counts)| (*id, self.job_layout.readings(counts)));
        let (jobs, parts) = rows.partition(|(id, _)| *id == job);
        let node = node_delta.node.into_iter().map(|(place, counts)| {
            let mut readings = self.node_layout.readings(&counts);
            readings.retain(|read| read.span_ns > 0 || read.values.iter().any(|value| *value != 0));
            (place, readings)
        });
        let node = node.collect();
        Sample { end: end.end, length: node_delta.length, jobs, parts, node, ..Sample::default() }
    }

    /// Announces each listed row as one task, and adds their totals as a sample of zero length.
    fn job_tasks(&self, job: JobId, end: Timestamp, records: &mut Vec<Record>) {
        let mut sample = Sample { end, ..Sample::default() };
        for (id, ((_, key), row)) in (1..).map(TaskId).zip(&self.busiest_tasks(job)) {
            records.push(Record::Task(Task {
                id,
                job,
                kind: if row.bucket { TaskKind::Bucket } else { TaskKind::Thread },
                pid: row.pid,
                tid: row.tid,
                process_start: if let Key::Process { start, .. } = key { *start } else { 0 },
                comm: row.comm.to_string(),
                process_comm: row.comm.to_string(),
            }));
            sample.tasks.push(TaskSample {
                task: id,
                readings: self.job_layout.readings(&row.counts.unpack()),
                estimated: row.estimated,
                exited: row.exited(),
            });
        }
        records.extend((!sample.tasks.is_empty()).then_some(Record::Sample(sample)));
    }

    pub(crate) fn job_notes(&self, first: &Snapshot) -> Vec<Note> {
        let later = (self.recent.notes.values())
            .filter(|(number, note)| *number >= first.number || LASTING.contains(&note.code));
        let initial = self.header.iter().flat_map(|header| &header.notes);
        initial.chain(later.map(|(_, note)| note)).cloned().collect()
    }

    pub(crate) fn job_timeline(&self, job: &Job, first: &Snapshot) -> Timeline {
        let (start, end) = (job.start.unwrap_or(first.end), job.end.unwrap_or(Timestamp::MAX));
        let mut timeline = Timeline::default();
        for gap in self.recent.gaps.iter().filter(|gap| start < gap.end && gap.start < end) {
            let (start, end) = (gap.start.max(start), gap.end.min(end));
            timeline.add_gap(&Gap { start, end, ..gap.clone() });
        }
        let markers = self.recent.markers.iter().filter(|at| (start..=end).contains(&at.time));
        markers.for_each(|marker| timeline.add_marker(marker));
        timeline
    }
}
