//! Two runs side by side.

use trident_core::{
    analysis::{Amount, Change, Check, Direction, Outcome, Pair},
    model::NoteCode,
};

use super::{page::Page, scaling, units};
use crate::{
    Compared,
    text::{clip, pad},
};

const NAME: usize = 34;

pub fn write(compared: &Compared, colour: bool) -> String {
    let (mut page, comparison) = (Page::new(colour), compared.comparison);
    page.sentence("A", compared.a);
    page.sentence("B", compared.b);
    // The lack of counters shows below, by name.
    for (side, notes) in [("A", comparison.notes_a), ("B", comparison.notes_b)] {
        for note in notes.iter().filter(|note| note.code != NoteCode::NoPmu) {
            page.note(&format!("{side}: {}", note.text));
        }
    }
    for job in &comparison.jobs {
        section(&mut page, &title(job), &job.changes);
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
        section(&mut page, "Whole node", &comparison.node);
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
        if let Some(own) = &job.scaling {
            scaling::write(&mut page, &title(job), own);
        }
    }
    if page.has_estimates() {
        page.aside("~ marks an estimate.");
    }
    if !compared.checks.is_empty() {
        page.blank();
    }
    for check in compared.checks {
        let label = if check.outcome == Outcome::Passed { "Passed" } else { "FAILED" };
        page.sentence(label, &describe(check));
    }
    page.take()
}

fn title(job: &Pair) -> String {
    if job.a == job.b { job.a.to_owned() } else { format!("{} → {}", job.a, job.b) }
}

fn section(page: &mut Page, title: &str, changes: &[Change]) {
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
        page.line(&row(words(change.name), &a, &b, &by).into());
    }
    let list = |page: &mut Page, label, after: &str, text: &dyn Fn(&Change) -> Option<String>| {
        let names: Vec<_> = changes.iter().filter_map(text).collect();
        if !names.is_empty() {
            page.sentence(label, &(names.join(", ") + after));
        }
    };
    list(page, "Same", "", &|c| (c.difference == Some(0.0)).then(|| c.name.to_owned()));
    let lone = |c: &Change, own: Option<f64>, other: Option<f64>| {
        (own.is_some() && other.is_none()).then(|| format!("{} ({})", c.name, value(c, own)))
    };
    list(page, "Only A", ": not measured in B", &|c| lone(c, c.a, c.b));
    list(page, "Only B", ": not measured in A", &|c| lone(c, c.b, c.a));
    list(page, "Neither", ": not measured", &|c| c.a.or(c.b).is_none().then(|| c.name.to_owned()));
}

/// The name that thresholds take, after its meaning where that is not plain.
fn words(name: &str) -> &str {
    match name {
        "seconds" => "elapsed time (seconds)",
        "cpu_seconds" => "CPU time (cpu_seconds)",
        "run_queue_seconds" => "CPU wait (run_queue_seconds)",
        "io_wait_seconds" => "disk wait (io_wait_seconds)",
        "ipc" => "instructions/cycle (ipc)",
        "retiring" => "useful work (retiring)",
        "bad_speculation" => "bad guesses (bad_speculation)",
        "frontend_bound" => "code fetch (frontend_bound)",
        "backend_bound" => "memory or core (backend_bound)",
        "smt_contention" => "shared core (smt_contention)",
        name => name,
    }
}

fn value(change: &Change, value: Option<f64>) -> String {
    match value {
        None => "-".to_owned(),
        Some(share) if change.is_share => format!("{:.1}%", share * 100.0),
        #[expect(clippy::cast_possible_truncation, reason = "it was a whole number")]
        Some(count) if change.is_count => units::short(Amount::Whole(count as i128)),
        Some(rate) if change.name.ends_with("bytes_per_second") => units::bandwidth(rate),
        Some(time) if change.name.ends_with("_seconds") => units::quantity(time, "seconds"),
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

/// One sentence, which serves as an error message too.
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
