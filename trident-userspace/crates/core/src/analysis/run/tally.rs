//! Amounts that only grow, and add up over jobs and nodes, as a monitoring system wants them.
//!
//! A sample is only added to a row of sums. Estimates and formulas can fall as well as rise over a
//! whole run, so they are applied at each scrape, to the time since the previous one.

use std::sync::Arc;
use std::time::Duration;

use crate::analysis::metrics::{self, Amount, Counter, Metrics};
use crate::analysis::totals::{Counts, Layout};
use crate::catalog::{Catalog, LEVEL_1, Metric};
use crate::model::{Header, Host, Place, Reading, Total, Value, sched, usage};

/// An amount is `None` if it has never been measured.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Amounts {
    pub cpu_seconds: Option<f64>,
    pub allocated_cpu_seconds: Option<f64>,
    pub run_queue_seconds: Option<f64>,
    pub io_wait_seconds: Option<f64>,
    /// The CPU time during which the next three were counted.
    pub counted_seconds: Option<f64>,
    pub page_faults: Option<f64>,
    pub instructions: Option<f64>,
    pub cycles: Option<f64>,
    /// CPU time multiplied by each share of [`LEVEL_1`]. A merge of runs uses the same weights.
    pub top_down: [Option<f64>; 5],
    /// The part of that CPU time whose shares are estimates.
    pub top_down_estimated_seconds: Option<f64>,
}

impl Amounts {
    pub fn add(&mut self, more: &Self) {
        grow(&mut self.cpu_seconds, more.cpu_seconds);
        grow(&mut self.allocated_cpu_seconds, more.allocated_cpu_seconds);
        grow(&mut self.run_queue_seconds, more.run_queue_seconds);
        grow(&mut self.io_wait_seconds, more.io_wait_seconds);
        grow(&mut self.counted_seconds, more.counted_seconds);
        grow(&mut self.page_faults, more.page_faults);
        grow(&mut self.instructions, more.instructions);
        grow(&mut self.cycles, more.cycles);
        self.top_down.iter_mut().zip(more.top_down).for_each(|(sum, more)| grow(sum, more));
        grow(&mut self.top_down_estimated_seconds, more.top_down_estimated_seconds);
    }
}

fn grow(sum: &mut Option<f64>, more: Option<f64>) {
    if let Some(more) = more {
        *sum.get_or_insert(0.0) += more.max(0.0);
    }
}

/// What a job has done since it was last [settled](Tallies::settle).
#[derive(Default)]
pub struct Tally {
    recent: Option<Counts>,
    recent_seconds: f64,
    allocated_cpu_seconds: Option<f64>,
    /// Counts wait here until every group of Top-Down has had a turn on the counters.
    unshared: Counts,
    /// The latest reading.
    pub memory_bytes: Option<f64>,
}

/// The state that a run's tallies share, and the tally of the node.
pub struct Tallies {
    catalog: Arc<Catalog>,
    pub host: Host,
    counts_smt_contention: bool,
    job_layout: Layout,
    node_layout: Layout,
    node: Counts,
    node_seconds: f64,
}

impl Tallies {
    pub fn new(catalog: Arc<Catalog>) -> Self {
        Self {
            catalog,
            host: Host::default(),
            counts_smt_contention: false,
            job_layout: Layout::default(),
            node_layout: Layout::default(),
            node: Counts::default(),
            node_seconds: 0.0,
        }
    }

    pub fn begin(&mut self, header: &Header) {
        self.host = header.host.clone();
        let series = header.job_groups.iter().flat_map(|group| &group.series);
        let events: Vec<_> = series.map(|series| series.event.as_str()).collect();
        let table = self.catalog.table(self.host.model.as_deref());
        self.counts_smt_contention =
            table.events_for("smt_contention", &self.host, &events).is_some();
        for group in &header.job_groups {
            self.job_layout.place(group);
        }
    }

    /// Adds a job's readings in a sample of this `length`.
    pub fn add(&mut self, tally: &mut Tally, readings: &[Reading], length: Duration) {
        self.job_layout.add(tally.recent.get_or_insert_default(), readings);
        let used = |event: &str| {
            let of_usage = readings.iter().filter(|reading| reading.group.pmu == usage::PMU);
            let mut values = of_usage.flat_map(|read| read.group.series.iter().zip(&read.values));
            let (series, value) = values.find(|(series, _)| series.event == event)?;
            Some(*value as f64 * series.scale)
        };
        let seconds = usage::elapsed(readings).unwrap_or(length).as_secs_f64();
        tally.recent_seconds += seconds;
        grow(&mut tally.allocated_cpu_seconds, used(usage::ALLOWED_CPUS).map(|n| n * seconds));
        tally.memory_bytes =
            used("memory-held").or_else(|| used("process-memory")).or(tally.memory_bytes);
    }

