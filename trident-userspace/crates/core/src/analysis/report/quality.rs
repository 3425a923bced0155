//! How far a summary can be trusted, and why.

use std::sync::Arc;

use serde::Serialize;

use super::Report;
use crate::analysis::metrics::{Figures, unreaped};
use crate::analysis::totals::{TaskRow, Timeline};
use crate::model::{Job, Note, Reason, Value};

type ByName = indexmap::IndexMap<Arc<str>, Reason, foldhash::fast::FixedState>;

/// An output fills this in while it goes through a report, so that no figure is derived twice.
#[derive(Debug, Serialize)]
pub struct Quality<'a> {
    pub notes: &'a [Note],
    /// For each figure that is absent somewhere, the first reason that was found.
    pub absent: ByName,
    /// The same for each figure that is estimated somewhere.
    pub estimated: ByName,
    pub coverage: Vec<GroupTime<'a>>,
    pub overflow: Vec<Overflow<'a>>,
    pub estimated_tasks: u64,
    pub folded_tasks: u64,
    pub collector: Option<Collector>,
    #[serde(flatten)]
    pub timeline: &'a Timeline,
    /// The unit of each counter and gauge that has one.
    pub units: ByName,
}

/// The share of a job's or the node's time in which one group counted.
#[derive(Debug, Serialize)]
pub struct GroupTime<'a> {
    /// None for the node.
    pub job: Option<&'a str>,
    pub pmu: String,
    pub group: u32,
    pub coverage: f64,
}

/// A bucket: counts that belong to a job but to no listed task.
#[derive(Debug, Serialize)]
pub struct Overflow<'a> {
    pub job: &'a str,
    pub bucket: &'a str,
    pub cpu_seconds: Option<f64>,
}

#[derive(Debug, Serialize)]
pub struct Collector {
    pub cpu_seconds: f64,
    pub resident_bytes: u64,
    pub map_bytes: u64,
}

impl<'a> Quality<'a> {
    pub fn new(report: &'a Report) -> Self {
        Self {
            notes: &report.notes,
            absent: ByName::with_capacity_and_hasher(128, <_>::default()),
            estimated: ByName::default(),
            coverage: Vec::new(),
            overflow: Vec::new(),
            estimated_tasks: 0,
            folded_tasks: report.folded,
            timeline: &report.timeline,
            units: ByName::default(),
            collector: report.cost.map(|cost| Collector {
                cpu_seconds: cost.cpu.as_secs_f64(),
                resident_bytes: cost.resident_bytes,
                map_bytes: cost.map_bytes,
            }),
        }
    }

    pub fn add_job(&mut self, job: &'a Job, figures: &Figures) {
        self.add_whole(Some(&job.name), figures);
    }

    pub fn add_node(&mut self, figures: &Figures) {
        self.add_whole(None, figures);
    }

    pub fn add_task(&mut self, job: &'a Job, task: &'a TaskRow, figures: &Figures) {
        self.estimated_tasks += u64::from(task.estimated);
        if task.bucket {
            let cpu_seconds = figures.cpu_seconds;
            self.overflow.push(Overflow { job: &job.name, bucket: &task.comm, cpu_seconds });
        }
        self.add_reasons(figures);
    }

    fn add_whole(&mut self, job: Option<&'a str>, figures: &Figures) {
        self.coverage.extend(figures.totals.iter().map(|total| GroupTime {
            job,
            pmu: total.group.pmu.clone(),
            group: total.group.number,
            coverage: total.coverage(),
        }));
        self.add_reasons(figures);
    }

    pub fn add_reasons(&mut self, figures: &Figures) {
        let keep = |reasons: &mut ByName, name: &str, reason: &str| {
            if !reasons.contains_key(name) {
                reasons.insert(name.into(), reason.to_owned().into());
            }
        };
        let units = figures.counters.iter().map(|counter| (counter.name, counter.unit));
        let units = units.chain(figures.gauges.iter().map(|gauge| (gauge.name, gauge.unit)));
        for (name, unit) in units.filter(|(_, unit)| !unit.is_empty()) {
            keep(&mut self.units, name, unit);
        }
        for gauge in figures.gauges.iter().filter(|gauge| gauge.level.is_none()) {
            keep(&mut self.absent, gauge.name, "it was never read");
        }
        for counter in &figures.counters {
            if let Err(reason) = counter.counted {
                keep(&mut self.absent, counter.name, reason);
            } else if counter.is_lower_bound() {
                keep(&mut self.estimated, counter.name, unreaped::REASON);
            } else if counter.estimate.is_some() {
                keep(&mut self.estimated, counter.name, "counted for part of the time, and scaled");
            }
        }
        for (name, value) in &figures.metrics {
            let (reasons, reason) = match value {
                Value::Measured(_) => continue,
                Value::Estimated(_, reason) => (&mut self.estimated, reason),
                Value::Absent(reason) => (&mut self.absent, reason),
            };
            if !reasons.contains_key(name) {
                reasons.insert(name.clone(), reason.clone());
            }
        }
    }
}
