//! Two runs side by side.

use trident_core::analysis::{Amount, Change, Check, Comparison, Direction, Outcome, Pair};
use trident_core::catalog::{Presentation, Unit};
use trident_core::model::NoteCode;

use super::page::Page;
use super::{scaling, units};
use crate::text::{clip, pad};

const NAME: usize = 34;

pub fn write(paths: [&str; 2], comparison: &Comparison, checks: &[Check], colour: bool) -> String {
    let (mut page, presentation) = (Page::new(colour), comparison.presentation);
    page.sentence("A", paths[0]);
    page.sentence("B", paths[1]);
    // The note about a missing PMU is left out, as the unmeasured figures are listed by name below.
    for (side, notes) in [("A", comparison.notes_a), ("B", comparison.notes_b)] {
        for note in notes.iter().filter(|note| note.code != NoteCode::NoPmu) {
            page.note(&format!("{side}: {}", note.text));
        }
    }
    for job in &comparison.jobs {
        section(&mut page, &title(job), &job.changes, presentation);
        if job.could_scale() {
            let text = "The runs have different numbers of threads or ranks. To see where the larger \
                        loses, add --scaling strong (the same problem) or weak (one that grows).";
            page.sentence("Scaling", text);
        }
        if let Some(reason) = &job.no_scaling {
            page.sentence("Scaling", &format!("Unknown: {reason}."));
        }
    }
    if comparison.node.iter().any(|change| change.a.or(change.b).is_some()) {
        section(&mut page, "Whole node", &comparison.node, presentation);
    }
    for (label, jobs) in
        [("Only in A", &comparison.only_in_a), ("Only in B", &comparison.only_in_b)]
    {
        if !jobs.is_empty() {
            page.blank();
            page.sentence(label, &jobs.join(", "));
        }
    }
    for job in &comparison.jobs {
        if let Some(losses) = &job.scaling {
            scaling::write(&mut page, &title(job), losses);
        }
    }
    if page.has_estimates() {
        page.aside("~ marks an estimate.");
    }
    if !checks.is_empty() {
        page.blank();
    }
    for check in checks {
        let label = if check.outcome == Outcome::Passed { "Passed" } else { "FAILED" };
        page.sentence(label, &describe(check));
    }
    page.take()
}

fn title(job: &Pair) -> String {
    if job.a == job.b { job.a.to_owned() } else { format!("{} → {}", job.a, job.b) }
}

fn section(page: &mut Page, title: &str, changes: &[Change], presentation: &Presentation) {
    let value = |change: &Change, number| value(change, presentation.unit(change.name), number);
    page.blank();
    page.rule('═', title, "largest change first");
    let row = |name: &str, a: &str, b: &str, change: &str| {
        format!("{}{:>12}{:>12}{change:>22}", pad(name, NAME), clip(a, 11), clip(b, 11))
    };
    let moved = |change: &&Change| change.difference.is_some_and(|by| by != 0.0);
    if changes.iter().any(|change| moved(&change)) {
        page.aside(&row("", "A", "B", "Change"));
    }
    for change in changes.iter().filter(moved) {
        let [a, b] = [change.a, change.b].map(|v| page.mark(change.estimated, &value(change, v)));
        let by = change.fraction.map_or_else(|| "from zero".to_owned(), relative);
        let points = change.points.map(|points| format!("{points:+.1} points, "));
        let by = clip(&(points.unwrap_or_default() + &by), 21);
        // Thresholds take the name, so it follows the plain words.
        let words = presentation.metric(change.name).and_then(|show| show.words.as_ref());
        let name = words.map_or(change.name.into(), |words| format!("{words} ({})", change.name));
        page.line(&row(&name, &a, &b, &by).into());
    }
    let list = |page: &mut Page, label, after: &str, text: &dyn Fn(&Change) -> Option<String>| {
        let names: Vec<_> = changes.iter().filter_map(text).collect();
        if !names.is_empty() {
            page.sentence(label, &(names.join(", ") + after));
        }
    };
    list(page, "Same", "", &|c| (c.difference == Some(0.0)).then(|| c.name.to_owned()));
    let one_sided = |c: &Change, side: Option<f64>, other: Option<f64>| {
        (side.is_some() && other.is_none()).then(|| format!("{} ({})", c.name, value(c, side)))
    };
    list(page, "Only A", ": not measured in B", &|c| one_sided(c, c.a, c.b));
    list(page, "Only B", ": not measured in A", &|c| one_sided(c, c.b, c.a));
    list(page, "Neither", ": not measured", &|c| c.a.or(c.b).is_none().then(|| c.name.to_owned()));
}

fn value(change: &Change, unit: Unit, value: Option<f64>) -> String {
    match value {
        None => "-".to_owned(),
        Some(share) if change.is_share => format!("{:.1}%", share * 100.0),
        #[expect(clippy::cast_possible_truncation, reason = "it was a whole number")]
        Some(count) if change.is_count => units::short(Amount::Whole(count as i128)),
        Some(rate) if unit == Unit::BytesPerSecond => units::bandwidth(rate),
        Some(time) if unit == Unit::Seconds => units::quantity(time, "seconds"),
        Some(time) if matches!(change.unit, "ns" | "nanoseconds") => {
            units::quantity(time / 1e9, "seconds")
        }
        Some(number) => units::quantity(number, change.unit),
    }
}

fn relative(fraction: f64) -> String {
    if fraction >= 9.0 {
        format!("{} times", units::ratio(fraction + 1.0))
    } else {
        format!("{:+.1}%", fraction * 100.0)
    }
}

/// Describes a check's outcome in one sentence, which also serves as the error message.
pub fn describe(check: &Check) -> String {
    let threshold = check.threshold;
    let what =
        check.job.map_or(threshold.name.clone(), |job| format!("{} of {job}", threshold.name));
    let change = match (check.outcome, check.fraction) {
        (Outcome::NotMeasured, _) => return format!("{what} was not measured in both runs"),
        (_, Some(fraction)) => format!("changed by {:+.2}%", fraction * 100.0),
        (_, None) => "was zero in A".to_owned(),
    };
    let way = if threshold.direction == Direction::Above { "rise" } else { "fall" };
    format!("{what} {change}; it may {way} by {}%", (threshold.limit * 1e8).round() / 1e6)
}
