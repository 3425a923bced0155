//! What limits a job, and its phases.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use trident_core::analysis::{Bottleneck, JobReport, Phase, Verdict};

use super::page::{BODY, BOLD, DIM, Page};
use super::{Detail, units};
use crate::text::clip;

/// The most phases that the table lists, of all hosts together.
const MAX_PHASES: usize = 16;

pub fn write(page: &mut Page, job: &JobReport, detail: Detail, zone: &TimeZone) {
    let verdict @ Verdict { bottleneck, evidence, advice, .. } = &job.verdict;
    if detail == Detail::Interval {
        page.items("Verdict", (*bottleneck != Bottleneck::Unknown).then(|| verdict.headline()));
        return;
    }
    let qualifier = page.paint(DIM, &verdict.qualifier());
    page.items("Verdict", [page.paint(BOLD, verdict.headline()).then(qualifier)]);
    page.sentence("", &evidence.join(" "));
    page.sentence("Try", advice);
    phases(page, &job.phases, zone);
    page.blank();
}

/// Hosts on which the job had only one phase are left out, as the verdict covers them.
fn phases(page: &mut Page, phases: &[Phase], zone: &TimeZone) {
    let staged = phases.chunk_by(|a, b| a.host == b.host).filter(|of_host| of_host.len() > 1);
    let (numbers, phases): (Vec<u32>, Vec<_>) =
        staged.flat_map(|of_host| (1..).zip(of_host)).unzip();
    let local = |time: Timestamp| time.to_zoned(zone.clone());
    let one_day =
        phases.windows(2).all(|two| local(two[0].start).date() == local(two[1].end).date());
    let mut label = "Phases";
    for (at, phase) in phases.iter().enumerate().take(MAX_PHASES) {
        if let Some(host) = phase.host.filter(|_| at == 0 || phases[at - 1].host != phase.host) {
            page.items(std::mem::take(&mut label), [clip(&format!("on {host}"), BODY)]);
        }
        let start = local(phase.start).strftime(if one_day { "%T" } else { "%F %R" });
        let cpus = phase.cpu_seconds.map(|used| units::ratio(used / phase.seconds));
        let line = format!(
            "{:<2} {start} {:>8}  {}{}",
            numbers[at],
            units::seconds(phase.seconds),
            cpus.map(|cpus| format!("{cpus} CPUs  ")).unwrap_or_default(),
            phase.verdict.headline()
        );
        page.items(std::mem::take(&mut label), [clip(&line, BODY)]);
    }
    if let more @ 1.. = phases.len().saturating_sub(MAX_PHASES) {
        page.sentence("", &format!("and {more} more, which JSON and CSV list"));
    }
}
