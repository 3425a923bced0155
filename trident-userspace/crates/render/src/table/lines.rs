//! The lines of metrics in plain words, as the metrics' declarations arrange them.

use trident_core::analysis::Figures;
use trident_core::catalog::{Line, Show, Unit, When};
use trident_core::model::{sched, usage};

use super::page::{BODY, Page};
use super::units;
use crate::text::clip;

/// This metric is shown as its two bounds if they are far apart.
const MEMORY_PEAK: &str = "memory_peak_bytes";

/// Spells a number in the metric's unit. The item's text names the units that are left out here.
pub fn spell(show: &Show, number: f64) -> String {
    match show.unit() {
        Unit::Percent => units::percent(number),
        Unit::Seconds => units::seconds(number),
        Unit::Bytes => units::quantity(number, "bytes"),
        Unit::BytesPerSecond => units::bandwidth(number),
        Unit::Count | Unit::PerSecond if number < 1000.0 => format!("{number:.0}"),
        Unit::Hertz => units::ratio(number / 1e9),
        Unit::FlopsPerSecond if number < 1e8 => format!("{} M", units::ratio(number / 1e6)),
        Unit::FlopsPerSecond => format!("{} G", units::ratio(number / 1e9)),
        Unit::Number | Unit::Count | Unit::PerSecond | Unit::Joules | Unit::Watts => {
            units::ratio(number)
        }
    }
}

/// The metric's text, with `number` in the place of the `#`.
pub fn item(show: &Show, number: &str) -> String {
    clip(&show.line.as_ref().map_or("#", |item| &item.text).replace('#', number), BODY)
}

/// The items of those `metrics` that are measured, and reach both `min` and their own minimum.
pub fn items<'a>(
    page: &mut Page,
    metrics: impl Iterator<Item = &'a Show>,
    figures: &Figures,
    min: f64,
) -> Vec<String> {
    let mut items = Vec::new();
    for show in metrics {
        let Some(line) = &show.line else { continue };
        let applies = match line.when {
            When::Always => true,
            When::AfterOthers => !items.is_empty(),
            When::InsteadOfOthers => items.is_empty(),
        };
        let value = figures.metrics.get(&*show.name);
        let value = value.filter(|value| applies && value.number() >= Some(min.max(line.min)));
        let number = match figures.memory_peak_range().filter(|_| show.name == MEMORY_PEAK) {
            Some(bounds) => Some(bounds.map(|bound| spell(show, bound)).join(" to ")),
            None => page.metric(value, |number| spell(show, number)),
        };
        items.extend(number.map(|number| item(show, &number)));
    }
    items
}

/// Writes each of the `lines` that has an item to show.
pub fn write<'a>(page: &mut Page, lines: impl Iterator<Item = &'a Line>, figures: &Figures) {
    for line in lines {
        let mut items = items(page, line.metrics.iter().map(|show| &**show), figures, 0.0);
        if !items.is_empty() {
            items.extend(line.suffix.clone());
        }
        page.items(&line.name, items);
    }
}

/// Whether `series` comes from the operating system's accounting. The lines put such series into
/// words, so the table does not list their raw counts too.
pub fn is_accounting(figures: &Figures, series: &str) -> bool {
    const SOURCES: [&str; 8] = [
        sched::WAIT_PMU,
        sched::IO_PMU,
        sched::UNREAPED_PMU,
        usage::PMU,
        "disk",
        "ethernet",
        "infiniband",
        "hwmon",
    ];
    const ENERGY: [&str; 3] = ["power/energy-pkg/", "power/energy-ram/", "power/energy-psys/"];
    ENERGY.contains(&series)
        || (figures.totals.iter().filter(|total| SOURCES.contains(&&*total.group.pmu)))
            .any(|total| total.group.series.iter().any(|other| other.event == series))
}
