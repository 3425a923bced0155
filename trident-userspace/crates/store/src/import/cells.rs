//! The cells of a delimited line.

use std::borrow::Cow;

/// A header is tried with these separators, in this order.
pub const SEPARATORS: [char; 5] = ['\t', ';', ',', '|', ' '];

/// Splits a line into cells, and removes their quotes and the spaces around them. If the separator
/// is a space, any run of whitespace separates.
pub fn split(line: &str, separator: char) -> Vec<Cow<'_, str>> {
    let separates = |c: char| c == separator || (separator == ' ' && c.is_whitespace());
    let mut rest = if separator == ' ' { line.trim() } else { line };
    let mut cells = Vec::new();
    loop {
        rest = rest.trim_start_matches(|c: char| c.is_whitespace() && (c != separator || c == ' '));
        let opens = rest.starts_with('"');
        let mut quoted = false;
        let end = rest.char_indices().find(|&(_, c)| {
            quoted ^= opens && c == '"';
            !quoted && separates(c)
        });
        let cell = end.map_or(rest, |(at, _)| &rest[..at]).trim_end();
        cells.push(match cell.strip_prefix('"').and_then(|cell| cell.strip_suffix('"')) {
            Some(inner) => inner.trim().replace("\"\"", "\"").into(),
            None => cell.into(),
        });
        let Some((at, c)) = end else { return cells };
        rest = &rest[at + c.len_utf8()..];
    }
}

/// Splits a heading such as `power.draw [W]` into its name and unit.
pub fn heading(cell: &str) -> (&str, Option<&str>) {
    let cell = cell.trim_start_matches(['#', ' ']);
    match cell.strip_suffix(']').and_then(|cell| cell.rsplit_once('[')) {
        Some((name, unit)) => (name.trim_end(), Some(unit)),
        None => (cell, None),
    }
}

/// Also true of a spreadsheet's empty row, a Markdown code fence and a terminal's `^C`.
pub fn is_blank(line: &str) -> bool {
    line.starts_with("```")
        || line.trim() == "^C"
        || line.chars().all(|c| c.is_whitespace() || c == '"' || SEPARATORS.contains(&c))
}
