//! Top-Down level 1 as a bar, and in plain words.

use anstyle::AnsiColor;

use super::{
    Detail,
    page::{BODY, DIM, Page, Span},
    units,
};
use crate::{analysis::Figures, model::Value};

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
        let value =
            |share: &Share| figures.metrics.get(share.metric).filter(|v| v.number().is_some());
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

    /// Rounds where each share ends rather than its length, so that the bar is always as long.
    pub fn bar(&self, page: &Page, columns: usize) -> Span {
        let size = |value: &Value| value.number().unwrap_or(0.0).clamp(0.0, 1.0);
        let whole: f64 = self.0.iter().map(|(_, value)| size(value)).sum();
        let (mut bar, mut sum) = (Span::default(), 0.0);
        for (share, value) in &self.0 {
            sum += size(value);
            let end = sum / whole * columns as f64;
            let length = (bar.width..columns).filter(|column| *column as f64 + 0.5 <= end).count();
            bar = bar.then(page.paint(share.colour.on_default(), &share.glyph.repeat(length)));
        }
        bar
    }

    pub fn write(&self, page: &mut Page, detail: Detail) {
        page.items("Top-Down", [self.bar(page, BODY)]);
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
