//! Top-Down level 1 as a bar, and in plain words.

use anstyle::AnsiColor;
use trident_core::{
    analysis::{Figures, metrics::Metrics},
    model::Value,
};

use super::{
    Detail,
    page::{BODY, DIM, Page, Span},
    units,
};

struct Share {
    metric: &'static str,
    /// Each has its own, so that the bar reads without colour.
    glyph: &'static str,
    colour: AnsiColor,
    words: &'static str,
    meaning: &'static str,
}

const SHARES: [Share; 5] = [
    Share {
        metric: "retiring",
        glyph: "█",
        colour: AnsiColor::Green,
        words: "useful work",
        meaning: "instructions completed (retiring)",
    },
    Share {
        metric: "bad_speculation",
        glyph: "×",
        colour: AnsiColor::Magenta,
        words: "bad guesses",
        meaning: "work thrown away (bad speculation)",
    },
    Share {
        metric: "frontend_bound",
        glyph: "▒",
        colour: AnsiColor::Blue,
        words: "code fetch",
        meaning: "waiting for instructions (front end)",
    },
    Share {
        metric: "backend_bound",
        glyph: "░",
        colour: AnsiColor::Yellow,
        words: "memory or core",
        meaning: "waiting for data or a busy unit (back end)",
    },
    Share {
        metric: "smt_contention",
        glyph: "·",
        colour: AnsiColor::Cyan,
        words: "shared core",
        meaning: "given to the core's other thread (SMT)",
    },
];

/// The four shares that every CPU has come first.
const REQUIRED: usize = 4;

/// The shares of one job or task, in the order of [`SHARES`].
pub struct TopDown<'a>(Vec<(&'static Share, &'a Value)>);

impl<'a> TopDown<'a> {
    pub fn of(figures: &'a Figures) -> Option<Self> {
        Self::among(&figures.metrics)
    }

    pub fn among(metrics: &'a Metrics) -> Option<Self> {
        let value = |share: &Share| metrics.get(share.metric).filter(|v| v.number().is_some());
        let shares: Vec<_> =
            SHARES.iter().map_while(|share| Some((share, value(share)?))).collect();
        (shares.len() >= REQUIRED).then_some(Self(shares))
    }

    /// Why there is none.
    pub fn reason(figures: &'a Figures) -> Option<&'a str> {
        SHARES[..REQUIRED].iter().find_map(|share| match figures.metrics.get(share.metric)? {
            Value::Absent(reason) => Some(&**reason),
            _ => None,
        })
    }

    pub fn estimated(&self) -> bool {
        self.0.iter().any(|(_, value)| matches!(value, Value::Estimated(..)))
    }

    pub fn bar(&self, page: &Page, columns: usize) -> Span {
        let part = |(share, value): &(&'static Share, &Value)| {
            (value.number().unwrap_or(0.0).min(1.0), share.glyph, share.colour)
        };
        page.bar(&self.0.iter().map(part).collect::<Vec<_>>(), columns)
    }

    pub fn write(&self, page: &mut Page, label: &str, detail: Detail) {
        page.items(label, [self.bar(page, BODY)]);
        let mut legend = Vec::new();
        for (share, value) in &self.0 {
            let percent = page.metric(Some(value), units::percent).unwrap_or_default();
            let glyph = page.paint(share.colour.on_default(), share.glyph);
            let words = glyph.then(format!(" {percent:>5} {:16}", share.words));
            legend.push(match detail {
                Detail::Interval => words,
                Detail::Summary => words.then(page.paint(DIM, share.meaning)),
            });
        }
        // Two fit on a line, or one with its meaning.
        page.items("", legend);
    }
}
