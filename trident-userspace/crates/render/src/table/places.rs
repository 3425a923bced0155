//! Where in the code a job ran and waited, in a few lines.

use trident_core::analysis::Amount;
use trident_core::analysis::paths::{Amounts, Balance, By, Origin, Overview, Place, Spread, brief};
use trident_core::model::profile::FrameKind;

use super::page::{BODY, BOLD, DIM, Page, Span};
use super::units;
use crate::text::{clip, printable, width};

const MAX_PLACES: usize = 5;
const MAX_WAITS: usize = 3;
/// Places after the first are listed only if they have this share.
const MIN_SHARE: f64 = 0.02;
/// Waits are listed if they take this share of the threads' time.
const MIN_BLOCKED: f64 = 0.1;
/// How many steps of a long hot path are shown from its start, and how many from its end.
const STEPS: [usize; 2] = [2, 6];

pub fn write(page: &mut Page, overview: &Overview) {
    let Overview { event, total, .. } = overview;
    let what = total.cpu_seconds.map_or(*event, |_| "CPU time");
    let heading = if overview.places.is_empty() {
        format!("No sample of its {what} has a place.")
    } else {
        format!("Its {what}, from {}:", samples(total))
    };
    page.sentence("Where", &heading);
    list(page, &overview.places, By::Cpu, MAX_PLACES);
    hot_path(page, overview);
    if total.blocked_seconds > MIN_BLOCKED * total.by(By::All) {
        let time = units::seconds(total.blocked_seconds);
        page.sentence("Blocked", &format!("For {time} over all threads, asleep or waiting:"));
        list(page, &overview.waits, By::Blocked, MAX_WAITS);
    }
    let (ranks, threads) = (overview.ranks.as_ref(), overview.threads.as_ref());
    // With one thread in each rank, the threads' balance would repeat the ranks'.
    let threads = threads
        .filter(|threads| ranks.is_none_or(|ranks| ranks.workers.len() != threads.workers.len()));
    for (label, balance) in [("Ranks", ranks), ("Threads", threads)] {
        if let Some(balance) = balance {
            page.sentence(label, &evenness(balance, &overview.places));
        }
    }
    overview.warnings().iter().for_each(|warning| page.sentence("Caution", warning));
    page.items("", [page.paint(DIM, "A recording has more: report --view top-down, or --html.")]);
    page.blank();
}

pub fn samples(total: &Amounts) -> String {
    let plural = if total.samples == 1 { "" } else { "s" };
    format!("{} sample{plural}", units::exact(Amount::Whole(total.samples.into())))
}

/// Seconds, or a count of events.
pub fn amount(amounts: &Amounts, by: By) -> String {
    match (by, amounts.cpu_seconds) {
        (By::Cpu, None) => units::short(Amount::Whole(amounts.events.into())),
        _ => units::seconds(amounts.by(by)),
    }
}

/// A symbol or file name from the job, made printable and at most `columns` wide.
pub fn fitted(name: &str, columns: usize) -> String {
    clip(&brief(&printable(name), columns), columns)
}

fn list(page: &mut Page, places: &[Place], by: By, max_rows: usize) {
    let listed = places.iter().take(max_rows).enumerate();
    for (_, place) in listed.filter(|(at, place)| *at == 0 || place.share >= MIN_SHARE) {
        let share = units::percent(place.share);
        let start = Span::from(format!("{share:>4} {:>8}  ", amount(&place.amounts, by)));
        let (indent, room) = (start.width, BODY - start.width);
        let source = fitted(&place.source(), room / 2);
        let name = fitted(&place.function.name, room - width(&source) - 2);
        page.items("", [start.then(page.paint(BOLD, &name)).then("  ").then(source)]);

        let in_loop = place.in_loop.map(|frame| match frame.line {
            0 => "in a loop".to_owned(),
            _ => format!("in the {}", frame.label()),
        });
        let callee = place.callee.map(|frame| format!("calling {}", brief(&frame.name, 40)));
        let ipc = place.estimates.ipc.filter(|_| by == By::Cpu);
        let ipc = ipc.map(|ipc| format!("IPC {}", page.mark(true, &units::ratio(ipc))));
        let details: Vec<_> = [ipc, callee, in_loop].into_iter().flatten().collect();
        if !details.is_empty() {
            let details = page.paint(DIM, &clip(&details.join(", "), room));
            page.items("", [Span::from(" ".repeat(indent)).then(details)]);
        }
    }
}

fn hot_path(page: &mut Page, overview: &Overview) {
    let path = &overview.hot_path;
    let Some((_, share)) = path.last() else { return };
    // What comes before `main` is the same in every program.
    let main = path
        .iter()
        .position(|(frame, _)| frame.kind == FrameKind::Function && &*frame.name == "main");
    let first_of_job = || path.iter().position(|(frame, _)| Origin::of(frame) == Origin::Own);
    let frames = path[main.or_else(first_of_job).unwrap_or(0)..].iter().map(|(frame, _)| frame);
    let named = frames.filter(|frame| frame.kind != FrameKind::Loop || frame.line != 0);
    let mut steps: Vec<_> = named.map(|frame| fitted(&frame.label(), 40)).collect();
    steps.dedup();
    let middle = STEPS[0]..steps.len().saturating_sub(STEPS[1]);
    if middle.len() > 1 {
        steps.splice(middle.clone(), [format!("({} more)", middle.len())]);
    }
    page.sentence("Hot path", &format!("{} ({})", steps.join(" > "), units::percent(*share)));
}

fn evenness(balance: &Balance, places: &[Place]) -> String {
    let count = balance.workers.len();
    let excess = |spread: &Spread| spread.max - spread.mean;
    let uneven = places.iter().zip(&balance.places).filter(|(_, spread)| spread.uneven);
    let describe = |spread: &Spread| {
        format!("{} has {:.1} times the mean", spread.busiest, spread.max / spread.mean)
    };
    match uneven.max_by(|a, b| excess(a.1).total_cmp(&excess(b.1))) {
        Some((place, spread)) => format!(
            "{count} worked, least evenly in {}: there {}.",
            brief(&place.function.name, 60),
            describe(spread)
        ),
        None if balance.whole.uneven => {
            format!("{count} worked, and {}.", describe(&balance.whole))
        }
        None => format!("{count} worked, as evenly as the samples can tell."),
    }
}
