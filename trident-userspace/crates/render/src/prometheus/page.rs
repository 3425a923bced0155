//! The numbers of one scrape. They are a copy, so that another thread can render them as text.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::registry::Registry;
use trident_core::analysis::{Amounts, Bottleneck};
use trident_core::catalog::LEVEL_1;
use trident_core::model::{Cost, Host, Note};

use super::By;
use super::declared::{Exported, Values};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

type Labels<'a> = Vec<(&'static str, &'a str)>;
type ReadAmount = fn(&Amounts) -> Option<f64>;

/// The name, value and help of each of a job's raw times and counts, which are not metrics of the
/// catalog. The names lack the prefix and `_total`.
pub const JOB_COUNTERS: [(&str, ReadAmount, &str); 9] = [
    ("cpu_seconds", |all| all.cpu_seconds, "Time on a CPU."),
    (
        "allocated_cpu_seconds",
        |all| all.allocated_cpu_seconds,
        "The CPUs that were allowed, times the time that passed.",
    ),
    (
        "run_queue_seconds",
        |all| all.run_queue_seconds,
        "Time that threads were ready to run, and waited for a CPU.",
    ),
    ("io_wait_seconds", |all| all.io_wait_seconds, "Time that threads were blocked on I/O."),
    (
        "counted_seconds",
        |all| all.counted_seconds,
        "The CPU time during which events were counted.",
    ),
    ("page_faults", |all| all.page_faults, "Page faults, as counted."),
    ("instructions", |all| all.instructions, "Instructions completed, as counted."),
    ("cycles", |all| all.cycles, "Clock cycles, as counted."),
    (
        "topdown_estimated_seconds",
        |all| all.top_down_estimated_seconds,
        "The CPU time whose Top-Down shares are estimates.",
    ),
];

/// An unknown value is empty, which Prometheus treats as no label.
#[derive(Debug)]
pub struct JobLabels {
    pub name: String,
    pub scheduler: String,
    pub id: String,
    pub user: String,
    pub account: String,
}

/// The series that a job and a total of jobs both have.
#[derive(Clone, Debug, Default)]
pub struct Usage {
    pub amounts: Amounts,
    pub declared: Values,
}

impl Usage {
    pub fn add(&mut self, more: &Self) {
        self.amounts.add(&more.amounts);
        self.declared.add(&more.declared);
    }
}

#[derive(Clone, Debug)]
pub struct Row {
    pub identity: Arc<JobLabels>,
    pub is_running: bool,
    pub usage: Usage,
    pub verdict: Option<Bottleneck>,
    pub memory_bytes: Option<f64>,
}

/// The totals of a user's jobs, of an account's, or of all.
#[derive(Clone, Debug, Default)]
pub struct Totals {
    pub usage: Usage,
    memory_bytes: Option<f64>,
    /// The number of running jobs with each bottleneck.
    running: BTreeMap<&'static str, u32>,
}

