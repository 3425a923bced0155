//! The metrics that the user declared.

use trident_core::analysis::{Figures, Report};
use trident_core::model::Value;

use super::page::Page;
use super::{Detail, units};

/// A summary also says why a metric is not measured.
pub fn write(page: &mut Page, report: &Report, figures: &Figures, detail: Detail) {
    let mut label = "Metrics";
    for metric in &report.own_metrics {
        let value = figures.metrics.get(&metric.name);
        let show = if metric.share { units::percent } else { units::ratio };
        let text = match (page.metric(value, show), value) {
            (Some(number), _) => format!("{number} {}", metric.name),
            (_, Some(Value::Absent(reason))) if detail == Detail::Summary => {
                format!("{} not measured: {reason}", metric.name)
            }
            _ => continue,
        };
        page.sentence(std::mem::take(&mut label), &text);
    }
}
