//! Prometheus: each job's state between scrapes, and the page that a scrape gets.

mod declared;
mod page;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use trident_core::analysis::{Accumulator, Bottleneck, Tallies, Tally};
use trident_core::catalog::{Catalog, Metric, Scope};
use trident_core::model::{Job, JobId, Record, Sample};

use self::declared::{Exported, Values};
pub use self::page::{CONTENT_TYPE, Snapshot};
use self::page::{Collector, JobLabels, Row, Usage};
use super::printable;

/// How long an ended job stays, so that a scrape sees its last counts. The time is the sum of
/// the samples' lengths, so that a step of the wall clock does not affect it.
const LINGER: Duration = Duration::from_mins(5);
const MAX_ENDED: usize = 2000;
/// A verdict takes a tenth of a millisecond. Each scrape renews at most this many verdicts, and
/// each interval gives at most this many ended jobs a final one.
const MAX_VERDICTS_AT_ONCE: usize = 64;
/// A job can choose any account name, so the number of groups needs a bound.
const MAX_GROUPS: usize = 1000;
const FURTHER_GROUPS: &str = "[further]";
const UNKNOWN_GROUP: &str = "[unknown]";
const MAX_LABEL_LENGTH: usize = 128;

/// The level at which series are exported.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum By {
    #[default]
    Job,
    User,
    Account,
}

struct LiveJob {
    identity: Arc<JobLabels>,
    /// The job's name, from which the unique `name` label is made.
    name: String,
    /// Whether this is `other`: the tasks that belong to no job.
    is_other: bool,
    tally: Tally,
    usage: Usage,
    verdict: Option<Bottleneck>,
    /// The number of the scrape that last renewed the verdict.
    verdict_scrape: u64,
}

/// The jobs of a user or an account.
#[derive(Default)]
struct Group {
    usage: Usage,
    last_seen: Duration,
}

pub struct PrometheusState {
    by: By,
    tallies: Tallies,
    live: BTreeMap<JobId, LiveJob>,
    /// Ended jobs, the oldest first, each with the value of `clock` at its end.
    ended: VecDeque<(Duration, Row)>,
    /// The `name` labels in use.
    labels: HashSet<String>,
    groups: BTreeMap<String, Group>,
    all_jobs: Usage,
    job_metrics: Exported,
    node_metrics: Exported,
    node: Values,
    collector: Collector,
    /// The sum of the samples' lengths.
    clock: Duration,
    scrapes: u64,
    /// How many ended jobs got a final verdict in this interval.
    final_verdicts: usize,
}

impl PrometheusState {
    pub fn new(by: By, catalog: Arc<Catalog>) -> Self {
        Self {
            by,
            job_metrics: Exported::of(catalog.presentation(), Scope::Job),
            node_metrics: Exported::of(catalog.presentation(), Scope::Node),
            node: Values::default(),
            tallies: Tallies::new(catalog),
            live: BTreeMap::new(),
            ended: VecDeque::new(),
            labels: HashSet::new(),
            groups: BTreeMap::new(),
            all_jobs: Usage::default(),
            collector: Collector::default(),
            clock: Duration::ZERO,
            scrapes: 0,
            final_verdicts: 0,
        }
    }

    pub fn set_by(&mut self, by: By) {
        if std::mem::replace(&mut self.by, by) != by {
            self.groups.clear();
            self.forget_ended(Duration::ZERO);
        }
    }

    /// `record` must already have been pushed to `run`.
    pub fn push(&mut self, record: &Record, run: &Accumulator) {
        match record {
            Record::Header(header) => self.tallies.begin(header),
            Record::Job(job) if job.part_of.is_none() => {
                self.update_job(job);
                if job.end.is_some() {
                    self.end(job.id, run);
                }
            }
            Record::Sample(sample) => self.add(sample),
            Record::Gap(gap) => {
                self.collector.gap_seconds +=
                    gap.end.duration_since(gap.start).as_secs_f64().max(0.0);
            }
            _ => {}
        }
    }

    fn update_job(&mut self, job: &Job) {
        let name = match self.live.get(&job.id) {
            Some(known) if known.name == job.name => known.identity.name.clone(),
            known => {
                known.inspect(|known| _ = self.labels.remove(&known.identity.name));
                let mut name = label(&job.name);
                while !self.labels.insert(name.clone()) {
                    name = format!("{name}#{}", job.id.0);
                }
                name
            }
        };
        let batch = job.batch.as_deref().cloned().unwrap_or_default();
        let text = |text: Option<String>| text.as_deref().map(label).unwrap_or_default();
        let identity = Arc::new(JobLabels {
            name,
            scheduler: text(job.batch.as_ref().map(|batch| batch.scheduler.to_string())),
            id: text(batch.id),
            user: text(batch.user.or(batch.uid.map(|uid| uid.to_string()))),
            account: text(batch.account),
        });
        let entry = self.live.entry(job.id).or_insert_with(|| LiveJob {
            identity: identity.clone(),
            name: String::new(),
            is_other: job.name == "other" && job.cgroup.is_none(),
            tally: Tally::default(),
            usage: Usage::default(),
            verdict: None,
            verdict_scrape: 0,
        });
        (entry.identity, entry.name) = (identity, job.name.clone());
    }