    /// What the job has done since the last call.
    pub fn settle(&self, tally: &mut Tally) -> Amounts {
        let Some(counts) = tally.recent.take() else { return Amounts::default() };
        tally.recent_seconds = 0.0;
        let layout = &self.job_layout;
        let totals = layout.totals(&counts);
        let [page_faults, instructions, cycles] =
            ["page-faults", "instructions", "cycles"].map(|event| self.counter(event, &totals));
        let cpu_seconds = layout.seconds(&counts, sched::CPU_TIME);
        let coverage = cycles.as_ref().or(page_faults.as_ref()).map(|counter| counter.coverage);
        let top_down = cycles.as_ref().and_then(|_| self.top_down(&mut tally.unshared, &counts));
        let counted = |counter: Option<Counter>| counter?.counted.ok().map(Amount::number);
        Amounts {
            cpu_seconds,
            allocated_cpu_seconds: tally.allocated_cpu_seconds.take(),
            run_queue_seconds: layout.seconds(&counts, sched::RUN_QUEUE_TIME),
            io_wait_seconds: layout.seconds(&counts, sched::IO_WAIT_TIME),
            counted_seconds: cpu_seconds.zip(coverage).map(|(time, share)| time * share),
            page_faults: counted(page_faults),
            instructions: counted(instructions),
            cycles: counted(cycles),
            ..top_down.unwrap_or_default()
        }
    }

    /// The event's count in all modes, or else in the only mode that may be counted.
    fn counter(&self, event: &'static str, totals: &[Total]) -> Option<Counter<'static>> {
        let all = &self.job_layout.counters;
        let in_one_mode = || all.iter().find(|(name, _)| name.split(':').next() == Some(event));
        let (_, sources) = all.get_key_value(event).or_else(in_one_mode)?;
        Some(Counter::sum(event, "", sources, totals))
    }

    /// Gives all the counted shares or none, since a subset would skew the shares of a sum.
    fn top_down(&self, unshared: &mut Counts, recent: &Counts) -> Option<Amounts> {
        self.job_layout.merge(unshared, recent);
        let seconds = self.job_layout.seconds(unshared, sched::CPU_TIME).filter(|s| *s > 0.0)?;
        let wanted = |metric: &Metric| LEVEL_1.contains(&&*metric.name);
        let totals = self.job_layout.totals(unshared);
        let shares = metrics::derive(&self.catalog, &self.host, wanted, &totals, seconds);
        let top_down = LEVEL_1.map(|name| Some(shares.get(name)?.number()? * seconds));
        let counted = LEVEL_1.len() - usize::from(!self.counts_smt_contention);
        if top_down[..counted].contains(&None) {
            return None;
        }
        *unshared = Counts::default();
        let is_estimated = shares.values().any(|share| matches!(share, Value::Estimated(..)));
        let top_down_estimated_seconds = Some(if is_estimated { seconds } else { 0.0 });
        Some(Amounts { top_down, top_down_estimated_seconds, ..Amounts::default() })
    }

    pub fn add_node(&mut self, places: &[(Place, Vec<Reading>)], length: Duration) {
        for (_, readings) in places {
            self.node_layout.add(&mut self.node, readings);
        }
        self.node_seconds += length.as_secs_f64();
    }

    /// The job's `wanted` metrics since it was last settled, and the seconds that they cover.
    pub fn job_metrics(
        &self,
        tally: &Tally,
        wanted: impl Fn(&Metric) -> bool,
    ) -> Option<(Metrics, f64)> {
        self.derive(&self.job_layout.totals(tally.recent.as_ref()?), wanted, tally.recent_seconds)
    }

    /// The node's `wanted` metrics since the last call, and the seconds that they cover.
    pub fn take_node_metrics(
        &mut self,
        wanted: impl Fn(&Metric) -> bool,
    ) -> Option<(Metrics, f64)> {
        let seconds = Some(std::mem::take(&mut self.node_seconds)).filter(|s| *s > 0.0)?;
        let mut totals = self.node_layout.totals(&std::mem::take(&mut self.node));
        totals.retain(|total| total.span_ns > 0);
        self.derive(&totals, wanted, seconds)
    }

    fn derive(
        &self,
        totals: &[Total],
        wanted: impl Fn(&Metric) -> bool,
        seconds: f64,
    ) -> Option<(Metrics, f64)> {
        let totals: Vec<_> = totals.iter().filter_map(metrics::for_formulas).collect();
        let derive = || metrics::derive(&self.catalog, &self.host, wanted, &totals, seconds);
        (seconds > 0.0).then(|| (derive(), seconds))
    }
}
