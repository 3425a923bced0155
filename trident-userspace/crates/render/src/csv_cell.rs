//! What all CSV outputs share: safe cells, and errors that keep their kind.

use std::io;

use super::text::printable;

/// The `csv` crate's conversion hides the error's kind, but a closed pipe must stay recognisable.
pub fn io_error(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}

/// Escapes `text` so that neither a terminal nor a spreadsheet interprets it. In many locales a
/// spreadsheet splits at semicolons, so a formula could also start after a semicolon.
pub fn cell(text: &str) -> String {
    let mut cell = String::new();
    for part in printable(text).split_inclusive(';') {
        let start = part.trim_start_matches(|c: char| c.is_whitespace() || c == '"');
        if start.starts_with(['=', '+', '-', '@']) {
            cell.push('\'');
        }
        cell.push_str(part);
    }
    cell
}
