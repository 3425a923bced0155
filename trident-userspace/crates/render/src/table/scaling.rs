//! Where a run on more threads or ranks loses time.

use trident_core::analysis::scaling::{Kind, Place, Runtime, Scaling};

use super::page::Page;
use super::units;
use crate::text::{clip, printable, width};

/// The most places that are shown of each kind.
const MAX_ROWS: usize = 10;
/// The columns for a place's name.
const NAME: usize = 44;

pub fn write(page: &mut Page, title: &str, scaling: &Scaling) {
    let Scaling { unit, workers_a, workers_b, places, idleness, .. } = scaling;
    let kind = if scaling.kind == Kind::Strong { "strong" } else { "weak" };
    let larger = if workers_a > workers_b { "A" } else { "B" };
    page.blank();
    page.rule('═', title, &format!("{kind} scaling, {workers_a} → {workers_b} {unit}"));
    let [a, b] = [scaling.seconds_a, scaling.seconds_b].map(units::seconds);
    let outcome = if scaling.loss >= 0.005 {
        let loss = units::percent(scaling.loss);
        format!("{loss} of {larger}'s time would be saved by perfect scaling")
    } else {
        "nothing is lost".to_owned()
    };
    page.sentence("Time", &format!("{a} → {b}: {outcome}."));
    if scaling.lacks_cpus() {
        page.note(&format!(
            "{} of {larger}'s time was lost in waiting for a CPU, which no place in the code \
             explains. Run it with a free CPU for each of its {unit}.",
            units::percent(scaling.run_queue_loss)
        ));
    }
    if places.is_empty() {
        page.sentence("Causes", "No place in the code loses more than sampling could explain.");
    }
    rows(page, "Work that does not scale", places);
    rows(page, "Waiting for each other, mostly its result", idleness);
    if places.iter().any(|place| place.error >= place.loss) {
        page.note(
            "There are too few samples to be sure. Record longer runs, or raise --sample-rate.",
        );
    }
    if !(places.is_empty() && idleness.is_empty()) {
        page.blank();
        page.aside(&format!(
            "Loss is a share of {larger}'s time, and Excess the same on all its {unit} together."
        ));
        page.aside("A and B are the slowest one's time there; for waiting, the mean.");
    }
}

fn rows(page: &mut Page, heading: &str, places: &[Place]) {
    let row = |[loss, excess, a, b]: [&str; 4], name: &str| {
        format!("{loss:>5}{excess:>10}{a:>10}{b:>9}  {}", clip(name, NAME))
    };
    if !places.is_empty() {
        page.blank();
        page.aside(&row(["Loss", "Excess", "A", "B"], heading));
    }
    for place in places.iter().take(MAX_ROWS) {
        let times = [place.excess_seconds, place.seconds_a, place.seconds_b];
        let [excess, a, b] = times.map(units::seconds);
        let loss = page.mark(true, &units::percent(place.loss));
        page.line(&row([&loss, &excess, &a, &b], &name(place)).into());
        if let [callers @ .., _] = &place.path[..]
            && !callers.is_empty()
        {
            page.aside(&row([""; 4], &format!("  in {}", nearest(callers))));
        }
    }
    if let more @ 1.. = places.len().saturating_sub(MAX_ROWS) {
        page.aside(&row([""; 4], &format!("and {more} more, in --format csv")));
    }
}

fn name(place: &Place) -> String {
    let label = place.path.last().map_or(place.function, String::as_str);
    match place.runtime {
        Some(Runtime::OpenMp) if place.path.len() == 1 => {
            "OpenMP threads between regions".to_owned()
        }
        _ if place.rest => format!("the rest of {label}"),
        _ => label.to_owned(),
    }
}

/// As many of the innermost `callers` as fit, from the inside out.
fn nearest(callers: &[String]) -> String {
    let mut labels = callers.iter().rev().map(|label| printable(label));
    let mut text = labels.next().unwrap_or_default().into_owned();
    for label in labels.take_while(|label| label != "_start") {
        if width(&text) + width(&label) + "  in  < ".len() > NAME {
            break;
        }
        text = format!("{text} < {label}");
    }
    text
}
