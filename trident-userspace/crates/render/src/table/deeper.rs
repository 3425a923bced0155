//! The levels of Top-Down that come from Intel's files, as a tree.

use indexmap::IndexSet;
use trident_core::analysis::Figures;
use trident_core::catalog::Metric;

use super::page::{BODY, Page};
use super::units;
use crate::text::clip;

/// Top-Down is read by following the large shares: beneath a small one, a large one means nothing.
const MIN_SHARE: f64 = 0.05;

/// The metrics are shown by name, because Intel's and perf's documentation use those names.
pub fn write(page: &mut Page, figures: &Figures, deeper: &[&Metric]) {
    let parents = deeper.iter().filter_map(|metric| metric.parent.as_deref());
    let roots = parents.filter(|name| deeper.iter().all(|metric| *metric.name != **name));
    let mut rows = Vec::new();
    for root in large(figures, roots.collect::<IndexSet<_>>()) {
        let branch = branch(figures, deeper, root, 0);
        // A root is a built-in metric, which is already shown above, so it is not repeated alone.
        if branch.len() > 1 {
            rows.extend(branch);
        }
    }
    let mut label = "Deeper";
    for (depth, name) in rows {
        let share = page.metric(figures.metrics.get(name), units::percent).unwrap_or_default();
        let line = format!("{}{share:>5} {name}", "  ".repeat(depth));
        page.items(std::mem::take(&mut label), [clip(&line, BODY)]);
    }
}

/// The metric `name` and the large shares beneath it, each with its depth.
fn branch<'a>(
    figures: &Figures,
    deeper: &[&'a Metric],
    name: &'a str,
    depth: usize,
) -> Vec<(usize, &'a str)> {
    let children = deeper.iter().filter(|metric| metric.parent.as_deref() == Some(name));
    let children = large(figures, children.map(|metric| &*metric.name));
    let below = children.into_iter().flat_map(|child| branch(figures, deeper, child, depth + 1));
    [(depth, name)].into_iter().chain(below).collect()
}

/// Those of the metrics that reach [`MIN_SHARE`], the largest first.
fn large<'a>(figures: &Figures, names: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let share = |name: &str| figures.number(name).unwrap_or(0.0);
    let mut names: Vec<_> = names.into_iter().filter(|name| share(name) >= MIN_SHARE).collect();
    names.sort_by(|a, b| share(b).total_cmp(&share(a)));
    names
}
