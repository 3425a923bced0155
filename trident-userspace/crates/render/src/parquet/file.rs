//! One Parquet file, which appears whole or not at all.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use parquet::basic::Compression;
use parquet::data_type::{ByteArray, ByteArrayType, DoubleType, Int64Type};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use trident_files::outfile::{Draft, make_folder};
use trident_store::query::{Cell, Table, Type};

use super::Dataset;

/// A row group is held in memory until it has this many rows, or this many bytes of text.
const ROW_GROUP: usize = 65_536;
const TEXT_BYTES: usize = 32 << 20;

pub struct TableFile<'a> {
    dataset: &'a Dataset<'a>,
    path: PathBuf,
    columns: Vec<Column>,
    rows: usize,
    text_bytes: usize,
    /// Opened for the first row group, so that small files hold no descriptor while they wait.
    draft: Option<(SerializedFileWriter<File>, Draft)>,
}

struct Column {
    name: &'static str,
    /// The index of the column's cell in a row.
    position: usize,
    values: Values,
    /// For each row: 1 if it has a value, 0 if it is null.
    levels: Vec<i16>,
}

enum Values {
    Integers(Vec<i64>),
    Reals(Vec<f64>),
    Texts(Vec<ByteArray>),
}

impl<'a> TableFile<'a> {
    pub fn new(dataset: &'a Dataset, path: PathBuf, table: Table) -> Self {
        let mut columns = Vec::new();
        for (position, (name, kind)) in table.columns().enumerate() {
            let mut add =
                |name, values| columns.push(Column { name, position, values, levels: Vec::new() });
            match kind {
                // Readers take the host from the file's path.
                _ if name == "host" => {}
                Type::Integer => add(name, Values::Integers(Vec::new())),
                Type::Real => add(name, Values::Reals(Vec::new())),
                Type::Text => add(name, Values::Texts(Vec::new())),
                // A column has one type, and a double holds only 53 bits of a count.
                Type::Amount => {
                    add(name, Values::Reals(Vec::new()));
                    add("exact_value", Values::Integers(Vec::new()));
                }
            }
        }
        Self { dataset, path, columns, rows: 0, text_bytes: 0, draft: None }
    }

    pub fn push(&mut self, row: &[Cell]) -> Result<()> {
        if self.rows == ROW_GROUP || self.text_bytes > TEXT_BYTES {
            self.draft = Some(self.flush()?);
        }
        self.rows += 1;
        let length = |cell: &Cell| if let Cell::Text(text) = cell { text.len() } else { 0 };
        self.text_bytes += row.iter().map(length).sum::<usize>();
        self.columns.iter_mut().try_for_each(|column| column.push(row[column.position]))
    }

    pub fn finish(mut self) -> Result<()> {
        let (writer, draft) = self.flush()?;
        writer.into_inner()?.sync_all()?;
        Ok(draft.finish(&self.path, true)?)
    }

    fn flush(&mut self) -> Result<(SerializedFileWriter<File>, Draft)> {
        let (mut writer, draft) = self.draft.take().map_or_else(|| self.create(), Ok)?;
        let mut group = writer.next_row_group()?;
        for Column { values, levels, .. } in &mut self.columns {
            let mut out = group.next_column()?.context("the schema lacks a column")?;
            let levels = Some(&std::mem::take(levels)[..]);
            match values {
                Values::Integers(values) => {
                    out.typed::<Int64Type>().write_batch(&std::mem::take(values), levels, None)
                }
                Values::Reals(values) => {
                    out.typed::<DoubleType>().write_batch(&std::mem::take(values), levels, None)
                }
                Values::Texts(values) => {
                    out.typed::<ByteArrayType>().write_batch(&std::mem::take(values), levels, None)
                }
            }?;
            out.close()?;
        }
        group.close()?;
        (self.rows, self.text_bytes) = (0, 0);
        Ok((writer, draft))
    }

    fn create(&self) -> Result<(SerializedFileWriter<File>, Draft)> {
        let folder = self.path.parent().context("the file has no folder")?;
        let (caller, readers) = (self.dataset.caller.as_ref(), self.dataset.readers);
        make_folder(caller, folder, 0o777)?;
        let (file, draft) = Draft::beside(caller, &self.path, readers)?;
        let field = |Column { name, values, .. }: &Column| match values {
            Values::Integers(_) => format!("optional int64 {name};"),
            Values::Reals(_) => format!("optional double {name};"),
            Values::Texts(_) => format!("optional binary {name} (STRING);"),
        };
        let fields: String = self.columns.iter().map(field).collect();
        let schema = parse_message_type(&format!("message trident {{ {fields} }}"))?;
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        Ok((SerializedFileWriter::new(file, Arc::new(schema), Arc::new(properties))?, draft))
    }
}

impl Column {
    fn push(&mut self, cell: Cell) -> Result<()> {
        match (&mut self.values, cell) {
            (_, Cell::Null) | (Values::Integers(_), Cell::Real(_)) => {
                self.levels.push(0);
                return Ok(());
            }
            (Values::Integers(values), Cell::Integer(number)) => values.push(number),
            (Values::Reals(values), Cell::Integer(number)) => values.push(number as f64),
            (Values::Reals(values), Cell::Real(number)) => values.push(number),
            (Values::Texts(values), Cell::Text(text)) => {
                // Consecutive rows mostly have the same text, and can then share one buffer.
                let same = values.last().filter(|last| last.data() == text.as_bytes()).cloned();
                values.push(same.unwrap_or_else(|| text.into()));
            }
            _ => bail!("{cell:?} does not fit the column {}", self.name),
        }
        self.levels.push(1);
        Ok(())
    }
}
