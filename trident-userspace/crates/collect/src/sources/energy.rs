//! Each job's part of the node's energy. It is shared out interval by interval, since a job must
//! not be charged for the hours in which others ran.

use std::sync::Arc;

use anyhow::Result;
use trident_core::model::{Group, Interval, Reading, SeriesKind, sched, usage};

use super::kernel_file::{Baseline, KernelFile};
use super::readings::{group, reading};
use super::{JobIndex, Setup, Source, scaled};

const ENERGIES: [&str; 2] = ["power/energy-pkg/", "power/energy-ram/"];

pub struct Shares {
    group: Arc<Group>,
    stat: KernelFile,
    busy: Baseline<1>,
}

impl Source for Shares {
    /// Opens only if the node's energy is counted.
    fn open(setup: &mut Setup) -> Result<Option<Self>> {
        let mut series = setup.node_groups.iter().flat_map(|group| &group.series);
        let is_counted = series.any(|series| series.event == ENERGIES[0]);
        let Some(stat) = is_counted.then(|| KernelFile::open("/proc/stat".into())).flatten() else {
            return Ok(None);
        };
        let group = group(usage::PMU, 100, SeriesKind::Counter, &[("energy-share", "microjoules")]);
        let mut shares = Self { group, stat, busy: Baseline::default() };
        Ok(shares.busy_ns().and(Some(shares)))
    }

    fn job_groups(&self) -> Vec<Arc<Group>> {
        vec![self.group.clone()]
    }

    fn read(&mut self, Interval { sample, .. }: &mut Interval, _: &JobIndex) -> Result<()> {
        let Some(busy_ns) = self.busy_ns() else { return Ok(()) };
        let node = sample.node.iter().flat_map(|(_, readings)| readings);
        let microjoules = scaled(1_000_000, sum(node, &ENERGIES));
        let work = |readings: &[Reading]| {
            let cycles = sum(readings.iter(), &["cycles", "cpu-cycles"]);
            (sum(readings.iter(), &[sched::CPU_TIME]), cycles)
        };
        let jobs: Vec<_> = sample.jobs.iter().map(|(_, readings)| work(readings)).collect();
        for ((_, readings), part) in sample.jobs.iter_mut().zip(parts(&jobs, busy_ns as f64)) {
            readings.push(reading(&self.group, sample.length, &[scaled(microjoules, part)]));
        }
        Ok(())
    }
}

impl Shares {
    /// The CPU time of the whole node since the last call.
    fn busy_ns(&mut self) -> Option<u64> {
        let text = self.stat.text()?;
        let ticks: Vec<u64> = text.lines().next()?.split(' ').flat_map(str::parse).collect();
        let [user, nice, system, _idle, _iowait, irq, softirq, ..] = ticks[..] else { return None };
        let [busy] = self.busy.advance(Some([user + nice + system + irq + softirq]))?;
        Some(busy * (1_000_000_000 / procfs::ticks_per_second()))
    }
}

/// The sum of the counters with these names, each scaled to its whole span.
fn sum<'a>(readings: impl Iterator<Item = &'a Reading>, events: &[&str]) -> f64 {
    let mut sum = 0.0;
    for reading in readings.filter(|reading| reading.counted_ns > 0) {
        let found = (reading.group.series.iter().zip(&reading.values))
            .filter(|(s, _)| s.kind == SeriesKind::Counter && s.modifiers.is_empty())
            .filter(|(series, _)| events.contains(&&*series.event));
        let amount: f64 = found.map(|(series, value)| *value as f64 * series.scale).sum();
        sum += amount * reading.span_ns as f64 / reading.counted_ns as f64;
    }
    sum
}

/// Each job's share of the node's work, from its CPU time and cycles. The cycles of unwatched work
/// are not counted, so that work is assumed to run at the jobs' mean clock rate.
fn parts(jobs: &[(f64, f64)], node_ns: f64) -> Vec<f64> {
    let (time, cycles) = jobs.iter().fold((0.0, 0.0), |sum, job| (sum.0 + job.0, sum.1 + job.1));
    let whole = node_ns.max(time).max(1.0);
    let by_cycles = cycles > 0.0 && jobs.iter().all(|job| job.1 > 0.0 || job.0 == 0.0);
    jobs.iter().map(|job| if by_cycles { time * job.1 / cycles } else { job.0 } / whole).collect()
}

#[cfg(test)]
mod tests {
    use super::parts;

    #[test]
    fn unwatched_work_keeps_its_part_and_the_parts_never_exceed_the_whole() {
        assert_eq!(parts(&[(1e9, 0.0), (3e9, 0.0)], 8e9), [0.125, 0.375]);
        assert_eq!(parts(&[(2e9, 6e9), (2e9, 2e9)], 8e9), [0.375, 0.125]);
        assert_eq!(parts(&[(2e9, 0.0), (2e9, 0.0)], 3.9e9), [0.5, 0.5]);
        assert_eq!(parts(&[(0.0, 0.0)], 0.0), [0.0]);
    }
}
