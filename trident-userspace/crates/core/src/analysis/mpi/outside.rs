//! IPC and Top-Down between MPI calls, by the formulas that serve the whole job.

use super::{MpiReport, RankReport};
use crate::analysis::metrics::{self, Metrics};
use crate::catalog::{Metric, Scope};
use crate::model::{Host, Total, Value};

const ESTIMATED: &str = "it is from the counters' readings between MPI calls";

/// The ranks on one model of CPU.
struct CpuModel<'a> {
    host: &'a Host,
    totals: Vec<Total>,
    seconds: f64,
}

impl MpiReport<'_> {
    /// The metrics of these ranks together. Different CPU models are weighted by the time on them.
    pub fn metrics(&self, ranks: &[RankReport]) -> Metrics {
        let mut cpus: Vec<CpuModel> = Vec::new();
        for rank in ranks {
            let host = rank.host;

            let at = cpus.iter().position(|cpu| cpu.host.has_same_cpu(host)).unwrap_or_else(|| {
                cpus.push(CpuModel { host, totals: Vec::new(), seconds: 0.0 });
                cpus.len() - 1
            });
            cpus[at].add(rank);
        }
        // Only ratios are derived, since the readings need not cover all of the application's time.
        let wanted = |metric: &Metric| {
            let needs_pmu = metric.absent.is_none() && metric.origin.is_none();
            metric.scope == Scope::Job && needs_pmu && (metric.share || &*metric.name == "ipc")
        };
        let derive = |cpu: &CpuModel| {
            (metrics::derive(self.catalog, cpu.host, wanted, &cpu.totals, cpu.seconds), cpu.seconds)
        };
        let each: Vec<_> = cpus.iter().map(derive).collect();
        let mut all = Metrics::default();
        for name in each.iter().flat_map(|(metrics, _)| metrics.keys()) {
            let values =
                each.iter().filter_map(|(values, time)| Some((values.get(name)?.clone(), *time)));
            let value = match metrics::blend(values) {
                Value::Measured(number) => Value::Estimated(number, ESTIMATED.into()),
                value => value,
            };
            all.insert(name.clone(), value);
        }
        all
    }
}

impl CpuModel<'_> {
    fn add(&mut self, rank: &RankReport) {
        self.seconds += rank.application_seconds();
        for reading in &rank.totals.readings {
            let Some(total) = self.totals.iter_mut().find(|total| total.group == reading.group)
            else {
                self.totals.push(reading.into());
                continue;
            };
            total.span_ns += u128::from(reading.span_ns);
            total.counted_ns += u128::from(reading.counted_ns);
            for (sum, value) in total.values.iter_mut().zip(&reading.values) {
                *sum += i128::from(*value);
            }
        }
    }
}
