//! The busiest tasks of a job, in as many columns as fit.

use trident_core::analysis::{Amount, Figures, JobReport, Per, Report, TaskRow};
use trident_core::model::{Value, sched};

use super::page::{DIM, Page, Span, WIDTH};
use super::topdown::TopDown;
use super::{Detail, job, units};
use crate::IPC;
use crate::text::{clip, pad, printable, width};

/// The width of the column of names. A task's `comm` has up to 15 bytes, but buckets' names have more.
const NAME: std::ops::RangeInclusive<usize> = 15..=20;
const NARROWEST_BAR: usize = 10;

/// A heading and a cell for each task, all equally wide.
struct Column(Vec<String>);

impl Column {
    fn new(heading: &str, cells: impl Iterator<Item = Option<String>>) -> Self {
        let cells = cells.map(|cell| cell.unwrap_or_else(|| "-".to_owned()));
        let cells: Vec<_> = [clip(heading, 18)].into_iter().chain(cells).collect();
        let widest = cells.iter().map(|cell| width(cell)).max().unwrap_or(0) + 2;
        Self(cells.iter().map(|cell| " ".repeat(widest - width(cell)) + cell).collect())
    }
}

pub fn write(page: &mut Page, report: &Report, job: &JobReport, detail: Detail) {
    let (all, totals) = (job.tasks(), &job.figures);
    let max_rows = if detail == Detail::Interval { 5 } else { 10 };
    // A line that says "1 more" could as well show that task.
    let shown = if all.len() <= max_rows + 1 { all.len() } else { max_rows };
    if shown == 0 {
        return;
    }
    let tasks: Vec<_> =
        all[..shown].iter().map(|(summary, task)| (*task, summary.task(task))).collect();
    let (id, kind, kinds) = match report.per {
        Per::Thread => ("TID", "Thread", "threads"),
        Per::Job | Per::Process => ("PID", "Process", "processes"),
    };
    let longest = tasks.iter().map(|(task, _)| width(&printable(&task.comm))).max().unwrap_or(0);
    let name_width = longest.clamp(*NAME.start(), *NAME.end());
    let mut lines = vec![format!("{id:>8}  {}", pad(kind, name_width))];
    for (task, _) in &tasks {
        let id = if task.bucket { "-".to_owned() } else { task.tid.to_string() };
        lines.push(format!("{id:>8}  {}", pad(&task.comm, name_width)));
    }

    if job.hosts.len() > 1 {
        let hosts = all[..shown].iter().map(|(summary, _)| Some(clip(&summary.host().name, 12)));
        let Column(cells) = Column::new("Host", hosts);
        lines.iter_mut().zip(cells).for_each(|(line, cell)| line.push_str(&cell));
    }

    let with_bar = TopDown::of(&totals.metrics, report.presentation).is_some();
    let room = if with_bar { WIDTH - NARROWEST_BAR - 2 } else { WIDTH };
    for Column(cells) in columns(page, &tasks, totals, with_bar) {
        if width(&lines[0]) + width(&cells[0]) <= room {
            lines.iter_mut().zip(cells).for_each(|(line, cell)| line.push_str(&cell));
        }
    }

    if detail == Detail::Summary {
        page.blank();
    }
    page.aside(&format!("{}{}", lines[0], if with_bar { "  Top-Down" } else { "" }));
    for (line, (task, figures)) in lines.drain(1..).zip(&tasks) {
        let mut line = Span::from(line);
        if with_bar && let Some(top_down) = TopDown::of(&figures.metrics, report.presentation) {
            let mark = page.mark(task.estimated || top_down.estimated(), "");
            let bar = top_down.bar(page, WIDTH - line.width - 2);
            line = line.then(format!("{mark:>2}")).then(bar);
        }
        page.line(&line);
    }
    if all.len() > shown {
        let more = units::exact(Amount::Whole((all.len() - shown) as i128));
        page.items("", [page.paint(DIM, &format!("and {more} more {kinds}"))]);
    }
}

/// The columns, the most informative first.
fn columns(
    page: &mut Page,
    tasks: &[(&TaskRow, Figures)],
    totals: &Figures,
    with_bar: bool,
) -> Vec<Column> {
    let time = |heading, seconds: fn(&Figures) -> Option<f64>| {
        Column::new(heading, tasks.iter().map(|(_, figures)| seconds(figures).map(units::seconds)))
    };
    let mut columns = vec![
        time("CPU time", |figures| figures.cpu_seconds),
        time("CPU wait", |figures| figures.run_queue_seconds),
    ];
    if totals.io_wait_seconds > Some(0.0) {
        columns.push(time("I/O wait", |figures| figures.io_wait_seconds));
    }
    if totals.metrics.get(IPC).and_then(Value::number).is_some() {
        let cells = tasks.iter().map(|(task, figures)| {
            let ipc = figures.metrics.get(IPC)?;
            let estimated = task.estimated || matches!(ipc, Value::Estimated(..));
            Some(page.mark(estimated, &units::ratio(ipc.number()?)))
        });
        columns.push(Column::new("IPC", cells));
    }
    if with_bar {
        return columns;
    }
    for total in job::listed_counters(totals).into_iter().filter(|c| c.counted.is_ok()) {
        let cells = tasks.iter().map(|(task, figures)| {
            let counter = figures.counters.iter().find(|counter| counter.name == total.name)?;
            let estimated = counter.estimate.is_some()
                || task.estimated && !job::is_scheduler_count(counter.name);
            Some(page.mark(estimated, &units::short(counter.best()?)))
        });
        let heading = match total.name {
            sched::SWITCHES => "switches",
            sched::MIGRATIONS => "migrations",
            name => name,
        };
        columns.push(Column::new(heading, cells));
    }
    columns
}
