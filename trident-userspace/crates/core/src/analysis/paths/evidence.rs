//! The places that fit a job's bottleneck, as a sentence of its verdict.

use super::origin::Wait;
use super::{By, Calls, Place, brief};
use crate::analysis::Bottleneck;
use crate::analysis::units::percent;

const MAX_NAMED: usize = 3;
/// A place after the first is named only if it has this share.
const MIN_NAMED: f64 = 0.1;
/// The number of places that are searched for lost pipeline slots.
const MAX_SEARCHED: usize = 50;
/// With fewer samples than this, no place is named.
pub(super) const MIN_SAMPLES: u64 = 10;
const LONGEST_NAME: usize = 60;

pub fn places_sentence(calls: &Calls, bottleneck: Bottleneck) -> Option<String> {
    let blocked = |waits: &[Wait], what: &str| {
        let text = named(what, &calls.places(By::Blocked, waits, MAX_NAMED));
        text.or_else(|| named("time blocked", &calls.places(By::Blocked, &[], MAX_NAMED)))
    };
    let lost = |metrics, what: &str| {
        named(&format!("capacity lost to {what}, by estimate"), &losses(calls, metrics)?)
    };
    let fitting = match bottleneck {
        Bottleneck::IoBandwidth | Bottleneck::IoLatency => {
            blocked(&[Wait::Disk], "waiting for a disk")
        }
        Bottleneck::RemoteIo => blocked(&[Wait::Remote, Wait::Disk], "waiting for data"),
        Bottleneck::LockWait => blocked(&[Wait::Lock], "waiting for locks"),
        Bottleneck::Idle => blocked(&[], "time blocked"),
        Bottleneck::CpuWait => {
            named("waiting for a CPU", &calls.places(By::RunQueue, &[], MAX_NAMED))
        }
        Bottleneck::MemoryLatency | Bottleneck::MemoryBandwidth => {
            lost(&["memory_bound", "backend_bound"], "memory")
        }
        Bottleneck::Compute => lost(&["core_bound", "backend_bound"], "busy units"),
        Bottleneck::Frontend => lost(&["frontend_bound"], "fetching code"),
        Bottleneck::Speculation => lost(&["bad_speculation"], "wrong guesses"),
        Bottleneck::Underused | Bottleneck::Efficient | Bottleneck::Unknown => None,
    };
    fitting.or_else(|| {
        let what = calls.total.cpu_seconds.map_or(&*calls.profile.event, |_| "CPU time");
        let enough = calls.total.samples >= MIN_SAMPLES;
        named(what, &calls.places(By::Cpu, &[], MAX_NAMED)).filter(|_| enough)
    })
}

/// Ranks places by their share of the lost slots, by the first of `metrics` that the busiest has.
fn losses<'a>(calls: &Calls<'a>, metrics: &[&str]) -> Option<Vec<Place<'a>>> {
    calls.total.cpu_seconds?;
    let mut places = calls.places(By::Cpu, &[], MAX_SEARCHED);
    let value = |weight: &_, metric| calls.scale.metrics(weight, [metric])[0];
    let (busiest, whole) = (places.first()?.weight.clone(), calls.whole());
    let metric = *metrics.iter().find(|metric| value(&busiest, metric).is_some())?;
    for place in &mut places {
        place.share *= value(&place.weight, metric).unwrap_or(0.0);
    }
    let listed: f64 = places.iter().map(|place| place.share).sum();
    let all = Some(value(&whole, metric)?.max(listed)).filter(|all| *all > 0.0)?;
    for place in &mut places {
        place.share /= all;
    }
    places.sort_by(|a, b| b.share.total_cmp(&a.share));
    Some(places)
}

fn named(what: &str, places: &[Place]) -> Option<String> {
    let (first, others) = places.split_first()?;
    let others = others.iter().take(MAX_NAMED - 1).filter(|place| place.share >= MIN_NAMED);
    let mut items = vec![format!("{} was in {}", percent(first.share), describe(first))];
    items.extend(others.map(|place| format!("{} in {}", percent(place.share), describe(place))));
    let last = items.pop()?;
    let before = if items.is_empty() { String::new() } else { items.join(", ") + " and " };
    Some(format!("Of its {what}, {before}{last}."))
}

fn describe(place: &Place) -> String {
    let short = |name: &str| brief(name, LONGEST_NAME);
    let callee = place.callee.map(|callee| format!("calling {}", short(&callee.name)));
    let source = Some(short(&place.source())).filter(|source| !source.is_empty());
    match source.into_iter().chain(callee).collect::<Vec<_>>().join(", ") {
        details if details.is_empty() => short(&place.function.name),
        details => format!("{} ({details})", short(&place.function.name)),
    }
}
