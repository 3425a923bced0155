//! The tables of likwid-perfctr, as the rows that perf would print.

use anyhow::{Context, Result, ensure};

use super::line::{self, Count, Line, Row};
use crate::import::decimal;

/// Marks the `part` of a row that was counted outside the cores.
pub const BOX: &str = "box ";

#[derive(Default)]
pub struct Tables {
    /// The processor's name.
    pub cpu: String,
    pub seen: bool,
    region: String,
    table: Table,
    columns: usize,
    is_statistics: bool,
    /// The threads' own counts came first, so the sums that follow repeat them.
    has_threads: bool,
}

#[derive(Default, PartialEq)]
enum Table {
    #[default]
    Other,
    Events,
    Metrics,
}

impl Tables {
    /// `None` if the line is not likwid's.
    pub fn parse(
        &mut self,
        text: &str,
        take: &mut dyn FnMut(Line) -> Result<()>,
    ) -> Option<Result<()>> {
        if let Some(name) = text.strip_prefix("CPU name:") {
            name.trim().clone_into(&mut self.cpu);
        } else if let Some((region, _)) =
            text.strip_prefix("Region ").and_then(|text| text.split_once(", Group "))
        {
            region.clone_into(&mut self.region);
        } else if text.starts_with('|') {
            let cells: Vec<_> = text.trim_matches('|').split('|').map(str::trim).collect();
            self.seen |= cells.starts_with(&["Event", "Counter"]);
            return self.seen.then(|| self.row(&cells, take));
        } else if !["+--", "-----", "CPU type:", "CPU clock:", "Group "]
            .iter()
            .any(|start| text.starts_with(start))
        {
            return None;
        }
        Some(Ok(()))
    }

    fn row(&mut self, cells: &[&str], take: &mut dyn FnMut(Line) -> Result<()>) -> Result<()> {
        if let "Event" | "Metric" | "Region Info" = cells[0] {
            (self.columns, self.is_statistics) = (cells.len(), cells.contains(&"Sum"));
            self.table = if cells[0] == "Metric" { Table::Metrics } else { Table::Other };
            if cells[0] == "Event" {
                let repeats = self.is_statistics && self.has_threads;
                self.has_threads = !self.is_statistics;
                if !repeats {
                    self.table = Table::Events;
                    return take(Line::Title);
                }
            }
            return Ok(());
        }
        ensure!(cells.len() == self.columns, "it has not as many cells as its table's heading");
        let name = cells[0].trim_end_matches(" STAT");
        let values = cells.get(1 + usize::from(self.table == Table::Events)..).unwrap_or_default();
        if self.table != Table::Other && name.contains("RDTSC") && name.contains("[s]") {
            let threads = values.iter().skip(usize::from(self.is_statistics));
            let longest = threads.filter_map(|value| decimal::scaled(value, 9)).max();
            return take(Line::Elapsed(longest.filter(|t| *t >= 0).context("it holds no time")?));
        }
        if self.table != Table::Events {
            return Ok(());
        }
        let counter = *cells.get(1).context("it names no counter")?;
        // A temperature is no count.
        if counter.starts_with("TMP") {
            return take(Line::Foreign);
        }
        let unit = if counter.starts_with("PWR") { "Joules" } else { "" };
        let mut sum = None;
        for value in values.iter().take(if self.is_statistics { 1 } else { usize::MAX }) {
            if !["-", "nan"].contains(value) {
                let count = decimal::scaled(value, line::places(unit));
                let total = count.and_then(|count| count.checked_add(sum.unwrap_or(0)));
                sum = Some(total.with_context(|| format!("{value:.40} is no count"))?);
            }
        }
        let is_core = ["PMC", "FIXC", "TMA"].iter().any(|kind| counter.starts_with(kind));
        let owner = counter.rsplit_once('C').map_or(counter, |(owner, _)| owner);
        take(Line::Row(Row {
            part: &if is_core { String::new() } else { format!("{BOX}{owner}") },
            cgroup: &self.region,
            event: name,
            unit,
            count: sum.map_or(Count::NotCounted, Count::Value),
            ..Row::default()
        }))
    }
}