impl Totals {
    /// Counts a running job.
    pub fn count(&mut self, job: &Row) {
        *self.running.entry(job.verdict.map_or("pending", Bottleneck::name)).or_default() += 1;
        if let Some(bytes) = job.memory_bytes {
            *self.memory_bytes.get_or_insert(0.0) += bytes;
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Collector {
    /// The CPU time so far, and the latest memory.
    pub cost: Option<Cost>,
    pub last_sample: Option<Timestamp>,
    pub gap_seconds: f64,
    pub jobs_ended: u64,
    pub jobs_dropped: u64,
}

#[derive(Debug, Default)]
pub struct Snapshot {
    by: By,
    host: Host,
    notes: BTreeSet<String>,
    pub(super) jobs: Vec<Row>,
    pub(super) groups: BTreeMap<String, Totals>,
    pub(super) all_jobs: Totals,
    pub(super) job_metrics: Exported,
    pub(super) node_metrics: Exported,
    pub(super) node: Values,
    pub(super) collector: Collector,
}

impl Snapshot {
    pub(super) fn new(by: By, host: &Host, notes: &[Note]) -> Self {
        let notes = notes.iter().map(|note| note.code.to_string()).collect();
        Self { by, host: host.clone(), notes, ..Self::default() }
    }

    /// The part that any client may see: nothing that tells one job, user or account from another.
    pub fn totals(&self) -> Self {
        Self {
            host: self.host.clone(),
            notes: self.notes.clone(),
            all_jobs: self.all_jobs.clone(),
            job_metrics: self.job_metrics.clone(),
            node_metrics: self.node_metrics.clone(),
            node: self.node.clone(),
            collector: self.collector,
            ..Self::default()
        }
    }

    pub fn render(self) -> String {
        let (mut registry, mut text) = (Registry::default(), String::new());
        registry.register_collector(Box::new(self));
        prometheus_text::encode(&mut text, &registry).expect("a string takes any text");
        text
    }

    fn jobs(&self, page: &mut Page) -> fmt::Result {
        let jobs = || self.jobs.iter().map(|job| (vec![("name", &*job.identity.name)], job));
        let info = jobs().map(|(mut labels, Row { identity, is_running, .. })| {
            let JobLabels { scheduler, id, user, account, .. } = &**identity;
            let state = if *is_running { "running" } else { "ended" };
            labels.extend([("scheduler", &**scheduler), ("id", id), ("user", user)]);
            labels.extend([("account", &**account), ("state", state)]);
            labels.retain(|(_, value)| !value.is_empty());
            (labels, 1.0)
        });
        page.family("job_info", Gauge, "Who a job is.", info)?;
        let verdicts = jobs().filter_map(|(labels, job)| {
            Some((with(labels, "bottleneck", job.verdict?.name()), 1.0))
        });
        page.family("job_verdict", Gauge, "What has limited a job so far.", verdicts)?;
        page.usage("job", &self.job_metrics, || {
            jobs().map(|(labels, job)| (labels, &job.usage, job.memory_bytes))
        })
    }

    fn node(&self, page: &mut Page) -> fmt::Result {
        let Host { cpu, model, kernel, cpus, .. } = &self.host;
        let model = model.as_deref().unwrap_or_default();
        let labels = vec![("cpu", &**cpu), ("model", model), ("kernel", kernel)];
        page.family("node_info", Gauge, "What the node is.", [(labels, 1.0)])?;
        page.one("node_cpus", Gauge, "Logical CPUs.", Some((*cpus).into()))?;
        page.declared("node", &self.node_metrics, || [(Vec::new(), &self.node)].into_iter())
    }

    fn collector(&self, page: &mut Page) -> fmt::Result {
        let Collector { cost, last_sample, gap_seconds, jobs_ended, jobs_dropped } = self.collector;
        let version = vec![("version", env!("CARGO_PKG_VERSION"))];
        page.family("collector_info", Gauge, "The collector's version.", [(version, 1.0)])?;
        let notes = self.notes.iter().map(|code| (vec![("code", &**code)], 1.0));
        page.family("collector_note", Gauge, "What has limited the measurement.", notes)?;
        let cpu_seconds = cost.map(|cost| cost.cpu.as_secs_f64());
        let resident = cost.map(|cost| cost.resident_bytes as f64);
        let maps = cost.map(|cost| cost.map_bytes as f64);
        let time = last_sample.map(|time| time.as_duration().as_secs_f64());
        let [ended, dropped] = [jobs_ended, jobs_dropped].map(|count| Some(count as f64));
        let all = [
            ("cpu_seconds", Counter, "The collector's own CPU time.", cpu_seconds),
            ("resident_bytes", Gauge, "The collector's own memory.", resident),
            ("map_bytes", Gauge, "The kernel's memory for the collector's maps.", maps),
            ("last_sample_timestamp_seconds", Gauge, "When the latest interval ended.", time),
            ("gap_seconds", Counter, "Time in which nothing was counted.", Some(gap_seconds)),
            ("ended_jobs", Counter, "Jobs that have ended.", ended),
            ("dropped_jobs", Counter, "Ended jobs that made room for later ones.", dropped),
        ];
        all.into_iter().try_for_each(|(name, kind, help, value)| {
            page.one(&format!("collector_{name}"), kind, help, value)
        })
    }
}

impl prometheus_client::collector::Collector for Snapshot {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let page = &mut Page(encoder);
        self.jobs(page)?;
        let key = if self.by == By::Account { "account" } else { "user" };
        let groups = self.groups.iter().map(|(name, totals)| (vec![(key, &**name)], totals));
        page.totals(key, &self.job_metrics, &groups.collect::<Vec<_>>())?;
        page.totals("all_jobs", &self.job_metrics, &[(Vec::new(), &self.all_jobs)])?;
        self.node(page)?;
        self.collector(page)
    }
}

struct Page<'a>(DescriptorEncoder<'a>);

impl Page<'_> {
    /// Writes a metric family, unless it has no series.
    fn family<'a>(
        &mut self,
        name: &str,
        kind: MetricType,
        help: &str,
        series: impl IntoIterator<Item = (Labels<'a>, f64)>,
    ) -> fmt::Result {
        let mut series = series.into_iter().peekable();
        if series.peek().is_none() {
            return Ok(());
        }
        let name = format!("trident_{name}");
        let mut family = self.0.encode_descriptor(&name, help, None, kind)?;
        series.try_for_each(|(labels, value)| {
            let mut one = family.encode_family(&labels)?;
            match kind {
                Counter => one.encode_counter::<NoLabelSet, _, f64>(&value, None),
                _ => one.encode_gauge(&value),
            }
        })
    }

