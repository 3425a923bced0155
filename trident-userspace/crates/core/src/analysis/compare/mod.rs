//! What changed between two reports.

mod threshold;

use indexmap::IndexMap;
use serde::Serialize;

use super::metrics::Figure;
use super::report::{JobReport, Report};
use super::scaling::{Question, Scaling};
use crate::catalog::{Catalog, Presentation};
use crate::model::Note;

pub use self::threshold::{Check, Direction, Outcome, Threshold};

#[derive(Serialize)]
pub struct Comparison<'a> {
    pub jobs: Vec<Pair<'a>>,
    pub node: Vec<Change<'a>>,
    pub only_in_a: Vec<&'a str>,
    pub only_in_b: Vec<&'a str>,
    pub notes_a: &'a [Note],
    pub notes_b: &'a [Note],
    #[serde(skip)]
    pub presentation: &'a Presentation,
}

/// A job of report A and the job of report B that it is compared with.
#[derive(Serialize)]
pub struct Pair<'a> {
    pub a: &'a str,
    pub b: &'a str,
    pub changes: Vec<Change<'a>>,
    /// If a scaling loss was asked for, these hold the loss or the reason why there is none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scaling: Option<Scaling<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_scaling: Option<String>,
    /// The two jobs, if no scaling loss was asked for.
    #[serde(skip)]
    unasked: Option<[&'a JobReport<'a>; 2]>,
}

impl Pair<'_> {
    /// Whether a scaling loss was not asked for, but there would be one.
    pub fn could_scale(&self) -> bool {
        self.unasked.is_some_and(Scaling::is_known)
    }
}

#[derive(Default, Serialize)]
pub struct Change<'a> {
    pub name: &'a str,
    pub unit: &'a str,
    pub a: Option<f64>,
    pub b: Option<f64>,
    pub difference: Option<f64>,
    /// The difference over A's value.
    pub fraction: Option<f64>,
    /// A share's difference in percentage points.
    pub points: Option<f64>,
    pub estimated: bool,
    #[serde(skip)]
    pub is_share: bool,
    #[serde(skip)]
    pub is_count: bool,
}

impl<'a> Comparison<'a> {
    pub fn new(
        a: &'a Report,
        b: &'a Report,
        catalog: &Catalog,
        question: Option<Question>,
    ) -> Self {
        let tables =
            a.hosts.iter().chain(&b.hosts).map(|host| catalog.table(host.model.as_deref()));
        let is_share = |name: &str| tables.clone().any(|t| t.metric(name).is_some_and(|m| m.share));
        let one_each = a.jobs.len() == 1 && b.jobs.len() == 1;
        let name = |job: &'a JobReport| &*job.job.name;
        let mut unmatched: Vec<_> = b.jobs.iter().collect();
        let (mut jobs, mut only_in_a) = (Vec::new(), Vec::new());
        for old in &a.jobs {
            let Some(at) = unmatched.iter().position(|new| one_each || name(new) == name(old))
            else {
                only_in_a.push(name(old));
                continue;
            };
            let new = unmatched.remove(at);
            let sides = [old, new].map(|job| job.figures.list(job.seconds));
            let changes = changes(sides, old.seconds.max(new.seconds), &is_share);
            let answer = question.map(|question| Scaling::new([old, new], question));
            let reason = answer.as_ref().and_then(|result| result.as_ref().err());
            jobs.push(Pair {
                a: name(old),
                b: name(new),
                changes,
                unasked: question.is_none().then_some([old, new]),
                no_scaling: reason.map(ToString::to_string),
                scaling: answer.and_then(Result::ok),
            });
        }
        let nodes = [a, b].map(|side| side.node.values());
        let node = changes(nodes, a.seconds.max(b.seconds), &is_share);
        Self {
            jobs,
            node,
            only_in_a,
            only_in_b: unmatched.into_iter().map(name).collect(),
            notes_a: &a.notes,
            notes_b: &b.notes,
            presentation: a.presentation,
        }
    }

    /// Every change, with the name of its job in B.
    pub fn all(&self) -> impl Iterator<Item = (Option<&'a str>, &Change<'a>)> {
        let jobs = self.jobs.iter().flat_map(|job| job.changes.iter().map(|c| (Some(job.b), c)));
        jobs.chain(self.node.iter().map(|change| (None, change)))
    }
}

/// Lists the changes, the largest first. Figures that only one side has come last.
fn changes<'a>(
    sides: [impl Iterator<Item = Figure<'a>>; 2],
    seconds: f64,
    is_share: &dyn Fn(&str) -> bool,
) -> Vec<Change<'a>> {
    let mut changes: IndexMap<&str, Change> = IndexMap::new();
    for (side, figures) in sides.into_iter().enumerate() {
        for Figure { name, unit, is_count, value, estimated } in figures {
            let new = || Change { name, unit, is_share: is_share(name), ..Change::default() };
            let change = changes.entry(name).or_insert_with(new);
            let slot = if side == 0 { &mut change.a } else { &mut change.b };
            *slot = slot.or(value);
            change.estimated |= estimated;
            change.is_count |= is_count;
        }
    }
    let mut changes: Vec<_> = changes.into_values().collect();
    for change in &mut changes {
        let (Some(a), Some(b)) = (change.a, change.b) else { continue };
        change.difference = Some(b - a);
        change.fraction = (a != 0.0).then(|| (b - a) / a.abs());
        change.points = change.is_share.then_some(100.0 * (b - a));
    }
    changes.sort_by(|x, y| y.size(seconds).total_cmp(&x.size(seconds)));
    changes
}

impl Change<'_> {
    /// Ranks a change: the difference, over the larger value plus an amount too small to matter in
    /// a run of `seconds`. That amount keeps 1 to 3 migrations from outranking a tenth more CPU
    /// time.
    fn size(&self, seconds: f64) -> f64 {
        let (Some(a), Some(b)) = (self.a, self.b) else { return -1.0 };
        let slight = match self.unit {
            "seconds" if self.name == "seconds" || self.name == "cpu_seconds" => {
                0.01 + seconds / 100.0
            }
            "seconds" => 0.01 + seconds / 2.0,
            _ if self.is_share => 0.25,
            _ if self.is_count => 1000.0 + 100.0 * seconds,
            unit if unit == "bytes" || self.name.ends_with("bytes_per_second") => 1e7,
            _ if self.name.ends_with("per_second") => 100.0,
            _ => 0.1,
        };
        (b - a).abs() / (a.abs().max(b.abs()) + slight)
    }
}
