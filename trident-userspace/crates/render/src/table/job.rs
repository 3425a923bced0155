//! A job's lines: CPU, waiting, Top-Down and counters.

use indexmap::IndexMap;
use trident_core::analysis::{Counter, Figures, JobReport, Report};
use trident_core::catalog::Block;
use trident_core::model::{Value, sched};

use super::page::{BODY, DIM, Page, Span};
use super::topdown::TopDown;
use super::{Detail, deeper, lines, units};
use crate::text::{clip, width};

/// These two metrics refine the scheduler's times, which the table shows where they are missing.
const CPUS_BUSY: &str = "cpus_busy";
const DISK_WAIT: &str = "disk_wait_seconds";

/// With `explain`, the lines also say what is not measured, and why.
pub fn write(page: &mut Page, report: &Report, job: &JobReport, detail: Detail, explain: bool) {
    let (figures, seconds, presentation) = (&job.figures, job.seconds, report.presentation);
    let estimate = |name| figures.metrics.get(name).filter(|v| matches!(v, Value::Estimated(..)));
    let mut cpu = Vec::new();
    if let Some(used) = figures.cpu_seconds {
        if seconds > 0.0 {
            // The metric is an estimate if only some of a job's runs measured its CPU time.
            let busy = page.metric(estimate(CPUS_BUSY), units::ratio);
            cpu.push(format!("{} CPUs busy", busy.unwrap_or_else(|| units::ratio(used / seconds))));
        }
        cpu.push(format!("{} CPU time", units::seconds(used)));
    }
    cpu.extend(lines::items(page, presentation.metrics_in(Block::Cpu), figures, 0.0));
    page.items("CPU", cpu);

    let queued = figures.run_queue_seconds.map(units::seconds);
    let mut waits = Vec::from_iter(queued.map(|time| format!("{time} for a free CPU")));
    if let Some(time) = figures.number(DISK_WAIT).or(figures.io_wait_seconds) {
        let time = page.mark(estimate(DISK_WAIT).is_some(), &units::seconds(time));
        waits.push(format!("{time} for disk I/O"));
    }
    // Less than a hundredth of one thread's time is not worth the room.
    let min = seconds / 100.0;
    waits.extend(lines::items(page, presentation.metrics_in(Block::Waiting), figures, min));
    page.items("Waiting", waits);
    let usage = presentation.lines_in(Block::Usage);
    lines::write(page, usage.filter(|line| line.intervals || detail == Detail::Summary), figures);

    let top_down = TopDown::of(&figures.metrics, presentation);
    if let Some(top_down) = &top_down {
        top_down.write(page, "Top-Down", detail);
    } else if explain && let Some(reason) = TopDown::why_absent(&figures.metrics, presentation) {
        page.sentence("Top-Down", &format!("not measured: {reason}"));
    }

    if detail == Detail::Summary {
        lines::write(page, presentation.lines_in(Block::Level2), figures);
        deeper::write(page, figures, &report.deeper_metrics);
        lines::write(page, presentation.lines_in(Block::Core), figures);
    }

    let counters = listed_counters(figures).into_iter();
    match detail {
        Detail::Interval => {
            let wanted = counters.filter(|counter| top_down.is_none() || is_generic(counter.name));
            brief_counts(page, "Counts", wanted);
        }
        Detail::Summary => full_counts(page, "Counts", counters, explain),
    }
    levels(page, "Levels", figures);
}

pub fn levels(page: &mut Page, label: &str, figures: &Figures) {
    let items = figures.gauges.iter().filter(|gauge| !lines::is_accounting(figures, gauge.name));
    let items = items.filter_map(|gauge| {
        let level = units::quantity(gauge.level?, gauge.unit);
        let kind = if gauge.peak { "highest" } else { "mean" };
        Some(clip(&format!("{level} {} ({kind})", gauge.name), BODY))
    });
    page.items(label, items);
}

/// A counter's name, with its unit if it has one.
fn titled(counter: &Counter) -> String {
    match counter.unit {
        "" => counter.name.to_owned(),
        unit => format!("{} ({unit})", counter.name),
    }
}

/// The scheduler's counts are always measured, and are exact even in a storm of switches.
pub fn is_scheduler_count(event: &str) -> bool {
    [sched::SWITCHES, sched::MIGRATIONS].contains(&event)
}

/// The counters to list, with the scheduler's last. Those that [`lines`] put into words are left out.
pub fn listed_counters<'a>(figures: &'a Figures) -> Vec<&'a Counter<'a>> {
    let mut counters: Vec<_> = figures.counters.iter().collect();
    counters.retain(|counter| !lines::is_accounting(figures, counter.name));
    counters.sort_by_key(|counter| is_scheduler_count(counter.name));
    counters
}

/// Whether `event` is one of perf's generic events, and not a vendor's event that feeds Top-Down.
fn is_generic(event: &str) -> bool {
    !event.contains(['.', '_']) && !event.contains("slots") && !event.starts_with("topdown")
}

pub fn brief_counts<'a>(
    page: &mut Page,
    label: &str,
    counters: impl Iterator<Item = &'a Counter<'a>>,
) {
    let mut items = Vec::new();
    for counter in counters {
        let Some(amount) = counter.best() else { continue };
        let amount = page.mark(counter.estimate.is_some(), &units::short(amount));
        items.push(clip(&format!("{amount} {}", titled(counter)), BODY));
    }
    page.items(label, items);
}

pub fn full_counts<'a>(
    page: &mut Page,
    mut label: &str,
    counters: impl Iterator<Item = &'a Counter<'a>>,
    explain: bool,
) {
    let mut rows = Vec::new();
    let mut absent: IndexMap<&str, Vec<&str>> = IndexMap::new();
    for counter in counters {
        match counter.counted {
            Ok(counted) => {
                let amount = units::exact(counter.estimate.unwrap_or(counted));
                rows.push((page.mark(counter.estimate.is_some(), &amount), counter));
            }
            Err(reason) => absent.entry(reason).or_default().push(counter.name),
        }
    }
    let digits = rows.iter().map(|(amount, _)| width(amount)).max().unwrap_or(0);
    for (amount, counter) in rows {
        let mut line = Span::from(clip(&format!("{amount:>digits$}  {}", titled(counter)), BODY));
        // Rounded down, so that an estimate never claims the whole time.
        let remark = if counter.is_lower_bound() {
            " (at least)".to_owned()
        } else {
            format!(" (counted {}% of the time)", (counter.coverage * 100.0).floor())
        };
        if counter.estimate.is_some() && line.width + remark.len() <= BODY {
            line = line.then(page.paint(DIM, &remark));
        }
        page.items(std::mem::take(&mut label), [line]);
    }
    for (reason, names) in absent.iter().filter(|_| explain) {
        let text = format!("{} not measured: {reason}", names.join(", "));
        page.sentence(std::mem::take(&mut label), &text);
    }
}
