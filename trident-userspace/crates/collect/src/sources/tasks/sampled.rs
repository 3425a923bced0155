//! Turns the counts that come with a sampled call stack into readings.

use trident_core::model::Reading;
use trident_ebpf::stacks::{Trace, UNCOUNTED, kind};

use super::layout::{Layout, Placed};
use crate::{plan::Sampling, sources::scaled};

pub struct TraceDecoder {
    /// By row: the groups, and the index of the sampled event among the counts.
    rows: Vec<(Vec<Placed>, Option<usize>)>,
    is_clock: bool,
}

impl TraceDecoder {
    pub fn new(layout: &Layout, sampling: &Sampling) -> Self {
        let row = |row| {
            let groups = layout.placed(row);
            let sampled = groups.iter().find_map(|(group, places)| {
                let at = group.series.iter().position(|one| one.to_string() == sampling.event)?;
                Some(places.as_ref()?.start + at)
            });
            (groups, sampled)
        };
        Self {
            rows: (0..layout.counter_sets.len()).map(row).collect(),
            is_clock: sampling.is_clock(),
        }
    }

    pub fn readings(&self, trace: &Trace) -> Vec<Reading> {
        let row = usize::try_from(trace.row).ok().and_then(|row| self.rows.get(row));
        let Some((groups, sampled)) = row.filter(|_| trace.kind == kind::RUNNING) else {
            return Vec::new();
        };
        let seen_ns = trace.counted_ns;
        let seen_events =
            sampled.map(|at| trace.counts[at]).filter(|count| ![0, UNCOUNTED].contains(count));
        // The CPU time that the sample stands for.
        let span_ns = match seen_events {
            _ if self.is_clock => trace.weight.events,
            Some(seen) => scaled(seen_ns, trace.weight.events as f64 / seen as f64),
            None => seen_ns,
        };
        let reading = |(group, places): &Placed| {
            let counts = places.clone().map(|places| &trace.counts[places]);
            let counts = counts.filter(|counts| seen_ns != 0 && !counts.contains(&UNCOUNTED));
            let counted_ns = counts.map_or(0, |_| seen_ns.min(span_ns));
            let value = |index: usize| {
                counts.map_or(0, |counts| scaled(counts[index], counted_ns as f64 / seen_ns as f64))
            };
            let values = (0..group.series.len()).map(|index| value(index).cast_signed()).collect();
            Reading { group: group.clone(), span_ns, counted_ns, values }
        };
        groups.iter().map(reading).collect()
    }
}
