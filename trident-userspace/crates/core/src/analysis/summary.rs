//! A view of the sums over one interval or a whole run. Figures are derived when asked for, so
//! that an output can stream any number of tasks, or pay for only the few that it shows.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    Accumulator, Counter, Gauge, Per, TaskRow, Timeline,
    cells::{Cells, Layout, Source},
    gauge,
    ledger::{Ledger, Places, whole_node},
    metrics::{
        self, Metrics, Scope,
        filtered::{self, Doubt},
    },
    tasks::{Key, Rows},
    traffic,
};
use crate::{
    catalog::{Combine, Metric, Table},
    model::{Cost, Host, Job, JobId, Note, Place, Total, sched, usage},
};

#[derive(Clone, Copy)]
pub struct Summary<'a> {
    pub(super) run: &'a Accumulator,
    pub(super) ledger: &'a Ledger,
    pub(super) rows: &'a Rows,
    /// The time that rates refer to, but for those of a job that has a time of its own.
    pub(super) length: Duration,
    /// Whether it must tell nothing of one job to another.
    pub(super) alone: bool,
    /// How many exited tasks are listed only as part of a bucket.
    pub folded: u64,
}

/// What is known of one job, task or part of the node.
#[derive(Clone, Debug)]
pub struct Figures<'a> {
    /// The scheduler's times, where they are measured. The node has none.
    pub cpu_seconds: Option<f64>,
    pub run_queue_seconds: Option<f64>,
    pub io_wait_seconds: Option<f64>,
    pub counters: Vec<Counter<'a>>,
    pub gauges: Vec<Gauge<'a>>,
    pub metrics: Metrics,
    /// The sums of each group, which hold its coverage.
    pub totals: Vec<Total>,
}

