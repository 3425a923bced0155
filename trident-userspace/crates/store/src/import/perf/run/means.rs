//! Chooses which printed metrics to store, and averages them over the CPUs of an interval.

use std::sync::Arc;

use trident_core::catalog::{Catalog, LEVEL_1};
use trident_core::model::printed::{GIGACYCLES, PMU, WEIGHT};
use trident_core::model::{Group, Header, Note, NoteCode, Reading, Series, SeriesKind};

use super::survey::{Column, Survey};
use crate::import::perf::numbers;
use crate::import::perf::printed::{self, Label, MetricKind};

/// The four shares of level 1 add up to 1 as fractions, and to 100 as percentages.
const MAX_SUM_OF_FRACTIONS: f64 = 10.0;
/// The weight in a run that gives neither cycles nor its length.
const SECOND: i64 = 1_000_000_000;
const UNWEIGHTED: &str = ", each CPU or thread with the same weight";

struct Member {
    column: usize,
    label: Label,
    /// 0.01 for a percentage that was printed without its sign.
    factor: f64,
    /// The column that counts the cycles of the metric's kind of core, and its counts per cycle.
    cycles: Option<(usize, i64)>,
}

/// The printed metrics of the jobs, or of the node, as one group.
pub struct PrintedGroup {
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

/// The printed metrics that cannot be derived from the counts, for the jobs and for the node. Adds
/// a note that names them.
pub fn choose(
    survey: &Survey,
    header: &mut Header,
    catalog: &Catalog,
) -> [Option<PrintedGroup>; 2] {
    let all = survey.columns.iter().enumerate().filter_map(|(column, ((_, repeat), surveyed))| {
        let label = surveyed.printed.filter(|_| *repeat == 0 && surveyed.values > 0)?;
        let factor = if label.is_bare { bare_factor(survey, label.core_kind)? } else { 1.0 };
        let pmu = if label.core_kind.is_empty() { "cpu" } else { label.core_kind };
        let is_mean = matches!(label.metric.kind, MetricKind::Share | MetricKind::Ratio);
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
            if survey.has_unweighted_locations { UNWEIGHTED } else { "" },
            Vec::from_iter(needed).join(", ")
        );
        header.notes.push(Note::new(NoteCode::PrintedMetrics, text));
    }
    let (node, job) =
        members.into_iter().partition(|member| member.label.metric.kind == MetricKind::NodeRate);
    [job, node].map(|members: Vec<_>| {
        (!members.is_empty()).then(|| PrintedGroup::new(members, survey, tool))
    })
}

/// The sum of the four level 1 shares shows whether shares without a `%` are percentages.
fn bare_factor(survey: &Survey, kind: &str) -> Option<f64> {
    let mean = |name: &&str| {
        let matches = |label: Label| label.core_kind == kind && label.metric.name == *name;
        let column = survey.columns.values().find(|column| column.printed.is_some_and(matches))?;
        Some(column.total / column.values.max(1) as f64 * column.printed?.metric.step)
    };
    let sum = LEVEL_1[..4].iter().map(mean).sum::<Option<f64>>().filter(|sum| *sum > 0.0)?;
    Some(if sum > MAX_SUM_OF_FRACTIONS { 0.01 } else { 1.0 })
}

fn is_derivable(label: &Label, survey: &Survey, header: &Header, catalog: &Catalog) -> bool {
    let is_usable = |column: &&Column| {
        column.counted && (label.core_kind.is_empty() || column.pmu == label.core_kind)
    };
    let counted: Vec<_> =
        survey.columns.values().filter(is_usable).map(Column::name_in_table).collect();
    let table = catalog.core_table(header.host.model.as_deref(), label.core_kind);
    table.events_for(label.metric.name, &header.host, &counted).is_some()
}

impl PrintedGroup {
    fn new(members: Vec<Member>, survey: &Survey, tool: &str) -> Self {
        let series = members.iter().flat_map(|member| {
            let name = &survey.columns[member.column].series.event;
            let unit = if member.cycles.is_some() { GIGACYCLES } else { "seconds" }.to_owned();
            let reference = |name| Series { kind: SeriesKind::Reference, ..Series::counter(name) };
            let value = Series { scale: member.label.metric.step, ..reference(name.clone()) };
            [value, Series { scale: 1e-9, unit, ..reference(format!("{name}{WEIGHT}")) }]
        });
        let group = Group { pmu: format!("{PMU}{tool}"), number: 0, series: series.collect() };
        Self { group: Arc::new(group), members }
    }

    /// One owner's reading for an interval of `length` nanoseconds. The slices are by column.
    pub fn reading(&self, sums: &[Sum], counts: &[Option<i64>], length: i64) -> Option<Reading> {
        let is_missing = |member: &Member| sums[member.column].weights == 0.0;
        // For a kind of core that did not run, perf prints `nan` for some shares and 0 for the rest.
        let is_idle = |kind: &str| {
            let mut of_kind = self.members.iter().filter(|member| member.label.core_kind == kind);
            of_kind.any(|member| member.label.metric.name == "retiring" && is_missing(member))
        };
        let length = if length > 0 { length } else { SECOND };
        let values = self.members.iter().flat_map(|member| {
            let (sum, Label { metric, core_kind, .. }) = (sums[member.column], member.label);
            if is_missing(member) || (metric.kind == MetricKind::Share && is_idle(core_kind)) {
                return [0, 0];
            }
            let is_rate = matches!(metric.kind, MetricKind::JobRate | MetricKind::NodeRate);
            let value = if is_rate { sum.plain } else { sum.weighted / sum.weights };
            let weight = member.cycles.map_or(length, |(at, each)| counts[at].unwrap_or(0) / each);
            [numbers::round(value * member.factor * weight as f64 * 1e-9), weight]
        });
        let (values, span_ns): (Vec<_>, _) = (values.collect(), length.unsigned_abs());
        let has_any = values.iter().any(|value| *value != 0);
        has_any.then(|| Reading { group: self.group.clone(), span_ns, counted_ns: span_ns, values })
    }
}
