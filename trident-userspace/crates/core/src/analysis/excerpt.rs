//! One job alone, for its owner: nothing here tells of any other job.

use std::collections::{BTreeMap, VecDeque};

use jiff::Timestamp;

use super::{
    Accumulator, Bottleneck, Report, Summary, Timeline,
    cells::Cells,
    marks::Mark,
    report::began_earlier,
    tasks::{Key, Rows},
};
use crate::model::{
    Gap, Header, Job, JobId, Marker, Note, NoteCode, Record, Sample, Task, TaskId, TaskKind,
    TaskSample,
};

/// The notes after the header that concern a job: those that hold from then on, and those that
/// tell of one moment. Others are about the collector's own outputs.
const LASTING: [NoteCode; 2] = [NoteCode::SharedCounters, NoteCode::CpuUncounted];
const PASSING: [NoteCode; 3] = [NoteCode::Overflow, NoteCode::CgroupOverflow, NoteCode::CpuHotplug];
const MAX_EVENTS: usize = 1000;
/// More than the largest nodes have ranks, and about a megabyte of JSON.
const MAX_TASKS: usize = 500;

/// What has happened lately, each with the number of samples before it.
#[derive(Default)]
pub(super) struct Recent {
    notes: BTreeMap<NoteCode, (u64, Note)>,
    gaps: VecDeque<Gap>,
    markers: VecDeque<Marker>,
}

impl Recent {
    pub fn push(&mut self, record: &Record, turn: u64) {
        fn keep<T: Clone>(list: &mut VecDeque<T>, event: &T) {
            list.drain(..usize::from(list.len() == MAX_EVENTS));
            list.push_back(event.clone());
        }
        match record {
            Record::Gap(gap) => match self.gaps.back_mut() {
                Some(last) if last.goes_on_in(gap) => last.end = gap.end,
                _ => keep(&mut self.gaps, gap),
            },
            Record::Marker(marker) => keep(&mut self.markers, marker),
            Record::Note(note) if LASTING.iter().chain(&PASSING).any(|code| *code == note.code) => {
                self.notes.insert(note.code.clone(), (turn, note.clone()));
            }
            _ => {}
        }
    }
}

impl<'a> Report<'a> {
    /// Of one job, with its [busiest tasks](Accumulator::busiest_tasks) in place of all.
    pub fn listing(mut self, tasks: &'a Rows) -> Self {
        for (summary, _) in self.jobs.iter_mut().flat_map(|job| &mut job.task_sources) {
            summary.rows = tasks;
        }
        self
    }
}

impl Accumulator {
    /// A bounded number of rows that add up to the job.
    pub fn busiest_tasks(&self, job: JobId) -> Rows {
        self.tasks.busiest(job, MAX_TASKS, &self.job_layout)
    }

    /// A live job, or one that has ended since the latest sample, with the node over its stay.
    /// `None` for any other, and before its first sample.
    pub fn job_report(&self, id: JobId) -> Option<Report<'_>> {
        let (job, [first, last]) = (self.jobs.get(&id)?, self.lives.stays.get(&id)?);
        let (summary, mut report) = self.between(first, last);
        let mut own = summary.job_report(job, &report.node);
        own.end = own.end.min(last.end);
        (report.end, report.jobs, report.cost) = (last.end, vec![own], None);
        report.notes = self.job_notes(first);
        report.timeline = self.job_timeline(job, first);
        report.folded = self.tasks.rows.get(&(id, Key::Folded)).map_or(0, |row| row.folded);
        Some(report)
    }

    /// Of [`Self::job_report`], the bottleneck alone.
    pub fn bottleneck(&self, id: JobId) -> Option<Bottleneck> {
        let (job, [first, last]) = (self.jobs.get(&id)?, self.lives.stays.get(&id)?);
        let (summary, report) = self.between(first, last);
        Some(summary.job_totals(job, &report.node).verdict.bottleneck)
    }

    fn between(&self, first: &Mark, last: &Mark) -> (Summary<'_>, Report<'_>) {
        let backdrop = last.since(first, &self.node_layout);
        let summary = Summary { length: backdrop.length, alone: true, ..self.summary() };
        (summary, summary.report_of(&backdrop.node))
    }

    /// A job's report as a whole run, in steps of one interval or more. Empty where [`Self::job_report`]
    /// is `None`, and unless it was made [with timelines](Self::with_timelines).
    pub fn job_records(&self, id: JobId) -> Vec<Record> {
        let (Some(job), Some([first, last]), Some(courses), Some(header)) =
            (self.jobs.get(&id), self.lives.stays.get(&id), &self.courses, &self.header)
        else {
            return Vec::new();
        };
        let own_start = job.start.filter(|_| !began_earlier(job, header.start));
        let start = own_start.map_or(first.end, |start| start.min(first.end));
        let header = Header { start, notes: self.job_notes(first), ..header.clone() };
        let mut records = vec![Record::Header(header.into())];
        let parts = self.run.parts_of(id).filter_map(|(part, _)| self.lives.parts.get(&(id, part)));
        let all: Vec<_> = [job].into_iter().chain(parts).collect();
        records.extend(all.iter().map(|&job| Record::Job(Job { end: None, ..job.clone() })));
        let Timeline { gaps, markers, .. } = self.job_timeline(job, first);
        records.extend(gaps.into_iter().map(Record::Gap));
        records.extend(markers.into_iter().map(Record::Marker));

        let mut before: &Mark = first;
        for (mark, rows) in courses.steps(id, last) {
            records.push(Record::Sample(self.step(id, &rows, before, mark)));
            before = mark;
        }
        self.job_tasks(id, last.end, &mut records);
        records.extend(self.run.profiles.get(&id).cloned().map(|own| Record::Profile(own.into())));
        records.extend(self.run.mpi.get(&id).cloned().map(|own| Record::MpiCalls(own.into())));
        let ended = all.into_iter().rev().filter(|job| job.end.is_some());
        records.extend(ended.cloned().map(Record::Job));
        records
    }

    fn step(&self, job: JobId, rows: &[(JobId, Cells)], start: &Mark, end: &Mark) -> Sample {
        let backdrop = end.since(start, &self.node_layout);
        let rows = rows.iter().map(|(id, cells)| (*id, self.job_layout.readings(cells)));
        let (jobs, parts) = rows.partition(|(id, _)| *id == job);
        let node = backdrop.node.into_iter().map(|(place, cells)| {
            let mut readings = self.node_layout.readings(&cells);
            readings.retain(|own| own.span_ns > 0 || own.values.iter().any(|value| *value != 0));
            (place, readings)
        });
        let node = node.collect();
        Sample { end: end.end, length: backdrop.length, jobs, parts, node, ..Sample::default() }
    }

    /// Each listed row as one task, and their totals in a sample of no length.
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
                readings: self.job_layout.readings(&row.cells.unpack()),
                estimated: row.estimated,
                exited: row.exited(),
            });
        }
        records.extend((!sample.tasks.is_empty()).then_some(Record::Sample(sample)));
    }

    fn job_notes(&self, first: &Mark) -> Vec<Note> {
        let later = (self.recent.notes.values())
            .filter(|(turn, note)| *turn >= first.turn || LASTING.contains(&note.code));
        let initial = self.header.iter().flat_map(|header| &header.notes);
        initial.chain(later.map(|(_, note)| note)).cloned().collect()
    }

    fn job_timeline(&self, job: &Job, first: &Mark) -> Timeline {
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
