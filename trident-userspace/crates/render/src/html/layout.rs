//! Which metrics the page shows where, as their declarations say. `Layout` in `script/data.d.ts`
//! describes the result.

use serde_json::{Value as Json, json};
use trident_core::catalog::{Block, LEVEL_1_REQUIRED, Presentation, Scope, Show, Slot};

pub fn of(presentation: &Presentation) -> Json {
    let metrics = || presentation.metrics.iter().map(|show| &**show);
    let figures = presentation.figures.iter().map(|figure| {
        let charts = figure.charts.iter().map(|chart| {
            let [job, node] = [Scope::Job, Scope::Node].map(|scope| {
                let charted =
                    metrics().filter(|show| show.page.chart.as_ref() == Some(&chart.title));
                charted.filter(|show| show.scope == scope).map(line).collect::<Json>()
            });
            let mut object = json!(chart);
            object["lines"] = json!({"job": job, "node": node});
            object
        });
        let (id, title, question) = (&figure.id, &figure.title, &figure.question);
        json!({"id": id, "title": title, "question": question, "charts": charts.collect::<Json>()})
    });
    let child = |show: &Show| Some(json!([show.name, show.label(), show.page.parent.as_ref()?]));
    let units = metrics().filter_map(|show| Some(json!([show.name, show.declared_unit?])));
    json!({
        "figures": figures.collect::<Json>(),
        "topDown": presentation.metrics_in(Block::TopDown).map(line).collect::<Json>(),
        "requiredShares": LEVEL_1_REQUIRED.len(),
        "level2": metrics().filter_map(child).collect::<Json>(),
        "columns": slots(metrics().filter_map(|show| Some((show, show.page.column.as_ref()?)))),
        "headlines": slots(metrics().filter_map(|show| Some((show, show.page.headline.as_ref()?)))),
        "hidden": metrics().filter(|show| show.page.hidden).map(|show| &*show.name).collect::<Json>(),
        "units": units.collect::<Json>(),
    })
}

fn line(show: &Show) -> Json {
    json!([show.name, show.label(), show.page.colour])
}

/// The name and label of each metric, in the order of the slots' places.
fn slots<'a>(slots: impl Iterator<Item = (&'a Show, &'a Slot)>) -> Json {
    let mut slots: Vec<_> = slots.collect();
    slots.sort_by_key(|(_, slot)| slot.place);
    let entry = |(show, slot): (&Show, &Slot)| {
        json!([show.name, slot.label.as_deref().unwrap_or(show.label())])
    };
    slots.into_iter().map(entry).collect()
}
