//! Lines of at most 80 columns, with or without colour.

use anstyle::{AnsiColor, Style};
use trident_core::model::Value;

use crate::text::{clip, pad, width, words};

pub const WIDTH: usize = 80;
/// The width of a line's label, and that of the rest of the line.
pub const LABEL: usize = 10;
pub const BODY: usize = WIDTH - LABEL;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();

/// Printable text, perhaps with colours in it, and the columns that it takes.
#[derive(Clone, Default)]
pub struct Span {
    text: String,
    pub width: usize,
}

impl Span {
    pub fn then(mut self, next: impl Into<Self>) -> Self {
        let next = next.into();
        self.text.push_str(&next.text);
        self.width += next.width;
        self
    }
}

impl From<String> for Span {
    fn from(text: String) -> Self {
        Self { width: width(&text), text }
    }
}

impl From<&str> for Span {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

/// A row of a list: a name in `columns`, then cells of ten columns each, with `-` for a missing one.
pub fn row(name: &str, columns: usize, cells: &[Option<impl AsRef<str>>]) -> String {
    let cells = cells.iter().map(|cell| cell.as_ref().map_or("-", AsRef::as_ref));
    cells.fold(format!("  {}", pad(name, columns)), |row, cell| format!("{row}{cell:>10}"))
}

pub struct Page {
    text: String,
    colour: bool,
    estimates: bool,
}

impl Page {
    pub fn new(colour: bool) -> Self {
        Self { text: String::new(), colour, estimates: false }
    }

    pub fn take(&mut self) -> String {
        std::mem::take(&mut self.text)
    }

    pub fn paint(&self, style: Style, text: &str) -> Span {
        let style = if self.colour { style } else { PLAIN };
        Span { text: format!("{style}{text}{style:#}"), width: width(text) }
    }

    /// A bar with a glyph and a colour for each part. The end of each part is rounded, rather than
    /// its length, so that the bar always has the same width.
    pub fn bar(&self, parts: &[(f64, &str, AnsiColor)], columns: usize) -> Span {
        let whole: f64 = parts.iter().map(|(size, ..)| size.max(0.0)).sum();
        let (mut bar, mut sum) = (Span::default(), 0.0);
        for (size, glyph, colour) in parts {
            sum += size.max(0.0);
            let end = sum / whole * columns as f64;
            let length = (bar.width..columns).filter(|column| *column as f64 + 0.5 <= end).count();
            bar = bar.then(self.paint(colour.on_default(), &glyph.repeat(length)));
        }
        bar
    }

    /// `number`, marked if it is an estimate.
    pub fn mark(&mut self, estimated: bool, number: &str) -> String {
        self.estimates |= estimated;
        format!("{}{number}", if estimated { "~" } else { "" })
    }

    /// A metric's number, marked if it is an estimate. `None` if the metric is not measured.
    pub fn metric(
        &mut self,
        value: Option<&Value>,
        spell: impl Fn(f64) -> String,
    ) -> Option<String> {
        let number = spell(value?.number()?);
        Some(self.mark(matches!(value, Some(Value::Estimated(..))), &number))
    }

    pub fn has_estimates(&self) -> bool {
        self.estimates
    }

    pub fn blank(&mut self) {
        self.text.push('\n');
    }

    pub fn line(&mut self, line: &Span) {
        self.text.push_str(line.text.trim_end());
        self.text.push('\n');
    }

    pub fn heading(&mut self, text: &str) {
        self.line(&self.paint(BOLD, &clip(text, WIDTH)));
    }

    pub fn aside(&mut self, text: &str) {
        self.line(&self.paint(DIM, &clip(text, WIDTH)));
    }

    /// A line across the page, with `title` on its left and `remark` on its right.
    pub fn rule(&mut self, stroke: char, title: &str, remark: &str) {
        let room = WIDTH - width(remark) - 5;
        let title = clip(title, room - 2);
        let strokes = |count| stroke.to_string().repeat(count);
        let rest = format!(" {} {remark}", strokes(room - width(&title)));
        let start = self.paint(DIM, &format!("{} ", strokes(2)));
        self.line(&start.then(self.paint(BOLD, &title)).then(self.paint(DIM, &rest)));
    }

    pub fn note(&mut self, text: &str) {
        let label = self.paint(AnsiColor::Yellow.on_default(), "Note: ");
        let words = words(text, WIDTH - label.width);
        self.flow(label, " ", words.into_iter().map(Span::from));
    }

    /// `items` after a label, on as many lines as they need. None may be wider than [`BODY`].
    pub fn items(&mut self, label: &str, items: impl IntoIterator<Item = impl Into<Span>>) {
        self.flow(self.label(label), "   ", items.into_iter().map(Into::into));
    }

    /// Any text after a label, wrapped.
    pub fn sentence(&mut self, label: &str, text: &str) {
        self.flow(self.label(label), " ", words(text, BODY).into_iter().map(Span::from));
    }

    /// Any text, wrapped, with the lines after the first indented.
    pub fn paragraph(&mut self, text: &str) {
        let mut words = words(text, BODY).into_iter().map(Span::from);
        let mut line = words.next().unwrap_or_default();
        for word in words {
            if line.width + 1 + word.width > WIDTH {
                self.line(&std::mem::replace(&mut line, " ".repeat(LABEL - 1).into()));
            }
            line = line.then(" ").then(word);
        }
        self.line(&line);
    }

    fn label(&self, label: &str) -> Span {
        let style = if label.is_empty() { PLAIN } else { BOLD };
        self.paint(style, label).then(" ".repeat(LABEL - width(label)))
    }

    fn flow(&mut self, label: Span, gap: &str, mut items: impl Iterator<Item = Span>) {
        let Some(first) = items.next() else { return };
        let indent = Span::from(" ".repeat(label.width));
        let mut line = label.then(first);
        for item in items {
            if line.width + gap.len() + item.width > WIDTH {
                self.line(&line);
                line = indent.clone().then(item);
            } else {
                line = line.then(gap).then(item);
            }
        }
        self.line(&line);
    }
}
