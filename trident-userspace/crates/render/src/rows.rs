//! The result of a query, written row by row.

use std::collections::HashSet;
use std::fmt::Write as _;
use std::io::Write;

use anyhow::{Result, anyhow, ensure};
use rusqlite::Statement;
use rusqlite::types::ValueRef;
use serde_json::{Map, Value};
use trident_store::query::limits;

use super::Format;
use super::csv_cell::cell;
use super::text::{printable, width};

/// The widths of a table's columns come from its first rows, up to this many rows or bytes.
const ROWS_MEASURED: usize = 1000;
const BYTES_MEASURED: usize = 4 << 20;
/// A longer text is shown in full, but does not widen its column further.
const MAX_WIDTH: usize = 60;

type Row = Vec<Value>;

pub fn write_rows(statement: &mut Statement, format: Format, out: &mut impl Write) -> Result<()> {
    let names = distinct(&statement.column_names());
    let mut found = statement.query([])?;
    let failed =
        |error| limits::exceeded(&error).unwrap_or_else(|| anyhow!("the query failed: {error}"));
    let rows = std::iter::from_fn(|| {
        found.next().map_err(failed).transpose().map(|row| values(row?, names.len()))
    });
    match format {
        Format::Table => table(&names, rows, out)?,
        Format::Json => {
            for row in rows {
                let object: Map<_, _> = names.iter().cloned().zip::<Row>(row?).collect();
                writeln!(out, "{}", Value::Object(object))?;
            }
        }
        Format::Csv => {
            for row in std::iter::once(Ok(heading(&names))).chain(rows) {
                // The row goes through a buffer, as the `csv` crate's errors would hide a closed pipe.
                let mut line = csv::WriterBuilder::new().buffer_capacity(256).from_writer(vec![]);
                line.write_record(row?.iter().map(|value| match value {
                    Value::Null => String::new(),
                    Value::String(text) => cell(text),
                    number => number.to_string(),
                }))?;
                out.write_all(&line.into_inner()?)?;
            }
        }
    }
    Ok(out.flush()?)
}

/// Makes the names unique. A join may repeat one, and a JSON object would keep only one value.
fn distinct(names: &[&str]) -> Vec<String> {
    let mut taken = HashSet::new();
    let free = |name: &&str| {
        let (mut candidate, mut number) = ((*name).to_owned(), 1);
        while !taken.insert(candidate.clone()) {
            number += 1;
            candidate = format!("{name}_{number}");
        }
        candidate
    };
    names.iter().map(free).collect()
}

fn heading(names: &[String]) -> Row {
    names.iter().cloned().map(Value::String).collect()
}

/// Limits the size of a whole row, as SQLite limits only each single value.
fn values(row: &rusqlite::Row, columns: usize) -> Result<Row> {
    let mut bytes = 0;
    let read = |at| {
        let cell = row.get_ref(at)?;
        bytes += cell.as_bytes().map_or(0, <[u8]>::len);
        ensure!(bytes <= limits::MAX_ROW_BYTES, limits::row_too_large());
        Ok(value(cell))
    };
    (0..columns).map(read).collect()
}

fn value(cell: ValueRef) -> Value {
    match cell {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => number.into(),
        ValueRef::Real(number) => number.into(),
        ValueRef::Text(text) => String::from_utf8_lossy(text).into(),
        ValueRef::Blob(bytes) => {
            Value::String(bytes.iter().fold(String::new(), |mut hex, byte| {
                let _ = write!(hex, "{byte:02x}");
                hex
            }))
        }
    }
}

fn table(
    names: &[String],
    mut rows: impl Iterator<Item = Result<Row>>,
    out: &mut impl Write,
) -> Result<()> {
    let (mut first, mut bytes) = (Vec::new(), 0);
    while first.len() < ROWS_MEASURED
        && bytes < BYTES_MEASURED
        && let Some(row) = rows.next().transpose()?
    {
        let size = |value: &Value| size_of::<Value>() + value.as_str().map_or(0, str::len);
        bytes += row.iter().map(size).sum::<usize>();
        first.push(row);
    }
    let column = |(at, name): (usize, &String)| {
        let widest = first.iter().map(|row| width(&shown(&row[at]))).max().unwrap_or(0);
        (
            widest.min(MAX_WIDTH).max(width(&printable(name))),
            first.iter().any(|row| row[at].is_number()),
        )
    };
    let columns: Vec<_> = names.iter().enumerate().map(column).collect();
    let rule = columns.iter().map(|(width, _)| "-".repeat(*width).into()).collect();
    for row in [heading(names), rule].into_iter().chain(first).map(Ok).chain(rows) {
        let padded = |(value, &(wanted, numeric)): (&Value, &(usize, bool))| {
            let text = shown(value);
            let padding = " ".repeat(wanted.saturating_sub(width(&text)));
            if numeric { padding + &text } else { text + &padding }
        };
        let cells: Vec<_> = row?.iter().zip(&columns).map(padded).collect();
        writeln!(out, "{}", cells.join("  ").trim_end())?;
    }
    Ok(())
}

fn shown(value: &Value) -> String {
    match (value, value.as_f64()) {
        (Value::Null, _) => "-".to_owned(),
        (Value::String(text), _) => printable(text).into_owned(),
        (_, Some(number)) if value.is_f64() && (1e-3..1e15).contains(&number.abs()) => {
            format!("{number:.6}").trim_end_matches('0').trim_end_matches('.').to_owned()
        }
        _ => value.to_string(),
    }
}
