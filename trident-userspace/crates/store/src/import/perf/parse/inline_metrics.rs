//! The metrics that perf prints beside a count or a heading, and on the lines below it.

use anyhow::Result;

use crate::import::perf::{
    line::{Row, Take},
    printed::{self, Label, Nature},
};

/// Where the metrics belong that perf prints beside a count or a heading, and on the lines below.
#[derive(Default)]
pub struct Beside {
    cgroup: String,
    kind: &'static str,
}

impl Beside {
    pub fn follow(&mut self, row: &Row) {
        if !row.event.is_empty() {
            self.kind = printed::kind(row.event);
        }
        if !row.event.is_empty() || !row.cgroup.is_empty() {
            self.cgroup.clear();
            self.cgroup.push_str(row.cgroup);
        }
    }

    pub fn give(&self, row: &Row, (number, label): (&str, &str), take: &mut Take) -> Result<()> {
        let Some(mut label) = Self::wanted(label) else { return Ok(()) };
        label.kind = self.kind;
        let value = label.read(number);
        Row { cgroup: &self.cgroup, ..*row }.emit_metric(label, value, take)
    }

    /// Ratios are left out, as perf prints their counts.
    pub fn wanted(label: &str) -> Option<Label> {
        let usual = ["/sec", "GHz", "utilized", "cycle", "branches"];
        if label.is_empty() || usual.iter().any(|end| label.ends_with(end)) {
            return None;
        }
        printed::identify(label).filter(|label| label.metric.nature != Nature::Ratio)
    }
}
