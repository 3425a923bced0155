//! Recovers the groups in which perf counted, which it does not print.

use std::collections::HashSet;
use std::sync::Arc;

use indexmap::IndexMap;
use trident_core::model::{Group, Series, SeriesKind};

use super::survey::Column;
use crate::import::perf::line::FULL_TIME;

/// A recording keeps a group in one row, and SQLite limits the number of columns.
const MAX_MEMBERS: usize = 1024;

/// Returns each group with the indices of its columns. An event's first count becomes a counter,
/// and its repeats become references, so that no total adds them up.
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

/// `None` if `column` belongs to the `open` group. Otherwise the index in `open` at which the new
/// group starts.
fn start_of_next(columns: &[&Column], open: &[usize], column: &Column) -> Option<usize> {
    let first_timing = &columns[open[0]].first_timing;
    if *first_timing != column.first_timing && first_timing.0.min(column.first_timing.0) < FULL_TIME
    {
        return Some(open.len());
    }
    let earlier = open.iter().position(|&index| columns[index].series == column.series)?;
    if earlier == 0 && column.has_metric {
        return Some(open.len());
    }
    // perf prints a metric beside a group's first event. Otherwise assume that groups are alike.
    let leader = open.iter().rposition(|&index| columns[index].has_metric);
    let alike = (open.len() - earlier).max(earlier + 1);
    Some(leader.filter(|leader| *leader > earlier).unwrap_or(alike))
}