    fn one(&mut self, name: &str, kind: MetricType, help: &str, value: Option<f64>) -> fmt::Result {
        self.family(name, kind, help, value.map(|value| (Vec::new(), value)))
    }

    /// Writes a family for each of the declared `metrics`, with a series for each of the `rows`.
    fn declared<'a, I: Iterator<Item = (Labels<'a>, &'a Values)>>(
        &mut self,
        prefix: &str,
        metrics: &Exported,
        rows: impl Fn() -> I,
    ) -> fmt::Result {
        for (index, show) in metrics.0.iter().enumerate() {
            let Some(family) = &show.prometheus else { continue };
            let kind = if family.gauge { Gauge } else { Counter };
            let help = family.help.as_deref().or(show.about.as_deref()).unwrap_or_default();
            let series = rows().filter_map(|(labels, values)| Some((labels, values.get(index)?)));
            self.family(&format!("{prefix}_{}", family.name), kind, help, series)?;
        }
        Ok(())
    }

    /// Writes the families that jobs and totals of jobs share. A row's last field is its memory.
    fn usage<'a, I: Iterator<Item = (Labels<'a>, &'a Usage, Option<f64>)>>(
        &mut self,
        prefix: &str,
        metrics: &Exported,
        rows: impl Fn() -> I,
    ) -> fmt::Result {
        for (name, value, help) in JOB_COUNTERS {
            let series = rows().filter_map(|(labels, all, _)| Some((labels, value(&all.amounts)?)));
            self.family(&format!("{prefix}_{name}"), Counter, help, series)?;
        }
        let top_down = rows().flat_map(|(labels, all, _)| {
            LEVEL_1.into_iter().zip(all.amounts.top_down).filter_map(move |(category, seconds)| {
                Some((with(labels.clone(), "category", category), seconds?))
            })
        });
        let help = "CPU time, shared out by what the core's capacity went to.";
        self.family(&format!("{prefix}_topdown_seconds"), Counter, help, top_down)?;
        let memory = rows().filter_map(|(labels, _, bytes)| Some((labels, bytes?)));
        let help = "Memory held now, without the page cache.";
        self.family(&format!("{prefix}_memory_bytes"), Gauge, help, memory)?;
        self.declared(prefix, metrics, || rows().map(|(labels, all, _)| (labels, &all.declared)))
    }

    fn totals(
        &mut self,
        prefix: &str,
        metrics: &Exported,
        all: &[(Labels, &Totals)],
    ) -> fmt::Result {
        let running = all.iter().flat_map(|(labels, totals)| {
            (totals.running.iter())
                .map(|(name, jobs)| (with(labels.clone(), "bottleneck", name), f64::from(*jobs)))
        });
        self.family(&format!("{prefix}_running"), Gauge, "Running jobs, by verdict.", running)?;
        self.usage(prefix, metrics, || {
            all.iter().map(|(labels, totals)| (labels.clone(), &totals.usage, totals.memory_bytes))
        })
    }
}

fn with<'a>(mut labels: Labels<'a>, key: &'static str, value: &'a str) -> Labels<'a> {
    labels.push((key, value));
    labels
}
