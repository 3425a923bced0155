//! A view of a job's call stacks, as a tree.

use trident_core::analysis::paths::{By, Overview, Pruning, Row, View, source};
use trident_core::model::profile::FrameKind;

use super::page::{BOLD, DIM, PLAIN, Page, Span, WIDTH};
use super::places::{amount, fitted, samples};
use super::units;
use crate::text::width;

/// The most levels of indentation. Deeper rows show only their innermost guide lines.
const MAX_GUIDES: usize = 10;

pub fn view(
    job: &str,
    overview: &Overview,
    rows: &[Row],
    (view, pruning): (View, Pruning),
    colour: bool,
) -> String {
    let (mut page, by, total) = (Page::new(colour), pruning.by[0], &overview.total);
    let (title, reading) = match view {
        View::TopDown => ("Top-down", "Beneath each row is what it called; ├ and └ mark a choice."),
        View::BottomUp => {
            ("Bottom-up", "Beneath each function is what called it (←), with its part.")
        }
        View::Flat => ("Flat", "Beneath each function are its loops and lines."),
    };
    let what = match by {
        By::Cpu => total.cpu_seconds.map_or(overview.event, |_| "CPU time"),
        By::Blocked => "time blocked",
        By::RunQueue => "waiting for a CPU",
        By::All => "threads' time",
    };
    let remark = format!("{} of {}", amount(total, by), fitted(what, 30));
    page.rule('═', &format!("{title} view of {job}"), &remark);
    if by == By::Cpu {
        overview.warnings().iter().for_each(|warning| page.note(warning));
    }
    if total.by(by) <= 0.0 {
        page.aside("None was sampled.");
        return page.take();
    }
    let unit = if by == By::Cpu && total.cpu_seconds.is_none() { "Events" } else { "Time" };
    let with_ipc = by == By::Cpu && rows.iter().any(|row| row.estimates.ipc.is_some());
    let columns = |cells: [&str; 4]| {
        let ipc = if with_ipc { format!("{:>6}", cells[3]) } else { String::new() };
        format!("{:>6} {:>6} {:>8}{ipc} ", cells[0], cells[1], cells[2])
    };
    page.aside(&columns(["Total", "Own", unit, "IPC"]));
    for (at, (row, guide)) in rows.iter().zip(guides(rows, view)).enumerate() {
        if row.depth == 0 && at > 0 && view != View::Flat {
            page.blank();
        }
        let [inclusive, exclusive] =
            [row.inclusive, row.exclusive].map(|amounts| match amounts.share(by, total) {
                share if share > 0.0 => format!("{:.1}%", 100.0 * share),
                _ => String::new(),
            });
        let ipc = row.estimates.ipc.map(|ipc| format!("~{}", units::ratio(ipc)));
        let time = amount(view.leading(&row.inclusive, &row.exclusive), by);
        let start = columns([&inclusive, &exclusive, &time, &ipc.unwrap_or_default()]);
        let start = Span::from(start).then(if row.is_hot(by) { "* " } else { "  " });
        let start = start.then(page.paint(DIM, &guide));
        let name = name(&page, row, by, WIDTH.saturating_sub(start.width));
        page.line(&start.then(name));
    }
    page.blank();
    page.aside(reading);
    page.aside("Total includes what a row called, and Own does not. * marks the hot path.");
    if by == By::Cpu {
        let estimate = if with_ipc { " ~ marks an estimate." } else { "" };
        page.aside(&format!("From {}.{estimate} For waiting, give --by blocked.", samples(total)));
    }
    if pruning.least > 0.0 {
        let least = units::cpus(100.0 * pruning.least);
        page.aside(&format!("Rows under {least}% are left out; --min-share changes that."));
    }
    if rows.iter().any(|row| row.pruned > 0 && row.depth + 1 == pruning.levels) {
        page.aside(&format!(
            "Rows past level {} are left out; --depth changes that.",
            pruning.levels
        ));
    }
    page.take()
}

fn name(page: &Page, row: &Row, by: By, room: usize) -> Span {
    let position = match row.frame.kind {
        FrameKind::Loop | FrameKind::Line => String::new(),
        FrameKind::Inlined if row.called_at.is_none() => "inlined".to_owned(),
        _ => row.called_at.map_or_else(|| source(row.frame), |line| format!("at {}", source(line))),
    };
    let label = row.frame.label();
    let name = fitted(&label, room);
    let position = fitted(&position, (room / 2).max(room.saturating_sub(width(&name) + 2)));
    // The name comes first, but a long name drops its arguments to make room for the position.
    let shorter = fitted(&label, room.saturating_sub(width(&position) + 2));
    let keeps_position = !shorter.replace("(…)", "").replace("<…>", "").contains('…');
    let style = if row.is_hot(by) { BOLD } else { PLAIN };
    if keeps_position && !position.is_empty() {
        page.paint(style, &shorter).then("  ").then(page.paint(DIM, &position))
    } else {
        page.paint(style, &name)
    }
}

/// The guide lines before each row. Only a row with siblings is indented, so that a long chain of
/// calls fits.
fn guides(rows: &[Row], view: View) -> Vec<String> {
    if view == View::Flat {
        return rows.iter().map(|row| "  ".repeat(row.depth.min(MAX_GUIDES))).collect();
    }
    let mut has_next = vec![false; rows.len()];
    let mut later: Vec<bool> = Vec::new();
    for (at, row) in rows.iter().enumerate().rev() {
        later.resize(row.depth + 1, false);
        has_next[at] = std::mem::replace(&mut later[row.depth], true);
    }
    // The branch points above the row: the depth of each, and its guide line.
    let mut open: Vec<(usize, &str)> = Vec::new();
    let mut guides = Vec::with_capacity(rows.len());
    for (at, row) in rows.iter().enumerate() {
        open.truncate(open.partition_point(|(depth, _)| *depth < row.depth));
        let mut guide: String =
            open[open.len().saturating_sub(MAX_GUIDES)..].iter().map(|branch| branch.1).collect();
        if row.depth > 0 && (has_next[at] || rows[at - 1].depth >= row.depth) {
            guide.push_str(if has_next[at] { "├ " } else { "└ " });
            open.push((row.depth, if has_next[at] { "│ " } else { "  " }));
        }
        if row.depth > 0 && view == View::BottomUp {
            guide.push_str("← ");
        }
        guides.push(guide);
    }
    guides
}
