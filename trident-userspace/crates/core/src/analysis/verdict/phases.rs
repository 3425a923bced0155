//! A job whose phases have different limits.
//!
//! The totals of such a job are misleading: six threads on two CPUs and then none look like two
//! threads that something else holds up. So the limit that lasted longest becomes the verdict.

use indexmap::IndexMap;
use jiff::Timestamp;
use serde::Serialize;

use super::thresholds::CLEAR_PHASE_SHARE;
use super::{Bottleneck, Confidence, Finding, Verdict, lowercase_first};
use crate::analysis::units::percent;

const MAX_NAMED: usize = 4;

/// A stage of a job, during which its behaviour did not change.
#[derive(Clone, Debug, Serialize)]
pub struct Phase<'a> {
    /// Set only in a report of several hosts, each of which has its own phases.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<&'a str>,
    pub start: Timestamp,
    pub end: Timestamp,
    /// The time measured, which leaves out gaps.
    pub seconds: f64,
    pub cpu_seconds: Option<f64>,
    pub verdict: Verdict,
    /// The job's verdict may be made from this finding.
    #[serde(skip)]
    pub(in crate::analysis) finding: Finding,
}

/// `whole` is the finding on the job's totals. It is kept if the phases add nothing to it.
pub fn judge(whole: Finding, phases: &[Phase]) -> Finding {
    let hosts = || phases.chunk_by(|a, b| a.host == b.host);
    if hosts().all(|of_host| of_host.len() == 1) {
        return whole;
    }
    let limits = limits(phases);
    let (limit, share) = limits[0];
    if limits.len() == 1 && [whole.bottleneck, Bottleneck::Unknown].contains(&limit) {
        return whole;
    }
    let (number, phase) = (hosts().flat_map(|of_host| (1..).zip(of_host)))
        .filter(|(_, phase)| phase.finding.bottleneck == limit)
        .max_by(|a, b| a.1.seconds.total_cmp(&b.1.seconds))
        .expect("the limit is that of a phase");
    let mut finding = phase.finding.clone();
    let host = phase.host.map(|host| format!(" on {host}")).unwrap_or_default();
    finding.evidence[0] =
        format!("In phase {number}{host}, {}", lowercase_first(&finding.evidence[0]));
    if limits.len() > 1 {
        finding.evidence.insert(0, overview(phases.len(), &limits));
    }
    if share < CLEAR_PHASE_SHARE {
        finding.confidence = finding.confidence.min(Confidence::Medium);
    }
    finding
}

/// Each limit with its share of the time, the largest first.
fn limits(phases: &[Phase]) -> Vec<(Bottleneck, f64)> {
    let seconds: f64 = phases.iter().map(|phase| phase.seconds).sum();
    let mut shares: IndexMap<_, f64> = IndexMap::new();
    for phase in phases {
        *shares.entry(phase.finding.bottleneck).or_default() += phase.seconds / seconds;
    }
    shares.sorted_by(|_, a, _, b| b.total_cmp(a)).collect()
}

fn overview(phases: usize, limits: &[(Bottleneck, f64)]) -> String {
    let named = limits.iter().take(MAX_NAMED).enumerate().map(|(at, (limit, share))| {
        let of = if at == 0 { " of its time" } else { "" };
        let (_, cause) = limit.words();
        format!("{cause} for {}{of}", percent(*share))
    });
    let mut named: Vec<_> = named.collect();
    named.extend((limits.len() > MAX_NAMED).then(|| "others".to_owned()));
    let last = named.pop().unwrap_or_default();
    format!("It had {phases} phases with different limits: {} and {last}.", named.join(", "))
}
