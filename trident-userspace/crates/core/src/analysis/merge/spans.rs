//! The stretches of time that samples cover.

use std::time::Duration;

use jiff::Timestamp;

/// Stretches this close are joined: stored times are whole milliseconds, and the clock is slewed.
const MAX_JITTER_NS: i128 = 20_000_000;

/// Starts and ends in nanoseconds.
#[derive(Clone, Debug, Default)]
pub struct Spans(Vec<(i128, i128)>);

impl Spans {
    pub const NONE: &Self = &Self(Vec::new());

    pub fn between(start: Timestamp, end: Timestamp) -> Self {
        let mut spans = Self::default();
        spans.push(end, end.duration_since(start).try_into().unwrap_or_default());
        spans
    }

    /// A stretch that continues the last one joins it, and their lengths add up exactly.
    pub fn push(&mut self, end: Timestamp, length: Duration) {
        let (end, length) = (end.as_nanosecond(), length.as_nanos().cast_signed());
        match self.0.last_mut() {
            Some(last) if (end - length - last.1).abs() <= MAX_JITTER_NS => {
                *last = (end - length - (last.1 - last.0), end);
            }
            _ => self.0.push((end - length, end)),
        }
    }

    pub fn union<'a>(all: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut spans: Vec<_> = all.into_iter().flat_map(|spans| &spans.0).copied().collect();
        spans.sort_unstable();
        spans.dedup_by(|next, kept| {
            let joins = next.0 <= kept.1;
            if joins {
                kept.1 = kept.1.max(next.1);
            }
            joins
        });
        Self(spans)
    }

    pub fn start(&self) -> Option<Timestamp> {
        Timestamp::from_nanosecond(self.0.first()?.0).ok()
    }

    pub fn end(&self) -> Option<Timestamp> {
        Timestamp::from_nanosecond(self.0.last()?.1).ok()
    }

    pub fn seconds(&self) -> f64 {
        self.0.iter().map(|(start, end)| end - start).sum::<i128>() as f64 / 1e9
    }

    /// Whether the two overlap for more than half of the shorter, rather than follow each other.
    pub fn coincides(&self, other: &Self) -> bool {
        let (length, others) = (self.seconds(), other.seconds());
        length + others - Self::union([self, other]).seconds() > length.min(others) / 2.0
    }
}

/// The times for which one thing was counted. Of runs that overlap, only the first is admitted.
#[derive(Default)]
pub struct Covered {
    spans: Spans,
    /// The number of the latest run, and whether it counts.
    latest: Option<(u64, bool)>,
}

impl Covered {
    pub fn admits(&mut self, run: u64, extent: &Spans) -> bool {
        if self.latest.is_none_or(|(latest, _)| latest != run) {
            let counts = !self.spans.coincides(extent);
            if counts {
                self.spans = Spans::union([&self.spans, extent]);
            }
            self.latest = Some((run, counts));
        }
        self.latest == Some((run, true))
    }
}
