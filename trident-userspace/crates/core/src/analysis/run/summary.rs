//! A view of the sums over one interval or a whole run. Figures are derived when asked for, so
//! that an output can stream any number of tasks, or pay for only the few that it shows.

use std::time::Duration;

use jiff::Timestamp;

use super::Accumulator;
use crate::analysis::metrics::filtered::{self, Doubt};
use crate::analysis::metrics::{self, Counter, Figures, Gauge, Metrics, traffic, unreaped};
use crate::analysis::phases::Histories;
use crate::analysis::totals::{
    Counts, Key, Places, Rows, SeriesIndex, TaskRow, Timeline, Totals, whole_node,
};
use crate::catalog::{Combine, Metric, MissingPmu, Scope, Table};
use crate::model::{Host, Job, JobId, NoteCode, Place, Total, Value, sched, usage};

#[derive(Clone, Copy)]
pub struct Summary<'a> {
    pub(crate) run: &'a Accumulator,
    pub(crate) totals: &'a Totals,
    pub(crate) rows: &'a Rows,
    /// `None` for a single interval.
    pub(crate) histories: Option<&'a Histories>,
    /// The time that rates refer to, unless a job has an elapsed time of its own.
    pub(crate) length: Duration,
    /// Set for a report to a job's owner, which must reveal nothing of other jobs.
    pub(crate) hides_other_jobs: bool,
    /// How many exited tasks are listed only as part of a bucket.
    pub(crate) folded: u64,
}

impl Accumulator {
    /// The latest sample alone.
    pub fn interval(&self) -> Summary<'_> {
        let (totals, rows, length) = (&self.interval, &self.interval_tasks, self.interval.length);
        Summary { totals, rows, histories: None, length, folded: 0, ..self.summary() }
    }

    /// Every sample so far.
    pub fn summary(&self) -> Summary<'_> {
        Summary {
            run: self,
            totals: &self.totals,
            rows: &self.table.tasks.rows,
            histories: Some(&self.histories),
            length: self.totals.length,
            hides_other_jobs: false,
            folded: self.table.tasks.folded,
        }
    }
}

