//! A job's call stacks, for the page. Each view keeps only its largest rows, to bound the size.

use indexmap::IndexSet;
use serde_json::{Value as Json, json};
use trident_core::analysis::JobReport;
use trident_core::analysis::paths::{
    Amounts, Balance, By, Origin, Place, Pruning, Row, Spread, View, brief, source,
};
use trident_core::model::profile::Frame;

use super::rounded;
use crate::printable;

/// The most rows in one view of one job, and in that view of all jobs together.
const MAX_JOB_ROWS: usize = 4000;
const MAX_PAGE_ROWS: usize = 10_000;
const MAX_TEXT_WIDTH: usize = 200;
/// A longer name is shown without its arguments, and in full only on request.
const MAX_LABEL_WIDTH: usize = 60;
/// More threads or ranks than this share their bars.
const MAX_BARS: usize = 64;
const MEASURES: [By; 3] = [By::Cpu, By::Blocked, By::RunQueue];

/// `profiles` is how many jobs share [`MAX_PAGE_ROWS`].
pub fn of(job: &JobReport, profiles: usize) -> Option<Json> {
    let (calls, overview) = (job.calls()?, job.overview.as_ref()?);
    let rows = MAX_JOB_ROWS.min(MAX_PAGE_ROWS / profiles.max(1));
    let pruning = Pruning { by: &MEASURES, least: 0.0, rows, levels: usize::MAX };
    let views = [View::TopDown, View::BottomUp, View::Flat].map(|view| calls.rows(view, pruning));
    let mut frames = IndexSet::new();
    let [top_down, bottom_up, flat] = views
        .each_ref()
        .map(|rows| rows.iter().map(|call| row(call, &mut frames)).collect::<Json>());
    let mut texts = IndexSet::new();
    let frames: Json = frames.into_iter().map(|used| frame(used, &mut texts)).collect();
    let [threads, ranks] = [&overview.threads, &overview.ranks]
        .map(|workers| workers.as_ref().map(|workers| balance(workers, &overview.places)));
    Some(json!({
        "event": text(overview.event),
        "timed": calls.total.cpu_seconds.is_some(),
        "total": amounts(&calls.total),
        "samples": calls.total.samples,
        "wholeSamples": overview.whole_samples(),
        "warnings": overview.warnings(),
        "texts": texts.into_iter().collect::<Json>(),
        "frames": frames,
        "views": {"top-down": top_down, "bottom-up": bottom_up, "flat": flat},
        "pruned": views.iter().any(|view| view.len() == rows),
        "threads": threads,
        "ranks": ranks,
    }))
}

fn row<'a>(row: &Row<'a>, frames: &mut IndexSet<&'a Frame>) -> Json {
    let mut index = |frame| frames.insert_full(frame).0;
    let hot: usize =
        By::EACH.into_iter().map(|by| usize::from(row.is_hot(by)) << by as usize).sum();
    let estimates = json!(row.estimates);
    let estimates = estimates.as_object().into_iter().flatten();
    let estimates: serde_json::Map<_, _> = estimates
        .filter_map(|(name, value)| {
            Some((name.clone(), json!((value.as_f64()? * 100.0).round() / 100.0)))
        })
        .collect();
    json!([
        row.depth,
        index(row.frame),
        row.called_at.map(index),
        amounts(&row.inclusive),
        amounts(&row.exclusive),
        hot,
        row.pruned,
        row.wait,
        (!estimates.is_empty()).then_some(estimates),
    ])
}

fn frame(frame: &Frame, texts: &mut IndexSet<String>) -> Json {
    let name = frame.label();
    let strings =
        [label(&name), text(&name), text(&source(frame)), text(&frame.file), text(&frame.module)];
    json!([frame.kind.name(), Origin::of(frame), strings.map(|text| texts.insert_full(text).0)])
}

fn balance(balance: &Balance, places: &[Place]) -> Json {
    let each = balance.workers.len().div_ceil(MAX_BARS);
    let bins = balance.workers.chunks(each).map(|names| match names {
        [first, .., last] => format!("The busiest of {} to {}", text(first), text(last)),
        _ => text(&names.concat()),
    });
    let spread = |name: &str, source: &str, spread: &Spread| {
        let most = |values: &[f64]| rounded(values.iter().copied().fold(0.0, f64::max));
        json!({
            "name": label(name),
            "source": text(source),
            "min": rounded(spread.min),
            "mean": rounded(spread.mean),
            "max": rounded(spread.max),
            "busiest": text(&spread.busiest),
            "uneven": spread.uneven,
            "bins": spread.values.chunks(each).map(most).collect::<Json>(),
        })
    };
    let places = places.iter().zip(&balance.places);
    let places = places.map(|(place, of_place)| {
        let callee = place.callee.map(|callee| format!(", calling {}", label(&callee.name)));
        spread(&place.function.name, &(place.source() + &callee.unwrap_or_default()), of_place)
    });
    let spreads = [spread("The whole job", "", &balance.whole)].into_iter().chain(places);
    json!({
        "workers": balance.workers.len(),
        "bins": bins.collect::<Json>(),
        "spreads": spreads.collect::<Json>(),
    })
}

fn amounts(amounts: &Amounts) -> [f64; 3] {
    MEASURES.map(|by| rounded(amounts.by(by)))
}

fn label(name: &str) -> String {
    brief(&printable(name), MAX_LABEL_WIDTH)
}

fn text(text: &str) -> String {
    brief(&printable(text), MAX_TEXT_WIDTH)
}
