//! An event's count over all the groups that hold it, and its estimate where they took turns.

use serde::Serialize;

use crate::analysis::totals::SeriesIndex;
use crate::model::Total;

/// A count, or a quantity in the event's own unit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Amount {
    Whole(i128),
    Scaled(f64),
}

impl Amount {
    pub fn number(self) -> f64 {
        match self {
            Self::Whole(count) => count as f64,
            Self::Scaled(number) => number,
        }
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        match (self, other) {
            (Self::Whole(a), Self::Whole(b)) => Self::Whole(a + b),
            _ => Self::Scaled(self.number() + other.number()),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Counter<'a> {
    pub name: &'a str,
    /// Empty for a plain count.
    pub unit: &'a str,
    /// The raw count, or the reason why there is none.
    pub counted: Result<Amount, &'a str>,
    /// The count scaled to the whole time, if it was counted for only a part of it; or else a
    /// [lower bound](Self::is_lower_bound).
    pub estimate: Option<Amount>,
    pub coverage: f64,
}

/// What the groups of one PMU counted of an event. The groups take turns within one span.
#[derive(Default)]
struct Turns {
    span_ns: u128,
    counted_ns: u128,
    amount: f64,
}

impl<'a> Counter<'a> {
    /// The number to show: the estimate if there is one, and otherwise the raw count.
    pub fn best(&self) -> Option<Amount> {
        self.estimate.or(self.counted.ok())
    }

    /// Whether the event was counted throughout, but [not for every process](super::unreaped).
    pub fn is_lower_bound(&self) -> bool {
        self.estimate.is_some() && self.coverage >= 1.0
    }

    pub(crate) fn absent(name: &'a str, reason: &'a str) -> Self {
        Self { name, unit: "", counted: Err(reason), estimate: None, coverage: 0.0 }
    }

    pub(crate) fn sum(
        name: &'a str,
        unit: &'a str,
        sources: &[SeriesIndex],
        totals: &[Total],
    ) -> Self {
        let mut pmus: Vec<(&str, Turns)> = Vec::new();
        let mut whole = Some(0);
        for source in sources {
            let total = &totals[source.group];
            let (value, scale) =
                (total.values[source.series], total.group.series[source.series].scale);
            #[expect(clippy::float_cmp, reason = "a plain count's scale is the literal 1")]
            let plain = scale == 1.0;
            whole = whole.filter(|_| plain).map(|sum| sum + value);
            let known = pmus.iter().position(|(pmu, _)| *pmu == total.group.pmu);
            let index = known.unwrap_or_else(|| {
                pmus.push((&total.group.pmu, Turns::default()));
                pmus.len() - 1
            });
            let turns = &mut pmus[index].1;
            turns.span_ns = turns.span_ns.max(total.span_ns);
            turns.counted_ns += total.counted_ns;
            turns.amount += value as f64 * scale;
        }
        let pmus = || pmus.iter().map(|(_, turns)| turns);
        let span_ns: u128 = pmus().map(|pmu| pmu.span_ns).sum();
        let counted_ns: u128 = pmus().map(|pmu| pmu.counted_ns.min(pmu.span_ns)).sum();
        let amount: f64 = pmus().map(|pmu| pmu.amount).sum();
        if span_ns > 0 && counted_ns == 0 && amount == 0.0 {
            return Self::absent(name, "its group had no turn on the counters");
        }
        let estimate = (0 < counted_ns && counted_ns < span_ns).then(|| {
            // Each kind of core is scaled by its own coverage. A kind that never counted is assumed
            // to have the others' rate.
            let seen = || pmus().filter(|pmu| pmu.counted_ns > 0);
            let scaled: f64 = seen()
                .map(|pmu| pmu.amount * (pmu.span_ns as f64 / pmu.counted_ns as f64).max(1.0))
                .sum();
            let seen_ns: u128 = seen().map(|pmu| pmu.span_ns).sum();
            let estimate = scaled * (span_ns as f64 / seen_ns as f64);
            #[expect(clippy::cast_possible_truncation, reason = "rounded, and far below 2^127")]
            whole.map_or(Amount::Scaled(estimate), |_| Amount::Whole(estimate.round() as i128))
        });
        Self {
            name,
            unit,
            counted: Ok(whole.map_or(Amount::Scaled(amount), Amount::Whole)),
            estimate,
            coverage: if span_ns == 0 { 1.0 } else { counted_ns as f64 / span_ns as f64 },
        }
    }
}
