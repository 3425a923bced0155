//! The lines for batch jobs: a job's identity, its parts, and a list for when there are many jobs.

use trident_core::analysis::{Figures, JobReport, Report, Verdict};

use super::page::Page;
use super::{Detail, units};
use crate::text::{clip, pad};

/// The most jobs that the list shows.
pub fn max_listed(detail: Detail) -> usize {
    if detail == Detail::Interval { 20 } else { 100 }
}

/// Whether there are too many `jobs` to give each a block. Jobs that the user named, as against
/// those found through a scheduler, get blocks as long as the report holds them all.
pub fn needs_list(report: &Report, jobs: usize, detail: Detail) -> bool {
    let blocks = if detail == Detail::Interval { 5 } else { 20 };
    let were_found = report.jobs.iter().any(|job| job.job.batch.is_some());
    jobs > report.jobs.len() || jobs > blocks && were_found
}

pub fn identity(page: &mut Page, job: &JobReport, detail: Detail) {
    let mut label = "Job";
    if let Some(batch) = job.job.batch.as_deref() {
        let uid = batch.uid.map(|uid| format!("uid {uid}"));
        let cpus = batch.cpus.map(|cpus| {
            let cpus = units::cpus(cpus);
            format!("{cpus} CPU{}", if cpus == "1" { "" } else { "s" })
        });
        let memory = batch.memory_bytes.map(|bytes| units::quantity(bytes as f64, "bytes"));
        let requests = cpus.into_iter().chain(memory).collect::<Vec<_>>().join(" and ");
        let facts = [
            Some(format!("{} {}", batch.scheduler, batch.id.as_deref().unwrap_or("job"))),
            batch.title.as_ref().map(|title| format!("\"{}\"", clip(title, 40))),
            batch.user.as_ref().map(|user| format!("user {user}")).or(uid),
            batch.account.as_ref().map(|account| format!("account {account}")),
            (!requests.is_empty()).then(|| format!("asked for {requests}")),
        ];
        let facts: Vec<_> = facts.into_iter().flatten().collect();
        page.sentence(std::mem::take(&mut label), &facts.join(", "));
    }
    if job.began_earlier && detail == Detail::Summary {
        page.sentence(label, "It was there before this run: its counts start at the run's start.");
    }
}

pub fn parts(page: &mut Page, job: &JobReport, detail: Detail) {
    if job.parts.is_empty() {
        return;
    }
    let max_rows = if detail == Detail::Interval { 5 } else { 10 };
    let mut parts: Vec<_> = job.parts.iter().collect();
    if parts.len() > max_rows {
        parts.sort_by(|a, b| cpu_seconds(&b.figures).total_cmp(&cpu_seconds(&a.figures)));
    }
    if detail == Detail::Summary {
        page.blank();
    }
    page.aside(&heading(&pad("Part", 25)));
    for part in parts.iter().take(max_rows) {
        line(page, &pad(&part.part.name, 25), part.seconds, &part.figures, &part.verdict);
    }
    if parts.len() > max_rows {
        page.aside(&format!("  and {} more, which JSON and CSV list", parts.len() - max_rows));
    }
}

/// Lists the busiest jobs, one to a line. `jobs` is how many there are in all.
pub fn list(page: &mut Page, report: &Report, jobs: usize, when: &str, detail: Detail) {
    // A quiet job is read less often, so its reading may cover many intervals.
    let busy = |job: &JobReport| cpu_seconds(&job.figures) / job.seconds.max(report.seconds);
    let mut listed: Vec<_> = report.jobs.iter().collect();
    listed.sort_by(|a, b| busy(b).total_cmp(&busy(a)));
    listed.truncate(max_listed(detail));
    page.blank();
    match detail {
        Detail::Interval => page.rule('─', &format!("{jobs} jobs"), when),
        Detail::Summary => page.rule('═', &format!("Summary of {jobs} jobs"), when),
    }
    page.aside(&heading(&format!("{} {}", pad("Job", 16), pad("User", 8))));
    for job in &listed {
        let user = job.job.batch.as_ref().and_then(|batch| batch.user.as_deref());
        let name = format!("{} {}", pad(&job.job.name, 16), pad(user.unwrap_or("-"), 8));
        line(page, &name, job.seconds, &job.figures, &job.verdict);
    }
    if jobs > listed.len() {
        page.aside(&format!("  and {} more, which JSON and CSV list", jobs - listed.len()));
    }
    if detail == Detail::Summary {
        page.aside("  `trident-bpf report --job ID` shows one job of a recording in full.");
    }
}

fn cpu_seconds(figures: &Figures) -> f64 {
    figures.cpu_seconds.unwrap_or(0.0)
}

fn heading(name: &str) -> String {
    format!("  {name} {:>8} {:>6}  Verdict", "Time", "CPUs")
}

fn line(page: &mut Page, name: &str, seconds: f64, figures: &Figures, verdict: &Verdict) {
    let cpus = figures.cpu_seconds.map(|used| used / seconds).filter(|cpus| cpus.is_finite());
    let cpus = cpus.map_or("-".to_owned(), units::ratio);
    let (time, headline) = (units::seconds(seconds), verdict.headline());
    let line = format!("  {name} {time:>8} {cpus:>6}  {headline}");
    page.line(&clip(&line, super::page::WIDTH).into());
}
