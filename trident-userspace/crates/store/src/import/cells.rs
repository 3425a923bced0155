//! The cells of a delimited line.

use std::borrow::Cow;

/// In the order in which a header is tried with them.
pub const SEPARATORS: [char; 5] = ['\t', ';', ',', '|', ' '];

/// Without their quotes and the spaces around them. A space separates as any run of whitespace.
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

/// `power.draw [W]` as its name and unit.
pub fn heading(cell: &str) -> (&str, Option<&str>) {
    let cell = cell.trim_start_matches(['#', ' ']);
    match cell.strip_suffix(']').and_then(|cell| cell.rsplit_once('[')) {
        Some((name, unit)) => (name.trim_end(), Some(unit)),
        None => (cell, None),
    }
}

/// A spreadsheet's empty row, or what comes with text that is copied from Markdown or a terminal.
pub fn is_blank(line: &str) -> bool {
    line.starts_with("```")
        || line.trim() == "^C"
        || line.chars().all(|c| c.is_whitespace() || c == '"' || SEPARATORS.contains(&c))
}
