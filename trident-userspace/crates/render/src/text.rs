//! Makes untrusted text, such as a job's name, safe for a terminal, and fits it to columns.

use std::borrow::Cow;

use unicode_width::UnicodeWidthChar;

/// Whether a terminal would act on `c`, or let it reorder, hide or resize its neighbours.
pub fn is_unprintable(c: char) -> bool {
    c.is_control()
        || matches!(c,
            // The soft hyphen, and the Arabic and Mongolian marks.
            '\u{ad}' | '\u{61c}' | '\u{180e}'
            // Zero-width spaces and joiners, line separators, and the controls of direction.
            | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}'
            // Variation selectors, the byte-order mark, annotations and tags.
            | '\u{fe00}'..='\u{fe0f}' | '\u{feff}' | '\u{fff9}'..='\u{fffb}'
            | '\u{e0000}'..='\u{e01ef}')
}

/// `text` with each unprintable character spelled out, as `\n` or `\u{1b}`.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unprintable) {
        return text.into();
    }
    let mut safe = String::new();
    for c in text.chars() {
        if is_unprintable(c) {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe.into()
}

/// The columns that printable text takes. Terminals advance character by character.
pub fn width(text: &str) -> usize {
    text.chars().filter_map(UnicodeWidthChar::width).sum()
}

/// The longest start of `text` that fits in `columns`, and the rest.
fn split(text: &str, columns: usize) -> (&str, &str) {
    let mut used = 0;
    let too_wide = |c: char| {
        used += c.width().unwrap_or(0);
        used > columns
    };
    text.split_at(text.find(too_wide).unwrap_or(text.len()))
}

/// `text` made printable and cut to at most `columns`.
pub fn clip(text: &str, columns: usize) -> String {
    let text = printable(text);
    if width(&text) <= columns {
        return text.into_owned();
    }
    format!("{}…", split(&text, columns.saturating_sub(1)).0)
}

/// `text` made printable and exactly `columns` wide.
pub fn pad(text: &str, columns: usize) -> String {
    let text = clip(text, columns);
    format!("{text}{:1$}", "", columns.saturating_sub(width(&text)))
}

/// The words of `text`, made printable, with any that is wider than `columns` broken up.
pub fn words(text: &str, columns: usize) -> Vec<String> {
    let mut words = Vec::new();
    for mut word in printable(text).split_whitespace() {
        while !word.is_empty() {
            let (start, rest) = split(word, columns);
            words.push(start.to_owned());
            word = rest;
        }
    }
    words
}
