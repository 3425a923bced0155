//! Explains an SQL error: what is wrong, where, and which tables or columns exist.

use anyhow::anyhow;
use rusqlite::{Error, ErrorCode};
use unicode_width::UnicodeWidthStr;

use super::Table;

pub const ONLY_READING: &str = "query only reads: give it a SELECT. It refuses writes, ATTACH, \
                                VACUUM, extensions, and pragmas but table_info and table_list";

pub fn mentions(sql: &str, word: &str) -> bool {
    sql.split(|c: char| !c.is_alphanumeric() && c != '_').any(|w| w.eq_ignore_ascii_case(word))
}

pub fn error(sql: &str, error: &Error) -> anyhow::Error {
    let (message, offset) = match error {
        Error::MultipleStatement => {
            return anyhow!("query runs one statement, and this is several");
        }
        // The error holds only the text from the failed statement on, which need not be the first.
        Error::SqlInputError { msg, sql: rest, offset, .. } => {
            let before = sql.len().saturating_sub(rest.len());
            (msg.clone(), usize::try_from(*offset).ok().map(|offset| before + offset))
        }
        other => (other.to_string(), None),
    };
    if error.sqlite_error_code() == Some(ErrorCode::AuthorizationForStatementDenied)
        || message.starts_with("not authorized")
    {
        return anyhow!(ONLY_READING);
    }
    let unknown_table = message.strip_prefix("no such table: ");
    let offset = offset.or_else(|| sql.find(unknown_table?));
    let mut lines = vec![format!("error in the SQL: {message}")];
    lines.extend(offset.and_then(|offset| pointer(sql, offset)));
    if unknown_table.is_some() {
        lines.push(format!("The tables are {}.", Table::ALL.map(Table::name).join(", ")));
    } else if message.starts_with("no such column") || message.starts_with("cannot join using") {
        for table in Table::ALL.into_iter().filter(|table| mentions(sql, table.name())) {
            let names: Vec<_> = table.columns().map(|(name, _)| name).collect();
            lines.push(format!("The columns of {} are {}.", table.name(), names.join(", ")));
        }
    }
    anyhow!(lines.join("\n"))
}

/// The line that holds the byte at `offset`, with a mark beneath it.
fn pointer(sql: &str, offset: usize) -> Option<String> {
    let sql = sql.replace('\t', " ");
    let (before, after) = sql.split_at_checked(offset)?;
    let start = format!("  line {}: {}", before.split('\n').count(), before.rsplit('\n').next()?);
    let end = after.lines().next().unwrap_or_default();
    Some(format!("{start}{end}\n{}^", " ".repeat(start.width())))
}
