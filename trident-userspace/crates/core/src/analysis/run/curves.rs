//! Metrics over time, in a bounded number of points. Each point is derived from the counts of its
//! bin, added up: an average of ratios would give an idle second the weight of a busy one.

use std::collections::VecDeque;
use std::sync::Arc;

use indexmap::IndexMap;
use jiff::{SignedDuration, Timestamp};

use super::{Accumulator, Summary};
use crate::analysis::metrics::Figures;
use crate::analysis::totals::Per;
use crate::catalog::Catalog;
use crate::model::{Header, Job, JobId, Record, Sample, usage};

/// A shorter hole between two samples comes from rounding stored times, or from the clock's slew.
const MAX_JITTER: SignedDuration = SignedDuration::from_millis(50);
/// The followed job gets this id, since each run numbers its jobs differently.
const JOB: JobId = JobId(0);
/// No quiet job is left out of so many samples in a row.
const MAX_SKIPPED: usize = 64;

/// For each name that has a value anywhere, its value at each point.
pub type Columns = IndexMap<String, Vec<Option<f64>>>;

pub struct Point {
    pub start: Timestamp,
    pub end: Timestamp,
    /// The time that was measured. It is less than `end - start` if the point spans a short gap.
    pub seconds: f64,
}

/// The curves of one job and its node, or of a node alone. Runs must come in the order of time.
pub struct Curves {
    pub points: Vec<Point>,
    pub job: Columns,
    pub node: Columns,
    width: SignedDuration,
    header: Option<Header>,
    followed: Option<Job>,
    /// The latest samples that the job was not in.
    skipped: VecDeque<Sample>,
    ended: Option<Timestamp>,
    bin: Option<(Point, Accumulator)>,
    whole: Accumulator,
}

impl Curves {
    /// A point stands for about `width`, or for one sample if that is longer.
    pub fn new(width: SignedDuration, catalog: Arc<Catalog>) -> Self {
        Self {
            points: Vec::new(),
            job: Columns::new(),
            node: Columns::new(),
            width,
            header: None,
            followed: None,
            skipped: VecDeque::new(),
            ended: None,
            bin: None,
            whole: Accumulator::new(Per::Job, catalog),
        }
    }

    /// Takes the records of runs that were filtered to at most one job.
    pub fn push(&mut self, record: Record) {
        match record {
            Record::Header(header) => {
                let differs = |last: &Header| {
                    last.job_groups != header.job_groups || last.node_groups != header.node_groups
                };
                if self.header.as_ref().is_some_and(differs) {
                    self.close_bin();
                }
                self.header = Some(Header::clone(&header));
                self.whole.push(&Record::Header(header));
            }
            Record::Job(Job { part_of: Some(_), .. }) => {}
            Record::Job(job) => {
                self.ended = job.end;
                let job = self.followed.insert(Job { id: JOB, end: None, ..job });
                self.whole.push(&Record::Job(job.clone()));
            }
            Record::Sample(sample) => self.add(sample),
            other => self.whole.push(&other),
        }
    }

    /// Makes a point of the samples since the last one. Call it after the last record.
    pub fn close_bin(&mut self) {
        let Some((point, sums)) = self.bin.take() else { return };
        let summary = sums.summary();
        let job = summary.jobs().next().map(|(_, figures)| figures);
        extend(&mut self.job, self.points.len(), job.as_ref());
        extend(&mut self.node, self.points.len(), Some(&summary.node()));
        self.points.push(Point { seconds: summary.job_seconds(JOB), ..point });
    }

    /// The summary of all the points together, with the gaps and markers.
    pub fn whole(&self) -> Summary<'_> {
        self.whole.summary()
    }

    /// The time that all the points stand for.
    pub fn seconds(&self) -> f64 {
        self.whole().job_seconds(JOB)
    }

    fn add(&mut self, mut sample: Sample) {
        if sample.length.is_zero() {
            return;
        }
        if self.followed.is_some() && sample.jobs.is_empty() {
            self.skipped.drain(..usize::from(self.skipped.len() == MAX_SKIPPED));
            return self.skipped.push_back(sample);
        }
        let elapsed = sample.jobs.iter().filter_map(|(_, readings)| usage::elapsed(readings));
        let length = elapsed.reduce(|a, b| a + b).unwrap_or(sample.length);
        let end = self.ended.map_or(sample.end, |ended| ended.min(sample.end));
        let Ok(mut start) = end.checked_sub(length) else { return };
        for earlier in
            self.skipped.drain(..).filter(|skipped| skipped.end.duration_since(start) > MAX_JITTER)
        {
            sample.length += earlier.length;
            sample.node.extend(earlier.node);
        }
        if let Some(last) = self.bin.as_ref().map(|(point, _)| point).or(self.points.last()) {
            let hole = start.duration_since(last.end);
            // A copy of a run, or a second collector, covers the same time again and is skipped.
            if end.duration_since(last.end) <= end.duration_since(start) / 2 {
                return;
            }
            if hole <= MAX_JITTER {
                start = last.end;
            } else if hole > self.width / 2 {
                self.close_bin();
            }
        }
        sample.jobs.iter_mut().for_each(|(id, _)| *id = JOB);
        let record = Record::Sample(sample);
        self.whole.push(&record);
        let (point, sums) = self.bin.get_or_insert_with(|| {
            let mut sums = Accumulator::new(Per::Job, self.whole.catalog.clone());
            let header = self.header.clone().map(|header| Record::Header(header.into()));
            let job = self.followed.clone().map(Record::Job);
            header.iter().chain(&job).for_each(|record| sums.push(record));
            (Point { start, end, seconds: 0.0 }, sums)
        });
        sums.push(&record);
        point.end = end;
        if end.duration_since(point.start) >= self.width.mul_f64(0.9) {
            self.close_bin();
        }
    }
}

/// Appends one value to each column. The columns have `length` values so far.
fn extend(columns: &mut Columns, length: usize, figures: Option<&Figures>) {
    if let Some(figures) = figures {
        let times = [
            ("cpu_seconds", figures.cpu_seconds),
            ("run_queue_seconds", figures.run_queue_seconds),
        ];
        let metrics = figures.metrics.iter().map(|(name, value)| (&**name, value.number()));
        for (name, value) in times.into_iter().chain(metrics).filter(|(_, value)| value.is_some()) {
            columns.entry(name.to_owned()).or_insert_with(|| vec![None; length]).push(value);
        }
    }
    columns.values_mut().for_each(|column| column.resize(length + 1, None));
}
