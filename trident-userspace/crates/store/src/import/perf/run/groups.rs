//! Recovers the groups in which perf counted, which it does not print.

use std::{collections::HashSet, sync::Arc};

use indexmap::IndexMap;
use trident_core::model::{Group, Series, SeriesKind};

use super::survey::Column;
use crate::import::perf::line::ALWAYS;

/// A recording keeps a group in one row, and SQLite has only so many columns.
const MAX_MEMBERS: usize = 1024;

/// Each group with its columns. An event's first count is its counter, and the repeats are
/// references, so that no total adds them up.
pub fn infer(columns: &[&Column]) -> Vec<(Arc<Group>, Vec<usize>)> {
    let mut pmus: IndexMap<&str, Vec<Vec<usize>>> = IndexMap::new();
    for (index, column) in columns.iter().enumerate().filter(|(_, column)| column.counted) {
        let groups = pmus.entry(&column.pmu).or_default();
        let Some(open) = groups.last_mut().filter(|open| open.len() < MAX_MEMBERS) else {
            groups.push(vec![index]);
            continue;
        };
        match start_of_next(columns, open, column) {
            None => open.push(index),
            Some(start) => {
                let mut next = open.split_off(start);
                next.push(index);
                groups.push(next);
            }
        }
    }
    let mut seen = HashSet::new();
    let mut found = Vec::new();
    for (pmu, groups) in pmus {
        for (number, members) in (0..).zip(groups) {
            let series = members.iter().map(|&index| {
                let series = columns[index].series.clone();
                let is_first = seen.insert(series.to_string());
                let kind = if is_first { SeriesKind::Counter } else { SeriesKind::Reference };
                Series { kind, ..series }
            });
            let group = Group { pmu: pmu.to_owned(), number, series: series.collect() };
            found.push((Arc::new(group), members));
        }
    }
    found
}

/// Where in `open` the group of `column` starts, if it is not the same group.
fn start_of_next(columns: &[&Column], open: &[usize], column: &Column) -> Option<usize> {
    let turn = &columns[open[0]].turn;
    if *turn != column.turn && turn.0.min(column.turn.0) < ALWAYS {
        return Some(open.len());
    }
    let earlier = open.iter().position(|&index| columns[index].series == column.series)?;
    if earlier == 0 && column.has_metric {
        return Some(open.len());
    }
    // perf prints a metric beside the first of its events. Failing that, groups tend to be alike.
    let leader = open.iter().rposition(|&index| columns[index].has_metric);
    Some(
        leader
            .filter(|leader| *leader > earlier)
            .unwrap_or((open.len() - earlier).max(earlier + 1)),
    )
}
