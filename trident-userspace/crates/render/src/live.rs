//! A run's output, written as its records arrive.

use std::io::{self, Write};

use jiff::tz::TimeZone;
use trident_core::{analysis::Accumulator, model::Record};

use super::{Format, csv, json, table::Table};

pub struct Live(Writer);

enum Writer {
    Table(Table),
    Json,
    Csv,
}

impl Live {
    pub fn new(format: Format, colour: bool) -> Self {
        Self(match format {
            Format::Table => Writer::Table(Table::new(colour, TimeZone::system())),
            Format::Json => Writer::Json,
            Format::Csv => Writer::Csv,
        })
    }

    /// Writes the lines that `record` gives rise to, if any. `run` has taken the record already.
    pub fn push(
        &mut self,
        record: &Record,
        run: &Accumulator,
        out: &mut impl Write,
    ) -> io::Result<()> {
        match (&mut self.0, record) {
            (Writer::Table(table), _) => table.push(record, run, out),
            (Writer::Json, Record::Header(header)) => json::header(header, out),
            (Writer::Json, Record::Sample(_)) => json::interval(&run.interval().into(), out),
            (Writer::Csv, Record::Header(_)) => csv::header(out),
            (Writer::Csv, Record::Sample(_)) => csv::interval(&run.interval().into(), out),
            (Writer::Json | Writer::Csv, _) => Ok(()),
        }
    }

    /// Writes the summary of the run. It makes many small writes, so give it a buffer.
    pub fn finish(&self, run: &Accumulator, out: &mut impl Write) -> io::Result<()> {
        let report = run.summary().into();
        match &self.0 {
            Writer::Table(table) => table.summary(&report, out),
            Writer::Json => json::summary(&report, out),
            Writer::Csv => csv::summary(&report, out),
        }
    }
}
