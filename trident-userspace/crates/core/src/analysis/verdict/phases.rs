//! A job whose phases have different limits.
//!
//! Its totals describe a job that never ran: six threads on two CPUs and then none look like two
//! threads that something else holds up. So the limit that lasted longest speaks for it.

use indexmap::IndexMap;
use jiff::Timestamp;
use serde::Serialize;

use super::{Bottleneck, Confidence, Finding, Verdict, continued, thresholds::CLEAR_PHASE_SHARE};
use crate::analysis::units::percent;

/// The most limits that are named.
const NAMED: usize = 4;

/// A stretch of a job in which it behaved alike.
#[derive(Clone, Debug, Serialize)]
pub struct Phase<'a> {
    /// Only in a report of several hosts, each of which has its own phases.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<&'a str>,
    pub start: Timestamp,
    pub end: Timestamp,
    /// The time measured, which leaves out gaps.
    pub seconds: f64,
    pub cpu_seconds: Option<f64>,
    pub verdict: Verdict,
    /// What the job's own verdict may be made from.
    #[serde(skip)]
    pub(in crate::analysis) finding: Finding,
}

/// `whole` is the finding on the totals, which stands if the phases add nothing to it.
pub fn judge(whole: Finding, phases: &[Phase]) -> Finding {
    let hosts = || phases.chunk_by(|a, b| a.host == b.host);
    if hosts().all(|own| own.len() == 1) {
        return whole;
    }
    let limits = limits(phases);
    let (limit, share) = limits[0];
    if limits.len() == 1 && [whole.bottleneck, Bottleneck::Unknown].contains(&limit) {
        return whole;
    }
    let (number, phase) = (hosts().flat_map(|own| (1..).zip(own)))
        .filter(|(_, phase)| phase.finding.bottleneck == limit)
        .max_by(|a, b| a.1.seconds.total_cmp(&b.1.seconds))
        .expect("the limit is that of a phase");
    let mut finding = phase.finding.clone();
    let host = phase.host.map(|host| format!(" on {host}")).unwrap_or_default();
    finding.evidence[0] = format!("In phase {number}{host}, {}", continued(&finding.evidence[0]));
    if limits.len() > 1 {
        finding.evidence.insert(0, overview(phases.len(), &limits));
    }
    if share < CLEAR_PHASE_SHARE {
        finding.confidence = finding.confidence.min(Confidence::Medium);
    }
    finding
}

/// Each with its share of the time, the largest first.
fn limits(phases: &[Phase]) -> Vec<(Bottleneck, f64)> {
    let seconds: f64 = phases.iter().map(|phase| phase.seconds).sum();
    let mut shares: IndexMap<_, f64> = IndexMap::new();
    for phase in phases {
        *shares.entry(phase.finding.bottleneck).or_default() += phase.seconds / seconds;
    }
    shares.sorted_by(|_, a, _, b| b.total_cmp(a)).collect()
}

fn overview(phases: usize, limits: &[(Bottleneck, f64)]) -> String {
    let named = limits.iter().take(NAMED).enumerate().map(|(at, (limit, share))| {
        let of = if at == 0 { " of its time" } else { "" };
        format!("{} for {}{of}", limit.cause(), percent(*share))
    });
    let mut named: Vec<_> = named.collect();
    named.extend((limits.len() > NAMED).then(|| "others".to_owned()));
    let last = named.pop().unwrap_or_default();
    format!("It had {phases} phases with different limits: {} and {last}.", named.join(", "))
}
