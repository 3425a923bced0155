//! The printed metrics of a run that are stored, and their means over an interval's CPUs.

use std::sync::Arc;

use trident_core::{
    catalog::{Catalog, LEVEL_1},
    model::{
        Group, Header, Note, NoteCode, Reading, Series, SeriesKind,
        printed::{GIGACYCLES, PMU, WEIGHT},
    },
};

use super::survey::{Column, Survey};
use crate::import::perf::{
    numbers,
    printed::{self, Label, Nature},
};

/// Four shares of level 1 add up to one or to a hundred. This lies between.
const MAX_SUM_OF_FRACTIONS: f64 = 10.0;
/// The weight in a run that gives neither cycles nor its length.
const SECOND: i64 = 1_000_000_000;

struct Member {
    column: usize,
    label: Label,
    /// A hundredth for a percentage that lacks its sign.
    factor: f64,
    /// The column that has its kind of core's cycles, and how often it counts each.
    cycles: Option<(usize, i64)>,
}

/// Those of the jobs, or those of the node.
pub struct Means {
    pub group: Arc<Group>,
    members: Vec<Member>,
}

/// The values of one metric in one interval.
#[derive(Clone, Copy, Default)]
pub struct Sum {
    plain: f64,
    weighted: f64,
    weights: f64,
}

impl Sum {
    pub fn add(&mut self, value: i64, weight: i64) {
        self.plain += value as f64;
        self.weighted += value as f64 * weight as f64;
        self.weights += weight as f64;
    }
}

/// The metrics that the counts do not give, for the jobs and for the node. A note names them.
pub fn choose(survey: &Survey, header: &mut Header, catalog: &Catalog) -> [Option<Means>; 2] {
    let all = survey.columns.iter().enumerate().filter_map(|(column, ((_, repeat), own))| {
        let label = own.printed.filter(|_| *repeat == 0 && own.values > 0)?;
        let factor = if label.is_bare { bare_factor(survey, label.kind)? } else { 1.0 };
        let pmu = if label.kind.is_empty() { "cpu" } else { label.kind };
        let is_mean = matches!(label.metric.nature, Nature::Share | Nature::Ratio);
        Some(Member { column, label, factor, cycles: survey.cycles(pmu).filter(|_| is_mean) })
    });
    let mut members: Vec<_> = all.collect();
    let mut needed: indexmap::IndexSet<_> = (members.iter().map(|member| member.label))
        .filter(|label| !is_derivable(label, survey, header, catalog))
        .map(|label| label.metric.name)
        .collect();
    if members.iter().any(|member| member.label.metric.name == printed::MEMORY_READ) {
        needed.shift_remove(printed::MEMORY_TOTAL);
    }
    members.retain(|member| needed.contains(member.label.metric.name));
    let tool = if survey.title.likwid.is_some() { "likwid" } else { "perf" };
    if !members.is_empty() {
        let is_of_kernel = members.iter().any(|member| member.label.is_of_kernel);
        let text = format!(
            "{tool} derived these{}, and they are given as it printed them{}: {}",
            if is_of_kernel { " for kernel mode alone" } else { "" },
            if survey.has_unweighted_parts {
                ", each CPU or thread with the same weight"
            } else {
                ""
            },
            Vec::from_iter(needed).join(", ")
        );
        header.notes.push(Note::new(NoteCode::PrintedMetrics, text));
    }
    let (node, job) =
        members.into_iter().partition(|own| own.label.metric.nature == Nature::NodeRate);
    [job, node]
        .map(|members: Vec<_>| (!members.is_empty()).then(|| Means::new(members, survey, tool)))
}

/// Shares without a per cent sign can be read only if the four of level 1 show what they add up to.
fn bare_factor(survey: &Survey, kind: &str) -> Option<f64> {
    let mean = |name: &&str| {
        let is_it = |own: Label| own.kind == kind && own.metric.name == *name;
        let column = survey.columns.values().find(|column| column.printed.is_some_and(is_it))?;
        Some(column.total / column.values.max(1) as f64 * column.printed?.metric.step)
    };
    let sum = LEVEL_1[..4].iter().map(mean).sum::<Option<f64>>().filter(|sum| *sum > 0.0)?;
    Some(if sum > MAX_SUM_OF_FRACTIONS { 0.01 } else { 1.0 })
}

fn is_derivable(label: &Label, survey: &Survey, header: &Header, catalog: &Catalog) -> bool {
    let is_own =
        |column: &&Column| column.counted && (label.kind.is_empty() || column.pmu == label.kind);
    let counted: Vec<_> =
        survey.columns.values().filter(is_own).map(Column::name_in_table).collect();
    let table = catalog.core_table(header.host.model.as_deref(), label.kind);
    table.events_for(label.metric.name, &header.host, &counted).is_some()
}

impl Means {
    fn new(members: Vec<Member>, survey: &Survey, tool: &str) -> Self {
        let series = members.iter().flat_map(|member| {
            let name = &survey.columns[member.column].series.event;
            let weight = if member.cycles.is_some() { GIGACYCLES } else { "seconds" };
            let reference = |name| Series { kind: SeriesKind::Reference, ..Series::counter(name) };
            [
                Series { scale: member.label.metric.step, ..reference(name.clone()) },
                Series {
                    scale: 1e-9,
                    unit: weight.to_owned(),
                    ..reference(format!("{name}{WEIGHT}"))
                },
            ]
        });
        let group = Group { pmu: format!("{PMU}{tool}"), number: 0, series: series.collect() };
        Self { group: Arc::new(group), members }
    }

    /// From one owner's `sums` and `counts`, each by column, in an interval of so many nanoseconds.
    pub fn reading(&self, sums: &[Sum], counts: &[Option<i64>], length: i64) -> Option<Reading> {
        let is_missing = |member: &Member| sums[member.column].weights == 0.0;
        // For a kind of core that did not run, perf prints `nan` for some shares and 0 for the rest.
        let is_idle = |kind: &str| {
            self.members.iter().any(|own| {
                own.label.kind == kind && own.label.metric.name == "retiring" && is_missing(own)
            })
        };
        let length = if length > 0 { length } else { SECOND };
        let values = self.members.iter().flat_map(|member| {
            let (sum, Label { metric, kind, .. }) = (sums[member.column], member.label);
            if is_missing(member) || (metric.nature == Nature::Share && is_idle(kind)) {
                return [0, 0];
            }
            let is_rate = matches!(metric.nature, Nature::JobRate | Nature::NodeRate);
            let value = if is_rate { sum.plain } else { sum.weighted / sum.weights };
            let weight = member.cycles.map_or(length, |(at, each)| counts[at].unwrap_or(0) / each);
            [numbers::round(value * member.factor * weight as f64 * 1e-9), weight]
        });
        let (values, span_ns): (Vec<_>, _) = (values.collect(), length.unsigned_abs());
        let has_any = values.iter().any(|value| *value != 0);
        has_any.then(|| Reading { group: self.group.clone(), span_ns, counted_ns: span_ns, values })
    }
}
