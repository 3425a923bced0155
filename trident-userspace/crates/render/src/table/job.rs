//! A job's own lines: CPU, waiting, Top-Down and counters.

use indexmap::IndexMap;
use trident_core::{
    analysis::{Counter, Figures, JobReport},
    catalog::Metric,
    model::{Value, sched},
};

use super::{
    Detail, deeper, lines,
    page::{BODY, DIM, Page, Span},
    topdown::TopDown,
    units,
};
use crate::text::{clip, width};

const BLOCKED: [(&str, &str); 3] = [
    ("remote_file_wait_seconds", "remote files"),
    ("socket_wait_seconds", "sockets"),
    ("lock_wait_seconds", "locks"),
];

/// With `explain`, it also says what is not measured, and why.
pub fn write(page: &mut Page, job: &JobReport, deeper: &[&Metric], detail: Detail, explain: bool) {
    let (figures, seconds) = (&job.figures, job.seconds);
    let mut cpu = Vec::new();
    if let Some(used) = figures.cpu_seconds {
        if seconds > 0.0 {
            // Only some of a job's runs may have measured its CPU time.
            let partly =
                figures.metrics.get("cpus_busy").filter(|own| matches!(own, Value::Estimated(..)));
            let busy = page.metric(partly, units::ratio);
            cpu.push(format!("{} CPUs busy", busy.unwrap_or_else(|| units::ratio(used / seconds))));
        }
        cpu.push(format!("{} CPU time", units::seconds(used)));
    }
    let ipc = page.metric(figures.metrics.get("ipc"), units::ratio);
    cpu.extend(ipc.map(|ipc| format!("{ipc} instructions/cycle (IPC)")));
    page.items("CPU", cpu);

    let disk = figures.number("disk_wait_seconds").or(figures.io_wait_seconds);
    let is_sampled = |name| matches!(figures.metrics.get(name), Some(Value::Estimated(..)));
    let waits = [
        (figures.run_queue_seconds, "a free CPU", false),
        (disk, "disk I/O", is_sampled("disk_wait_seconds")),
    ];
    // Less than a hundredth of one thread's time is not worth the room.
    let blocked = BLOCKED.map(|(name, what)| {
        (figures.number(name).filter(|time| *time >= seconds / 100.0), what, is_sampled(name))
    });
    let waits = waits.into_iter().chain(blocked).filter_map(|(time, what, is_sampled)| {
        Some(format!("{} for {what}", page.mark(is_sampled, &units::seconds(time?))))
    });
    let waits: Vec<_> = waits.collect();
    page.items("Waiting", waits);
    lines::write(
        page,
        if detail == Detail::Summary { lines::JOB } else { lines::JOB_BRIEFLY },
        figures,
    );

    let top_down = TopDown::of(figures);
    if let Some(top_down) = &top_down {
        top_down.write(page, "Top-Down", detail);
    } else if explain && let Some(reason) = TopDown::reason(figures) {
        page.sentence("Top-Down", &format!("not measured: {reason}"));
    }

    if detail == Detail::Summary {
        lines::write(page, lines::LEVEL_2, figures);
        deeper::write(page, figures, deeper);
        lines::write(page, lines::CORE, figures);
    }

    let counters = in_order(figures).into_iter();
    match detail {
        Detail::Interval => {
            let wanted = counters.filter(|counter| top_down.is_none() || is_familiar(counter.name));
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

/// The scheduler's counts are always there, and exact even in a storm of switches.
pub fn is_schedulers(event: &str) -> bool {
    [sched::SWITCHES, sched::MIGRATIONS].contains(&event)
}

/// The counters, those that were asked for before the scheduler's, and none that [`lines`] tell.
pub fn in_order<'a>(figures: &'a Figures) -> Vec<&'a Counter<'a>> {
    let mut counters: Vec<_> = figures.counters.iter().collect();
    counters.retain(|counter| !lines::is_accounting(figures, counter.name));
    counters.sort_by_key(|counter| is_schedulers(counter.name));
    counters
}

/// Perf's generic names, as against the vendors' events that feed Top-Down.
fn is_familiar(event: &str) -> bool {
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
