//! Converts samples to seconds, shares and metrics.

use serde::Serialize;

use crate::analysis::metrics;
use crate::catalog::{Catalog, LEVEL_1, Metric, Scope};
use crate::model::profile::{CpuTime, Weight};
use crate::model::{Host, Profile, Total};

/// A sample has the counts since the previous sample, wherever the thread ran meanwhile. With fewer
/// samples than this, a place's ratios mostly describe its neighbours.
const MIN_SAMPLES: f64 = 20.0;

/// What places are ranked by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum By {
    /// CPU time, or the sampled event if that is no measure of time
    #[default]
    Cpu,
    /// Time blocked: on I/O or a lock, or asleep
    Blocked,
    /// Time ready to run, but without a CPU
    RunQueue,
    /// The three times together
    All,
}

impl By {
    pub const EACH: [Self; 4] = [Self::Cpu, Self::Blocked, Self::RunQueue, Self::All];
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Amounts {
    pub samples: u64,
    pub events: u64,
    /// `None` if the event is no measure of time.
    pub cpu_seconds: Option<f64>,
    pub blocked_seconds: f64,
    pub run_queue_seconds: f64,
}

impl Amounts {
    /// The amount in seconds, or in events if those do not measure time.
    pub fn by(&self, by: By) -> f64 {
        match by {
            By::Cpu => self.cpu_seconds.unwrap_or(self.events as f64),
            By::Blocked => self.blocked_seconds,
            By::RunQueue => self.run_queue_seconds,
            By::All => {
                self.cpu_seconds.unwrap_or(0.0) + self.blocked_seconds + self.run_queue_seconds
            }
        }
    }

    pub fn share(&self, by: By, whole: &Self) -> f64 {
        if whole.by(by) > 0.0 { self.by(by) / whole.by(by) } else { 0.0 }
    }
}

/// A place's own metrics. A metric is `None` if it was not counted, or has too few samples.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Estimates {
    pub ipc: Option<f64>,
    pub frontend_bound: Option<f64>,
    pub bad_speculation: Option<f64>,
    pub retiring: Option<f64>,
    pub backend_bound: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub smt_contention: Option<f64>,
}

#[derive(Clone, Copy)]
pub struct Scale<'a> {
    cpu_time: Option<CpuTime>,
    /// `None` if the job ran on CPUs that have different formulas.
    formulas: Option<(&'a Catalog, &'a Host)>,
}

impl<'a> Scale<'a> {
    /// `cpu_seconds` is the job's exact CPU time.
    pub fn new(
        profile: &Profile,
        cpu_seconds: Option<f64>,
        formulas: Option<(&'a Catalog, &'a Host)>,
    ) -> Self {
        let seconds = cpu_seconds.filter(|_| Profile::measures_time(&profile.event));
        Self { cpu_time: seconds.map(|all| profile.share_out(all)), formulas }
    }

    pub(super) fn amounts(&self, weight: &Weight) -> Amounts {
        Amounts {
            samples: weight.samples,
            events: weight.events,
            cpu_seconds: self.cpu_time.map(|time| time.of(weight)),
            blocked_seconds: weight.blocked_ns as f64 / 1e9,
            run_queue_seconds: weight.run_queue_ns as f64 / 1e9,
        }
    }

    pub(super) fn estimates(&self, weight: &Weight) -> Estimates {
        let [frontend, speculation, retiring, backend, smt] = LEVEL_1;
        let [ipc, frontend_bound, bad_speculation, retiring, backend_bound, smt_contention] =
            self.metrics(weight, ["ipc", frontend, speculation, retiring, backend, smt]);
        Estimates { ipc, frontend_bound, bad_speculation, retiring, backend_bound, smt_contention }
    }

    pub(super) fn metrics<const N: usize>(
        &self,
        weight: &Weight,
        names: [&str; N],
    ) -> [Option<f64>; N] {
        let totals: Vec<_> = (weight.readings.iter().map(Total::from))
            .filter(|total| weight.samples as f64 * total.coverage() >= MIN_SAMPLES)
            .collect();
        let span_ns = totals.iter().map(|total| total.span_ns).max();
        let Some(((catalog, host), span_ns)) = self.formulas.zip(span_ns) else { return [None; N] };
        let wanted = |metric: &Metric| metric.scope == Scope::Job && names.contains(&&*metric.name);
        let values = metrics::derive(catalog, host, wanted, &totals, span_ns as f64 / 1e9);
        names.map(|name| values.get(name)?.number())
    }
}
