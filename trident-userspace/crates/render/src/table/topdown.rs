//! Top-Down level 1 as a bar, and in plain words.

use anstyle::AnsiColor;
use trident_core::analysis::metrics::Metrics;
use trident_core::catalog::{Block, Colour, LEVEL_1_REQUIRED, Presentation, Show};
use trident_core::model::Value;

use super::page::{BODY, DIM, Page, Span};
use super::{Detail, units};

/// The bar needs the shares that every CPU with Top-Down has, which come first.
const REQUIRED: usize = LEVEL_1_REQUIRED.len();

/// The measured shares of one job or task.
pub struct TopDown<'a>(Vec<(&'a Show, &'a Value)>);

impl<'a> TopDown<'a> {
    pub fn of(metrics: &'a Metrics, presentation: &'a Presentation) -> Option<Self> {
        let value = |share: &Show| metrics.get(&*share.name).filter(|v| v.number().is_some());
        let shares = presentation.metrics_in(Block::TopDown);
        let shares: Vec<_> = shares.map_while(|share| Some((share, value(share)?))).collect();
        (shares.len() >= REQUIRED).then_some(Self(shares))
    }

    pub fn why_absent(metrics: &'a Metrics, presentation: &Presentation) -> Option<&'a str> {
        let mut required = presentation.metrics_in(Block::TopDown).take(REQUIRED);
        required.find_map(|share| match metrics.get(&*share.name)? {
            Value::Absent(reason) => Some(&**reason),
            _ => None,
        })
    }

    pub fn estimated(&self) -> bool {
        self.0.iter().any(|(_, value)| matches!(value, Value::Estimated(..)))
    }

    pub fn bar(&self, page: &Page, columns: usize) -> Span {
        let part = |&(share, value): &(&'a Show, &Value)| {
            (value.number().unwrap_or(0.0).min(1.0), &*share.glyph, ansi(share.page.colour))
        };
        page.bar(&self.0.iter().map(part).collect::<Vec<_>>(), columns)
    }

    pub fn write(&self, page: &mut Page, label: &str, detail: Detail) {
        page.items(label, [self.bar(page, BODY)]);
        let mut legend = Vec::new();
        for (share, value) in &self.0 {
            let percent = page.metric(Some(value), units::percent).unwrap_or_default();
            let glyph = page.paint(ansi(share.page.colour).on_default(), &share.glyph);
            let words = share.words.as_ref().unwrap_or(&share.name);
            let words = glyph.then(format!(" {percent:>5} {words:16}"));
            let meaning = share.line.as_ref().map_or("", |item| &item.text);
            legend.push(match detail {
                Detail::Interval => words,
                Detail::Summary => words.then(page.paint(DIM, meaning)),
            });
        }
        // Two entries fit on a line, or one entry with its meaning.
        page.items("", legend);
    }
}

fn ansi(colour: Colour) -> AnsiColor {
    match colour {
        Colour::Green => AnsiColor::Green,
        Colour::Blue => AnsiColor::Blue,
        Colour::Orange | Colour::Yellow => AnsiColor::Yellow,
        Colour::Purple => AnsiColor::Magenta,
        Colour::Sky => AnsiColor::Cyan,
        Colour::Red => AnsiColor::Red,
        Colour::Grey => AnsiColor::White,
    }
}