impl<'a> Summary<'a> {
    pub fn host(self) -> &'a Host {
        &self.run.host
    }

    pub fn end(self) -> Timestamp {
        self.totals.end
    }

    pub fn seconds(self) -> f64 {
        self.length.as_secs_f64()
    }

    pub fn timeline(self) -> &'a Timeline {
        &self.totals.timeline
    }

    pub fn jobs(self) -> impl Iterator<Item = (&'a Job, Figures<'a>)> {
        // The node's counts cover the whole summary, however briefly the job lived.
        let whole = Self { length: self.totals.length, ..self };
        let node = move || whole.node_sums(&self.totals.node).metrics;
        (self.totals.jobs.iter()).filter_map(move |(id, counts)| {
            Some((self.run.table.jobs.get(id)?, self.figures_with_node(counts, node)))
        })
    }

    /// The time that a job's figures refer to.
    pub fn job_seconds(self, job: JobId) -> f64 {
        self.job_length(job).as_secs_f64()
    }

    fn job_length(self, job: JobId) -> Duration {
        self.totals.jobs.get(&job).map_or(self.length, |counts| self.length_of(counts))
    }

    pub(crate) fn length_of(self, counts: &Counts) -> Duration {
        self.run.job_layout.elapsed(counts).unwrap_or(self.length)
    }

    /// A job's tasks, the busiest first.
    pub fn tasks(self, job: JobId) -> Vec<&'a TaskRow> {
        let mut rows: Vec<_> = self.rows.range(Key::all(job)).map(|(_, row)| row).collect();
        rows.sort_by(|a, b| b.cpu_seconds.total_cmp(&a.cpu_seconds));
        rows
    }

    pub fn task(self, row: &TaskRow) -> Figures<'a> {
        let wanted = |metric: &Metric| metric.scope == Scope::Job && metric.of_tasks;
        Self { length: self.job_length(row.job), ..self }.task_figures(&row.counts.unpack(), wanted)
    }

    pub fn node(self) -> Figures<'a> {
        self.node_of(&self.totals.node)
    }

    pub(crate) fn node_of(self, places: &Places) -> Figures<'a> {
        let mut figures = self.node_sums(places);
        self.take_highest(places, &mut figures.metrics);
        figures
    }

    /// The node's figures. If a metric is absent because a PMU is missing, its reason names the PMU
    /// instead of an event.
    pub fn explained_node(self) -> Figures<'a> {
        self.explain(self.node())
    }

    pub(crate) fn explain(self, mut node: Figures<'a>) -> Figures<'a> {
        let table = self.cpu_table();
        let Some(missing) = self.run.notes().iter().find(|note| note.code == NoteCode::NoUncore)
        else {
            return node;
        };
        for metric in table.metrics.iter().filter(|metric| metric.scope == Scope::Node) {
            let events = metric.formula.preferred_events().into_iter();
            let mut pmus = events.filter_map(|id| table.events.get(id.0)?.pmu.as_deref());
            if let Some(family) = pmus.find(|pmu| missing.text.contains(&MissingPmu(pmu).fact()))
                && let Some(Value::Absent(reason)) = node.metrics.get_mut(&metric.name)
            {
                *reason = MissingPmu(family).reason().into();
            }
        }
        node
    }

    /// For metrics that cannot be summed, gives the node the value of its busiest device.
    fn take_highest(self, places: &Places, metrics: &mut Metrics) {
        let devices = places.iter().filter(|(at, _)| matches!(at, Place::Device { .. }));
        let wanted = |m: &Metric| m.scope == Scope::Node && m.combine == Some(Combine::Highest);
        let derive = |(_, counts)| {
            let mut totals = self.run.node_layout.totals(counts);
            totals.retain(was_read);
            self.derive(self.host(), wanted, &totals)
        };
        let devices: Vec<_> = devices.map(derive).collect();
        for Metric { name, .. } in self.cpu_table().metrics.iter().filter(|metric| wanted(metric)) {
            let values = devices.iter().filter_map(|device| device.get(name));
            let values = values.filter_map(|value| Some((value.number()?, value)));
            if let Some((_, highest)) = values.max_by(|a, b| a.0.total_cmp(&b.0)) {
                metrics.insert(name.clone(), highest.clone());
            }
        }
    }

    fn node_sums(self, places: &Places) -> Figures<'a> {
        let sums = whole_node(places, &self.run.node_layout);
        let mut figures = self.node_figures(self.host(), Scope::Node.holds(), &sums);
        for name in self.run.node_layout.counters.keys() {
            if !figures.counters.iter().any(|counter| counter.name == name) {
                figures.counters.push(Counter::absent(name, "its counters were not read"));
            }
        }
        figures
    }

    /// Each socket with its PCIe stacks included, and then each PCIe stack and device. A place has
    /// only the metrics that it measures.
    pub fn places(self) -> impl Iterator<Item = (Place, Figures<'a>)> {
        self.places_of(&self.totals.node)
    }

    pub(crate) fn places_of(
        self,
        all: &Places,
    ) -> impl Iterator<Item = (Place, Figures<'a>)> + use<'a> {
        let mut places = all.clone();
        places.remove(&Place::Node);
        for (place, counts) in all {
            if let Place::PcieStack { socket, .. } = place {
                let socket = places.entry(Place::Socket(*socket)).or_default();
                self.run.node_layout.merge_counts(socket, counts);
            }
        }
        // A formula that uses the number of sockets must see one socket here.
        let part = Host { sockets: 1, ..self.run.host.clone() };
        places.into_iter().map(move |(place, counts)| {
            // A device has no PMU, so it has no metric that needs one.
            let may_apply = |metric: &Metric| {
                let needs_pmu = metric.absent.is_none() && metric.origin.is_none();
                metric.scope == Scope::Node && !(needs_pmu && matches!(place, Place::Device { .. }))
            };
            let mut figures = self.node_figures(&part, may_apply, &counts);
            figures.metrics.retain(|_, value| value.number().is_some());
            (place, figures)
        })
    }

    pub(crate) fn cpu_table(self) -> &'a Table {
        self.run.catalog.table(self.run.host.model.as_deref())
    }

    /// The figures of a job or part. `node` gives the node's metrics over the same time.
    pub(crate) fn figures_with_node(
        self,
        counts: &Counts,
        node: impl FnOnce() -> Metrics,
    ) -> Figures<'a> {
        let summary = Self { length: self.length_of(counts), ..self };
        let mut figures = summary.task_figures(counts, Scope::Job.holds());
        traffic::estimate(&mut figures.metrics, node);
        figures
    }

    /// The figures that jobs and tasks have in common.
    fn task_figures(self, counts: &Counts, wanted: impl Fn(&Metric) -> bool) -> Figures<'a> {
        let layout = &self.run.job_layout;
        let mut totals = layout.totals(counts);
        let is_there = |total: &Total| total.span_ns > 0 || total.group.pmu != usage::PMU;
        let has = |sources: &[SeriesIndex]| sources.iter().any(|at| is_there(&totals[at.group]));
        let is_filtered = Doubt::of(&self.run.catalog, self.host(), &totals) != Doubt::None;
        let is_dead = |at: &SeriesIndex| {
            let total = &totals[at.group];
            is_filtered && metrics::is_core(&total.group.pmu) && total.values[at.series] == 0
        };
        let too_low = unreaped::events(&totals);
        let counted = layout.counters.iter().filter(|(_, at)| has(at)).map(|(name, at)| {
            if at.iter().all(is_dead) {
                Counter::absent(name, filtered::REASON)
            } else if too_low.contains(&name.as_str()) {
                unreaped::counter(&Counter::sum(name, layout.unit(at), at, &totals))
            } else {
                Counter::sum(name, layout.unit(at), at, &totals)
            }
        });
        let absent = (self.run.header.iter().flat_map(|header| &header.absent))
            .filter(|(name, _)| !layout.counters.contains_key(*name))
            .map(|(name, reason)| Counter::absent(name, reason));
        let counters = counted.chain(absent).collect();
        let gauges = (layout.gauges.iter().filter(|(_, at)| has(at)))
            .map(|(name, at)| Gauge::of(name, layout.unit(at), at, &totals))
            .collect();
        totals.retain(is_there);
        Figures {
            cpu_seconds: layout.seconds(counts, sched::CPU_TIME),
            run_queue_seconds: layout.seconds(counts, sched::RUN_QUEUE_TIME),
            io_wait_seconds: layout.seconds(counts, sched::IO_WAIT_TIME),
            counters,
            gauges,
            metrics: metrics::mark_uncertain_peak(self.derive(self.host(), wanted, &totals)),
            totals,
        }
    }

    fn node_figures(
        self,
        host: &Host,
        wanted: impl Fn(&Metric) -> bool,
        counts: &Counts,
    ) -> Figures<'a> {
        let layout = &self.run.node_layout;
        let mut totals = layout.totals(counts);
        let counters = (layout.counters.iter())
            .filter(|(_, sources)| sources.iter().any(|source| was_read(&totals[source.group])))
            .map(|(name, sources)| Counter::sum(name, layout.unit(sources), sources, &totals))
            .collect();
        let gauges = (layout.gauges.iter())
            .map(|(name, at)| Gauge::of(name, layout.unit(at), at, &totals))
            .filter(|gauge| gauge.level.is_some())
            .collect();
        totals.retain(was_read);
        let metrics = self.derive(host, wanted, &totals);
        Figures { counters, gauges, metrics, totals, ..Figures::default() }
    }

    fn derive(self, host: &Host, wanted: impl Fn(&Metric) -> bool, totals: &[Total]) -> Metrics {
        let totals: Vec<_> = totals.iter().filter_map(metrics::for_formulas).collect();
        metrics::derive(&self.run.catalog, host, wanted, &totals, self.seconds())
    }
}

/// Time passes for the node whatever runs, so a group without a reading was not measured. For a
/// job, such a group counts as zero.
fn was_read(total: &Total) -> bool {
    total.span_ns > 0 || total.values.iter().any(|value| *value != 0)
}
