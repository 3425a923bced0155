//! Gauges and peaks, which do not add up as counters do.

use std::sync::Arc;

use super::after;
use crate::{
    analysis::{
        Figures, Per,
        example::{JOB, group, header, job, reading, sample},
    },
    model::{
        Group, Place, Record, Sample,
        SeriesKind::{self, Gauge, Peak},
    },
};

pub fn levels(pmu: &str, series: &[(&str, SeriesKind)]) -> Arc<Group> {
    let names: Vec<_> = series.iter().map(|(name, _)| *name).collect();
    let mut group = Arc::unwrap_or_clone(group(pmu, 0, &names));
    group.series.iter_mut().zip(series).for_each(|(series, (_, kind))| series.kind = *kind);
    Arc::new(group)
}

fn values(figures: &Figures) -> Vec<f64> {
    figures.gauges.iter().filter_map(|gauge| gauge.level).collect()
}

#[test]
fn a_gauge_has_its_mean_and_a_peak_its_highest_and_neither_is_summed_over_sockets() {
    let group = levels("sensor", &[("mean", Gauge), ("highest", Peak)]);
    let mut records = vec![Record::Header(header(&[&group]).into()), job(JOB, "job")];
    // So many samples that the job's own records must join several in each step.
    for level in [10, 30].repeat(300) {
        let read = vec![reading(&group, 1, 1, &[level, level])];
        let (jobs, node) = (vec![(JOB, read.clone())], vec![(Place::Socket(0), read)]);
        records.push(Record::Sample(Sample { jobs, node, ..sample(Vec::new()) }));
    }
    let mut run = after(Per::Job, &[]).with_timelines();
    for record in &records {
        run.push(record);
    }
    for run in [&run, &after(Per::Job, &run.job_records(JOB))] {
        let summary = run.summary();
        assert_eq!(values(&summary.jobs().next().unwrap().1), [20.0, 30.0]);
        assert_eq!(values(&summary.places().next().unwrap().1), [20.0, 30.0]);
        assert!(summary.node().gauges.is_empty());
    }
}