    fn add(&mut self, sample: &Sample) {
        self.clock += sample.length;
        self.final_verdicts = 0;
        for (job, readings) in &sample.jobs {
            if let Some(entry) = self.live.get_mut(job) {
                self.tallies.add(&mut entry.tally, readings, sample.length);
            }
        }
        self.tallies.add_node(&sample.node, sample.length);
        self.collector.last_sample = Some(sample.end);
        if let Some(mut cost) = sample.cost {
            cost.cpu += self.collector.cost.map_or(Duration::ZERO, |before| before.cpu);
            self.collector.cost = Some(cost);
        }
        self.forget_ended(LINGER);
    }

    fn forget_ended(&mut self, age: Duration) {
        while let Some((_, row)) = self.ended.pop_front_if(|(end, _)| *end + age <= self.clock) {
            self.labels.remove(&row.identity.name);
        }
    }

    fn end(&mut self, id: JobId, run: &Accumulator) {
        let Some(mut entry) = self.live.remove(&id) else { return };
        self.settle(&mut entry);
        self.collector.jobs_ended += 1;
        if self.by != By::Job {
            self.labels.remove(&entry.identity.name);
            return;
        }
        if self.final_verdicts < MAX_VERDICTS_AT_ONCE {
            self.final_verdicts += 1;
            entry.verdict = run.bottleneck(id).or(entry.verdict);
        }
        let row = Row { memory_bytes: None, is_running: false, ..entry.row() };
        self.ended.push_back((self.clock, row));
        if self.ended.len() > MAX_ENDED {
            self.ended.pop_front().inspect(|(_, row)| _ = self.labels.remove(&row.identity.name));
            self.collector.jobs_dropped += 1;
        }
    }

    /// Adds the job's recent counts to its own usage and to the totals. Returns its group's name.
    fn settle(&mut self, entry: &mut LiveJob) -> Option<String> {
        let mut declared = Values::default();
        if !self.job_metrics.0.is_empty() {
            let wanted = |metric: &Metric| self.job_metrics.contains(metric);
            let stretch = self.tallies.job_metrics(&entry.tally, wanted);
            declared = self.job_metrics.update(&mut entry.usage.declared, stretch);
        }
        let more = Usage { amounts: self.tallies.settle(&mut entry.tally), declared };
        entry.usage.amounts.add(&more.amounts);
        if entry.is_other {
            return None;
        }
        self.all_jobs.add(&more);
        let owner = match self.by {
            By::Job => return None,
            By::User => &entry.identity.user,
            By::Account => &entry.identity.account,
        };
        let name = match owner.as_str() {
            "" => UNKNOWN_GROUP,
            name if self.groups.len() < MAX_GROUPS || self.groups.contains_key(name) => name,
            _ => FURTHER_GROUPS,
        };
        let group = self.groups.entry(name.to_owned()).or_default();
        group.usage.add(&more);
        group.last_seen = self.clock;
        Some(name.to_owned())
    }

    pub fn snapshot(&mut self, run: &Accumulator) -> Snapshot {
        self.renew_verdicts(run);
        let mut snapshot = Snapshot::new(self.by, &self.tallies.host, run.notes());
        let mut live = std::mem::take(&mut self.live);
        for entry in live.values_mut() {
            let group = self.settle(entry);
            let row = entry.row();
            if !entry.is_other {
                snapshot.all_jobs.count(&row);
            }
            if let Some(group) = group {
                snapshot.groups.entry(group).or_default().count(&row);
            } else if self.by == By::Job {
                snapshot.jobs.push(row);
            }
        }
        self.live = live;
        snapshot.jobs.extend(self.ended.iter().map(|(_, row)| row.clone()));
        for (name, group) in &self.groups {
            snapshot.groups.entry(name.clone()).or_default().usage = group.usage.clone();
        }
        self.groups.retain(|_, group| group.last_seen + LINGER > self.clock);
        snapshot.all_jobs.usage = self.all_jobs.clone();
        let stretch = self.tallies.take_node_metrics(|metric| self.node_metrics.contains(metric));
        self.node_metrics.update(&mut self.node, stretch);
        (snapshot.node, snapshot.collector) = (self.node.clone(), self.collector);
        snapshot.job_metrics = self.job_metrics.clone();
        snapshot.node_metrics = self.node_metrics.clone();
        snapshot
    }

    /// Renews the verdicts that are oldest.
    fn renew_verdicts(&mut self, run: &Accumulator) {
        self.scrapes += 1;
        let mut entries: Vec<_> = self.live.iter_mut().collect();
        entries.sort_by_key(|(_, entry)| entry.verdict_scrape);
        for (id, entry) in entries.into_iter().take(MAX_VERDICTS_AT_ONCE) {
            (entry.verdict, entry.verdict_scrape) = (run.bottleneck(*id), self.scrapes);
        }
    }
}

impl LiveJob {
    fn row(&self) -> Row {
        Row {
            identity: self.identity.clone(),
            is_running: true,
            usage: self.usage.clone(),
            verdict: self.verdict,
            memory_bytes: self.tally.memory_bytes,
        }
    }
}

fn label(text: &str) -> String {
    printable(text).chars().take(MAX_LABEL_LENGTH).collect()
}
