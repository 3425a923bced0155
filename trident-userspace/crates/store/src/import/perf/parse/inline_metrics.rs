//! The metrics that perf prints beside a count or a heading, and on the lines below it.

use anyhow::Result;

use crate::import::perf::{
    line::{Emit, Row},
    printed::{self, Label, MetricKind},
};

/// The cgroup and the kind of core of the last count or heading, to which the metrics belong.
#[derive(Default)]
pub struct InlineMetrics {
    cgroup: String,
    kind: &'static str,
}

impl InlineMetrics {
    pub fn follow(&mut self, row: &Row) {
        if !row.event.is_empty() {
            self.kind = printed::core_kind(row.event);
        }
        if !row.event.is_empty() || !row.cgroup.is_empty() {
            self.cgroup.clear();
            self.cgroup.push_str(row.cgroup);
        }
    }

    pub fn emit(&self, row: &Row, (number, label): (&str, &str), emit: &mut Emit) -> Result<()> {
        let Some(mut label) = Self::wanted(label) else { return Ok(()) };
        label.core_kind = self.kind;
        let value = label.read(number);
        Row { cgroup: &self.cgroup, ..*row }.emit_metric(label, value, emit)
    }

    /// Ratios are left out, because perf prints the counts from which they can be derived.
    pub fn wanted(label: &str) -> Option<Label> {
        let usual = ["/sec", "GHz", "utilized", "cycle", "branches"];
        if label.is_empty() || usual.iter().any(|end| label.ends_with(end)) {
            return None;
        }
        printed::identify(label).filter(|label| label.metric.kind != MetricKind::Ratio)
    }
}
