//! The raw counts of one validation kernel, in a form that can be saved and analysed again.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use indexmap::IndexMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use trident_core::analysis::{Accumulator, Per};
use trident_core::catalog::Catalog;
use trident_core::model::{
    Group, Header, Host, Job, JobId, Place, Reading, Record, Sample, Series, SeriesKind,
};
use trident_store::recording::{Recording, Selection};

use super::kernels::THREAD;

#[derive(Default, Serialize, Deserialize)]
pub struct Counts {
    /// The amount of work that [`Kernel::run`](super::Kernel::run) reported.
    pub done: u64,
    /// The length of the run.
    pub seconds: f64,
    /// The counts of the thread that did the known work.
    pub thread: Vec<GroupSums>,
    /// The counts of the node's uncore PMUs, summed over all sockets.
    pub node: Vec<GroupSums>,
    /// Events that could not be counted, with the reasons. Not saved: a reason may name a path.
    #[serde(skip)]
    pub absent: BTreeMap<String, String>,
}

/// A [`Reading`] in a form that a person can look through.
#[derive(Serialize, Deserialize)]
pub struct GroupSums {
    pmu: String,
    span_ns: u64,
    counted_ns: u64,
    counts: IndexMap<String, i64>,
    /// The cycles and instructions that were counted while this group was on the counters.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    references: IndexMap<String, i64>,
    /// Only the scales that are not 1.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    scales: IndexMap<String, f64>,
}

impl Counts {
    /// Reads the recording of a kernel's run. Also returns the host that the recording describes.
    pub fn read(path: &Path, done: u64, catalog: &Catalog) -> Result<(Self, Host)> {
        let recording = Recording::open(path)?;
        let run = recording.runs().first().context("the trial run recorded nothing")?;
        let (mut task, mut thread, mut node, mut seconds) = (None, Vec::new(), Vec::new(), 0.0);
        let mut take = |record| {
            match record {
                Record::Task(found) if found.comm == THREAD => task = Some(found.id),
                Record::Sample(sample) => {
                    seconds += sample.length.as_secs_f64();
                    let ours = sample.tasks.iter().filter(|row| Some(row.task) == task);
                    ours.flat_map(|row| &row.readings).for_each(|r| r.add_to(&mut thread));
                    sample.node.iter().flat_map(|row| &row.1).for_each(|r| r.add_to(&mut node));
                }
                _ => {}
            }
            Ok(())
        };
        recording.read(run, Selection::default(), &mut take)?;
        recording.read_tasks(run, Selection::default(), &mut take)?;
        task.context("the collector did not see the kernel's thread")?;
        let uncore = &catalog.table(run.header.host.model.as_deref()).uncore;
        node.retain(|reading| uncore.contains_key(&reading.group.pmu));
        let [thread, node] = [thread, node].map(|all| all.iter().map(GroupSums::of).collect());
        let Header { absent, host, .. } = run.header.clone();
        Ok((Self { done, seconds, thread, node, absent }, host))
    }

    /// A run on `host` whose only job is the kernel's thread.
    pub fn as_run(&self, host: &Host, catalog: &Arc<Catalog>) -> Accumulator {
        let [thread, node] = [&self.thread, &self.node].map(|groups| {
            (0..).zip(groups).map(|(number, sums)| sums.reading(number)).collect::<Vec<_>>()
        });
        let groups = |readings: &[Reading]| readings.iter().map(|r| r.group.clone()).collect();
        let (id, length) = (JobId(1), Duration::from_secs_f64(self.seconds));
        let header = Header {
            host: host.clone(),
            source: Header::OWN_SOURCE.to_owned(),
            start: Timestamp::UNIX_EPOCH,
            interval: length,
            job_groups: groups(&thread),
            node_groups: groups(&node),
            absent: self.absent.clone(),
            notes: Vec::new(),
        };
        let (jobs, node) = (vec![(id, thread)], vec![(Place::Socket(0), node)]);
        let mut run = Accumulator::new(Per::Job, catalog.clone());
        run.push(&Record::Header(header.into()));
        run.push(&Record::Job(Job { id, ..Job::default() }));
        run.push(&Record::Sample(Sample { length, jobs, node, ..Sample::default() }));
        run
    }
}

impl GroupSums {
    #[expect(clippy::float_cmp, reason = "a plain count's scale is the literal 1")]
    fn of(Reading { group, span_ns, counted_ns, values }: &Reading) -> Self {
        let of_kind = |kind| {
            let pairs = group.series.iter().zip(values).filter(|(series, _)| series.kind == kind);
            pairs.map(|(series, value)| (series.to_string(), *value)).collect()
        };
        let scaled = group.series.iter().filter(|series| series.scale != 1.0);
        Self {
            pmu: group.pmu.clone(),
            span_ns: *span_ns,
            counted_ns: *counted_ns,
            counts: of_kind(SeriesKind::Counter),
            references: of_kind(SeriesKind::Reference),
            scales: scaled.map(|series| (series.to_string(), series.scale)).collect(),
        }
    }

    fn reading(&self, number: u32) -> Reading {
        let series = |name: &String, kind| {
            let (event, modifiers) = name.strip_suffix(":u").map_or((&**name, ""), |e| (e, "u"));
            let scale = self.scales.get(name).copied().unwrap_or(1.0);
            Series { modifiers: modifiers.to_owned(), kind, scale, ..Series::counter(event) }
        };
        let kinds =
            [(&self.counts, SeriesKind::Counter), (&self.references, SeriesKind::Reference)];
        let (series, values) = (kinds.into_iter())
            .flat_map(|(all, kind)| all.iter().map(move |(name, n)| (series(name, kind), *n)))
            .unzip();
        let group = Arc::new(Group { pmu: self.pmu.clone(), number, series });
        Reading { group, span_ns: self.span_ns, counted_ns: self.counted_ns, values }
    }
}
