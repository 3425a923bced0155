//! Undoes what terminals, mail programs and spreadsheets do to a tool's lines.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex_lite::Regex;

use super::numbers::is_digits;

/// The separators with which spreadsheets save.
pub const CELL_ENDS: [char; 3] = [',', ';', '\t'];
/// Locales put these between groups of digits, besides points and commas.
const BLANKS: [char; 6] = [' ', '\'', '’', '\u{a0}', '\u{202f}', '\u{2009}'];

/// Removes colours, a mail's `>`, and quotes around the whole line.
pub fn tidy(text: &str) -> Cow<'_, str> {
    static ESCAPE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("\x1b\\[[0-9;]*[A-Za-z]").expect("it is a pattern"));
    let text = if text.starts_with('>') { text.trim_start_matches(['>', ' ']) } else { text };
    let cell = text.trim_end_matches(CELL_ENDS).strip_prefix('"').and_then(|t| t.strip_suffix('"'));
    let mut text = match cell.filter(|cell| !cell.split("\"\"").any(|part| part.contains('"'))) {
        Some(cell) => Cow::Owned(cell.replace("\"\"", "\"")),
        None => Cow::Borrowed(text),
    };
    if text.contains('\x1b') {
        text = ESCAPE.replace_all(&text, "").into_owned().into();
    }
    text
}

/// The cells of a row, without their quotes and blanks. A quoted number loses its commas.
pub fn cells(text: &str, separator: char) -> Vec<Cow<'_, str>> {
    let mut is_quoted = false;
    let ends_cell = |c: char| {
        is_quoted ^= c == '"';
        c == separator && !is_quoted
    };
    let cells = text.split(ends_cell).map(str::trim).map(|cell| {
        let inner = cell.trim_matches('"').trim();
        let is_number = inner.starts_with(|c: char| c.is_ascii_digit());
        if separator == ',' && is_number && inner.contains(',') {
            plain(inner, true)
        } else {
            inner.into()
        }
    });
    cells.collect()
}

/// The row as perf wrote it, if a spreadsheet has quoted any of its cells.
pub fn unquote(text: &str) -> Option<String> {
    let mut quotes = text.match_indices('"');
    if text.starts_with('{') || !quotes.any(|(at, _)| at == 0 || text[..at].ends_with(CELL_ENDS)) {
        return None;
    }
    let outside = || text.split('"').step_by(2).flat_map(str::chars);
    let separator =
        CELL_ENDS.into_iter().max_by_key(|end| outside().filter(|c| c == end).count())?;
    Some(cells(text, separator).join(separator.encode_utf8(&mut [0; 4])))
}

/// Rewrites a number with a decimal point and no thousands separators. In `1,234` and `1.234` the
/// mark separates thousands if `is_count`, because a count has no decimals.
pub fn plain(text: &str, is_count: bool) -> Cow<'_, str> {
    if is_digits(text) {
        return text.into();
    }
    let marks = || text.match_indices(['.', ',']);
    let decimal = marks().next_back().filter(|&(at, mark)| {
        let could_group = is_count && at <= 3 && text.len() - at == 4 && !text.starts_with('0');
        let is_alone = marks().count() == 1;
        marks().filter(|(_, other)| *other == mark).count() == 1 && !(is_alone && could_group)
    });
    let (whole, fraction) = text.split_at(decimal.map_or(text.len(), |(at, _)| at));
    let groups: Vec<_> = whole.split(|c| BLANKS.contains(&c) || c == '.' || c == ',').collect();
    let is_group = |group: &&str| is_digits(group) && matches!(group.len(), 2 | 3);
    if !groups[1..].iter().all(is_group) || groups[1..].last().is_some_and(|last| last.len() != 3) {
        return text.into();
    }
    (groups.concat() + &fraction.replacen(',', ".", 1)).into()
}

/// Whether a spreadsheet has written the number with an exponent, and so dropped digits.
pub fn is_rounded(text: &str) -> bool {
    text.split_once("E+").is_some_and(|(mantissa, exponent)| {
        let digits = mantissa.bytes().filter(u8::is_ascii_digit).count();
        exponent.parse().is_ok_and(|exponent: usize| digits <= exponent)
    })
}

pub fn real(text: &str) -> Option<f64> {
    plain(text, false).parse().ok().filter(|number: &f64| number.is_finite())
}

#[cfg(test)]
mod tests {
    use super::plain;

    #[test]
    fn a_mark_groups_digits_or_starts_the_decimals() {
        for (text, count, other) in [
            ("1.234", "1234", "1.234"),
            ("0,251", "0.251", "0.251"),
            ("1.234.567", "1234567", "1234567"),
            ("1.234,567", "1234.567", "1234.567"),
            ("1 234,5", "1234.5", "1234.5"),
            ("2,25851E+11", "2.25851E+11", "2.25851E+11"),
            ("1.2.3", "1.2.3", "1.2.3"),
        ] {
            assert_eq!((&*plain(text, true), &*plain(text, false)), (count, other));
        }
    }
}
