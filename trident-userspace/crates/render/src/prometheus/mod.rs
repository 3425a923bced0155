//! Prometheus: what is kept of each job between scrapes, and the page that a scrape gets.

mod names;
mod page;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use trident_core::{
    analysis::{Accumulator, Amounts, Bottleneck, Tallies, Tally},
    catalog::Catalog,
    model::{Job, JobId, Record, Sample},
};

pub use self::page::{CONTENT_TYPE, Snapshot};
use self::page::{Collector, Identity, Row};
use super::printable;

/// How long an ended job stays, so that a scrape sees its last counts. It is measured in samples'
/// lengths, which no step of the clock changes.
const LINGER: Duration = Duration::from_mins(5);
const MAX_ENDED: usize = 2000;
/// A verdict takes a tenth of a millisecond. A scrape renews so many, and an interval gives so many
/// ended jobs their last.
const VERDICTS_AT_ONCE: usize = 64;
/// A job chooses its account, so their number needs a bound.
const MAX_GROUPS: usize = 1000;
const FURTHER_GROUPS: &str = "[further]";
const UNKNOWN_GROUP: &str = "[unknown]";
const LABEL_CHARACTERS: usize = 128;

/// What has series of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum By {
    #[default]
    Job,
    User,
    Account,
}

struct Entry {
    identity: Arc<Identity>,
    /// The name that it asked for, of which its label is made.
    name: String,
    /// It is what belongs to no job.
    is_rest: bool,
    tally: Tally,
    amounts: Amounts,
    verdict: Option<Bottleneck>,
    /// The scrape that last judged it.
    judged: u64,
}

/// The jobs of a user or an account.
#[derive(Default)]
struct Group {
    amounts: Amounts,
    seen: Duration,
}

pub struct PrometheusState {
    by: By,
    tallies: Tallies,
    live: BTreeMap<JobId, Entry>,
    /// The oldest first, each with when it ended.
    ended: VecDeque<(Duration, Row)>,
    /// The `name` labels in use.
    labels: HashSet<String>,
    groups: BTreeMap<String, Group>,
    all_jobs: Amounts,
    collector: Collector,
    clock: Duration,
    scrapes: u64,
    last_verdicts: usize,
}

impl PrometheusState {
    pub fn new(by: By, catalog: Arc<Catalog>) -> Self {
        Self {
            by,
            tallies: Tallies::new(catalog, names::FLOWS.iter().map(|flow| flow.rate)),
            live: BTreeMap::new(),
            ended: VecDeque::new(),
            labels: HashSet::new(),
            groups: BTreeMap::new(),
            all_jobs: Amounts::default(),
            collector: Collector::default(),
            clock: Duration::ZERO,
            scrapes: 0,
            last_verdicts: 0,
        }
    }

    pub fn set_by(&mut self, by: By) {
        if std::mem::replace(&mut self.by, by) != by {
            self.groups.clear();
            self.forget_ended(Duration::ZERO);
        }
    }

    /// `run` has had the record already.
    pub fn push(&mut self, record: &Record, run: &Accumulator) {
        match record {
            Record::Header(header) => self.tallies.begin(header),
            Record::Job(job) if job.part_of.is_none() => {
                self.announce(job);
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

    fn announce(&mut self, job: &Job) {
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
        let identity = Arc::new(Identity {
            name,
            scheduler: job.batch.as_ref().map(|own| own.scheduler.to_string()).unwrap_or_default(),
            id: text(batch.id),
            user: text(batch.user.or(batch.uid.map(|uid| uid.to_string()))),
            account: text(batch.account),
        });
        let entry = self.live.entry(job.id).or_insert_with(|| Entry {
            identity: identity.clone(),
            name: String::new(),
            is_rest: job.name == "other" && job.cgroup.is_none(),
            tally: Tally::default(),
            amounts: Amounts::default(),
            verdict: None,
            judged: 0,
        });
        (entry.identity, entry.name) = (identity, job.name.clone());
    }

    fn add(&mut self, sample: &Sample) {
        self.clock += sample.length;
        self.last_verdicts = 0;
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
        if self.last_verdicts < VERDICTS_AT_ONCE {
            self.last_verdicts += 1;
            entry.verdict = run.bottleneck(id).or(entry.verdict);
        }
        let row = Row { memory_bytes: None, is_running: false, ..entry.row() };
        self.ended.push_back((self.clock, row));
        if self.ended.len() > MAX_ENDED {
            self.ended.pop_front().inspect(|(_, row)| _ = self.labels.remove(&row.identity.name));
            self.collector.jobs_dropped += 1;
        }
    }

    /// Brings the job's amounts up to date, and the totals that it is in. Returns its group.
    fn settle(&mut self, entry: &mut Entry) -> Option<String> {
        let more = self.tallies.settle(&mut entry.tally);
        entry.amounts.add(&more);
        if entry.is_rest {
            return None;
        }
        self.all_jobs.add(&more);
        let own = match self.by {
            By::Job => return None,
            By::User => &entry.identity.user,
            By::Account => &entry.identity.account,
        };
        let name = match own.as_str() {
            "" => UNKNOWN_GROUP,
            name if self.groups.len() < MAX_GROUPS || self.groups.contains_key(name) => name,
            _ => FURTHER_GROUPS,
        };
        let group = self.groups.entry(name.to_owned()).or_default();
        group.amounts.add(&more);
        group.seen = self.clock;
        Some(name.to_owned())
    }

    pub fn snapshot(&mut self, run: &Accumulator) -> Snapshot {
        self.renew_verdicts(run);
        let mut snapshot = Snapshot::new(self.by, &self.tallies.host, run.notes());
        let mut live = std::mem::take(&mut self.live);
        for entry in live.values_mut() {
            let group = self.settle(entry);
            let row = entry.row();
            if !entry.is_rest {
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
            snapshot.groups.entry(name.clone()).or_default().amounts = group.amounts;
        }
        self.groups.retain(|_, group| group.seen + LINGER > self.clock);
        snapshot.all_jobs.amounts = self.all_jobs;
        (snapshot.flows, snapshot.collector) = (self.tallies.flows(), self.collector);
        snapshot
    }

    /// The stalest first.
    fn renew_verdicts(&mut self, run: &Accumulator) {
        self.scrapes += 1;
        let mut entries: Vec<_> = self.live.iter_mut().collect();
        entries.sort_by_key(|(_, entry)| entry.judged);
        for (id, entry) in entries.into_iter().take(VERDICTS_AT_ONCE) {
            (entry.verdict, entry.judged) = (run.bottleneck(*id), self.scrapes);
        }
    }
}

impl Entry {
    fn row(&self) -> Row {
        Row {
            identity: self.identity.clone(),
            is_running: true,
            amounts: self.amounts,
            verdict: self.verdict,
            memory_bytes: self.tally.memory_bytes,
        }
    }
}

fn label(text: &str) -> String {
    printable(text).chars().take(LABEL_CHARACTERS).collect()
}