impl<'a> Summary<'a> {
    pub fn host(self) -> &'a Host {
        &self.run.host
    }

    pub fn per(self) -> Per {
        self.run.per
    }

    pub fn end(self) -> Timestamp {
        self.ledger.end
    }

    pub fn seconds(self) -> f64 {
        self.length.as_secs_f64()
    }

    pub fn notes(self) -> &'a [Note] {
        self.run.notes()
    }

    /// The metrics that the user declared.
    pub fn own_metrics(self) -> impl Iterator<Item = &'a Metric> {
        self.table().metrics.iter().filter(|metric| metric.origin.is_some())
    }

    pub fn timeline(self) -> &'a Timeline {
        &self.ledger.timeline
    }

    /// The collector's CPU time, and its memory at the peak.
    pub fn cost(self) -> Option<Cost> {
        self.ledger.cost
    }

    pub fn jobs(self) -> impl Iterator<Item = (&'a Job, Figures<'a>)> {
        (self.ledger.jobs.iter())
            .filter_map(move |(id, cells)| Some((self.run.jobs.get(id)?, self.job_figures(cells))))
    }

    /// The time that a job's figures refer to.
    pub fn job_seconds(self, job: JobId) -> f64 {
        self.ledger.jobs.get(&job).map_or(self.length, |cells| self.length_of(cells)).as_secs_f64()
    }

    pub(super) fn length_of(self, cells: &Cells) -> Duration {
        self.run.job_layout.elapsed(cells).unwrap_or(self.length)
    }

    /// A job's tasks, the busiest first.
    pub fn tasks(self, job: JobId) -> Vec<&'a TaskRow> {
        let mut rows: Vec<_> = self.rows.range(Key::all(job)).map(|(_, row)| row).collect();
        rows.sort_by(|a, b| b.cpu_seconds.total_cmp(&a.cpu_seconds));
        rows
    }

    pub fn task(self, row: &TaskRow) -> Figures<'a> {
        let length = self.ledger.jobs.get(&row.job).map_or(self.length, |job| self.length_of(job));
        Self { length, ..self }.task_figures(&row.cells.unpack(), |metric| {
            metric.scope == Scope::Job && metric.of_tasks
        })
    }

    pub fn node(self) -> Figures<'a> {
        self.node_of(&self.ledger.node)
    }

    pub(super) fn node_of(self, places: &Places) -> Figures<'a> {
        let mut figures = self.node_sums(places);
        self.take_highest(places, &mut figures.metrics);
        figures
    }

    /// Gives the node its busiest device's value of the metrics that do not add up.
    fn take_highest(self, places: &Places, metrics: &mut Metrics) {
        let devices = places.iter().filter(|(at, _)| matches!(at, Place::Device { .. }));
        let wanted = |m: &Metric| m.scope == Scope::Node && m.combine == Some(Combine::Highest);
        let derive = |(_, cells)| self.derive(self.host(), wanted, &self.node_totals(cells));
        let devices: Vec<_> = devices.map(derive).collect();
        for Metric { name, .. } in self.table().metrics.iter().filter(|metric| wanted(metric)) {
            let values = devices.iter().filter_map(|device| {
                device.get(name).and_then(|value| Some((value.number()?, value)))
            });
            if let Some((_, highest)) = values.max_by(|a, b| a.0.total_cmp(&b.0)) {
                metrics.insert(name.clone(), highest.clone());
            }
        }
    }

    fn node_sums(self, places: &Places) -> Figures<'a> {
        let mut figures = self.node_figures(
            self.host(),
            Scope::Node.holds(),
            &whole_node(places, &self.run.node_layout),
        );
        for name in self.run.node_layout.counters.keys() {
            if !figures.counters.iter().any(|counter| counter.name == name) {
                figures.counters.push(Counter::absent(name, "its counters were not read"));
            }
        }
        figures
    }

    /// Each socket, with its stacks included, then each stack and device: with only what it measures.
    pub fn places(self) -> impl Iterator<Item = (Place, Figures<'a>)> {
        self.places_of(&self.ledger.node)
    }

    pub(super) fn places_of(
        self,
        all: &Places,
    ) -> impl Iterator<Item = (Place, Figures<'a>)> + use<'a> {
        let mut places = all.clone();
        places.remove(&Place::Node);
        for (place, cells) in all {
            if let Place::Stack { socket, .. } = place {
                let socket = places.entry(Place::Socket(*socket)).or_default();
                self.run.node_layout.merge_counts(socket, cells);
            }
        }
        // A formula that goes by the number of sockets must see one here.
        let part = Host { sockets: 1, ..self.run.host.clone() };
        places.into_iter().map(move |(place, cells)| {
            // No PMU counts for a device.
            let may_apply = |metric: &Metric| {
                let needs_pmu = metric.absent.is_none() && metric.origin.is_none();
                metric.scope == Scope::Node && !(needs_pmu && matches!(place, Place::Device { .. }))
            };
            let mut figures = self.node_figures(&part, may_apply, &cells);
            figures.metrics.retain(|_, value| value.number().is_some());
            (place, figures)
        })
    }

    fn table(self) -> &'a Table {
        self.run.catalog.table(self.run.host.model.as_deref())
    }

    fn job_figures(self, cells: &Cells) -> Figures<'a> {
        // The node's counts are of the whole ledger, however short the job's stay in it.
        let whole = Self { length: self.ledger.length, ..self };
        self.figures_beside(cells, || whole.node_sums(&self.ledger.node).metrics)
    }

    /// Of a job or part, given the `node`'s metrics meanwhile.
    pub(super) fn figures_beside(
        self,
        cells: &Cells,
        node: impl FnOnce() -> Metrics,
    ) -> Figures<'a> {
        let own = Self { length: self.length_of(cells), ..self };
        let mut figures = own.task_figures(cells, Scope::Job.holds());
        traffic::estimate(&mut figures.metrics, node);
        figures
    }

    /// What a job and a task have alike.
    fn task_figures(self, cells: &Cells, wanted: impl Fn(&Metric) -> bool) -> Figures<'a> {
        let layout = &self.run.job_layout;
        let mut totals = layout.totals(cells);
        let is_there = |total: &Total| total.span_ns > 0 || total.group.pmu != usage::PMU;
        let has = |sources: &[Source]| sources.iter().any(|at| is_there(&totals[at.group]));
        let is_filtered = Doubt::of(&self.run.catalog, self.host(), &totals) != Doubt::None;
        let is_dead = |at: &Source| {
            let total = &totals[at.group];
            is_filtered && metrics::is_core(&total.group.pmu) && total.values[at.series] == 0
        };
        let too_low = super::unreaped::events(&totals);
        let counted = layout.counters.iter().filter(|(_, at)| has(at)).map(|(name, at)| {
            if at.iter().all(is_dead) {
                Counter::absent(name, filtered::REASON)
            } else if too_low.contains(&name.as_str()) {
                super::unreaped::counter(&Counter::sum(name, layout.unit(at), at, &totals))
            } else {
                Counter::sum(name, layout.unit(at), at, &totals)
            }
        });
        let absent = (self.run.absent.iter())
            .filter(|(name, _)| !layout.counters.contains_key(*name))
            .map(|(name, reason)| Counter::absent(name, reason));
        let counters = counted.chain(absent).collect();
        let gauges = (layout.gauges.iter().filter(|(_, at)| has(at)))
            .map(|(name, at)| Gauge::of(name, layout.unit(at), at, &totals))
            .collect();
        totals.retain(is_there);
        Figures {
            cpu_seconds: layout.seconds(cells, sched::CPU_TIME),
            run_queue_seconds: layout.seconds(cells, sched::RUN_QUEUE_TIME),
            io_wait_seconds: layout.seconds(cells, sched::IO_WAIT_TIME),
            counters,
            gauges,
            metrics: super::peak::marked(self.derive(self.host(), wanted, &totals)),
            totals,
        }
    }

    /// Time passes for the node whatever runs, so a group without a reading is not there at all,
    /// where for a job it is zero.
    fn node_totals(self, cells: &Cells) -> Vec<Total> {
        let mut totals = self.run.node_layout.totals(cells);
        totals.retain(was_read);
        totals
    }

    fn node_figures(
        self,
        host: &Host,
        wanted: impl Fn(&Metric) -> bool,
        cells: &Cells,
    ) -> Figures<'a> {
        let layout = &self.run.node_layout;
        let mut totals = layout.totals(cells);
        let counters = (layout.counters.iter())
            .filter(|(_, sources)| sources.iter().any(|source| was_read(&totals[source.group])))
            .map(|(name, sources)| Counter::sum(name, layout.unit(sources), sources, &totals))
            .collect();
        let gauges = gauges(layout, &totals).filter(|gauge| gauge.level.is_some()).collect();
        totals.retain(was_read);
        Figures {
            cpu_seconds: None,
            run_queue_seconds: None,
            io_wait_seconds: None,
            counters,
            gauges,
            metrics: self.derive(host, wanted, &totals),
            totals,
        }
    }

    fn derive(self, host: &Host, wanted: impl Fn(&Metric) -> bool, totals: &[Total]) -> Metrics {
        let totals: Vec<_> = totals.iter().filter_map(gauge::for_formulas).collect();
        metrics::derive(&self.run.catalog, host, wanted, &totals, self.seconds())
    }
}

fn was_read(total: &Total) -> bool {
    total.span_ns > 0 || total.values.iter().any(|value| *value != 0)
}

fn gauges<'a>(layout: &'a Layout, totals: &[Total]) -> impl Iterator<Item = Gauge<'a>> {
    layout.gauges.iter().map(|(name, at)| Gauge::of(name, layout.unit(at), at, totals))
}
