//! How unevenly a job's work fell on its hosts.

use indexmap::IndexMap;
use serde::Serialize;

use super::HostReport;

#[derive(Debug, Serialize)]
pub struct Imbalance<'a> {
    /// The largest CPU time over the mean. 1 is even.
    pub max_over_mean: Option<f64>,
    /// The host that needed the most CPU time, for which the others may have waited.
    pub slowest_host: Option<&'a str>,
    pub idlest_host: Option<&'a str>,
    /// The spread of every figure that at least two hosts measured.
    pub figures: IndexMap<&'a str, Spread<'a>>,
}

#[derive(Debug, Serialize)]
pub struct Spread<'a> {
    pub min: f64,
    pub min_host: &'a str,
    pub mean: f64,
    pub max: f64,
    pub max_host: &'a str,
    pub max_over_mean: Option<f64>,
}

impl<'a> Imbalance<'a> {
    /// `None` unless there are several hosts.
    pub fn of(hosts: &'a [HostReport]) -> Option<Self> {
        let mut values: IndexMap<&str, Vec<(f64, &str)>> = IndexMap::new();
        for host in hosts {
            for figure in host.figures.list(host.seconds) {
                values.entry(figure.name).or_default().extend(figure.value.map(|v| (v, host.name)));
            }
        }
        let figures: IndexMap<_, _> =
            values.into_iter().filter_map(|(name, at)| Some((name, Spread::of(&at)?))).collect();
        let cpu = figures.get("cpu_seconds");
        (hosts.len() > 1).then_some(Self {
            max_over_mean: cpu.and_then(|cpu| cpu.max_over_mean),
            slowest_host: cpu.map(|cpu| cpu.max_host),
            idlest_host: cpu.map(|cpu| cpu.min_host),
            figures,
        })
    }
}

impl<'a> Spread<'a> {
    fn of(values: &[(f64, &'a str)]) -> Option<Self> {
        let &(min, min_host) = values.iter().min_by(|a, b| a.0.total_cmp(&b.0))?;
        let &(max, max_host) = values.iter().max_by(|a, b| a.0.total_cmp(&b.0))?;
        let mean = values.iter().map(|(value, _)| value).sum::<f64>() / values.len() as f64;
        let max_over_mean = (mean > 0.0).then(|| max / mean);
        (values.len() > 1).then_some(Self { min, min_host, mean, max, max_host, max_over_mean })
    }
}
