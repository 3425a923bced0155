//! A run's output in each format: as its records arrive, or as the summary of recordings.

use std::io::{self, Write};

use jiff::tz::TimeZone;
use trident_core::analysis::{Accumulator, Report};
use trident_core::model::Record;

use super::table::Table;
use super::{Format, csv, json};

/// Writes the summary of recordings. `out` should be buffered, as the writes are small.
pub fn report(
    report: &Report,
    format: Format,
    colour: bool,
    out: &mut impl Write,
) -> io::Result<()> {
    match format {
        Format::Table => Table::new(colour, TimeZone::system()).report(report, out),
        Format::Json => json::summary(report, out),
        Format::Csv => csv::header(out).and_then(|()| csv::summary(report, out)),
    }
}

pub enum Live {
    Table(Table),
    Json,
    Csv,
}

impl Live {
    pub fn new(format: Format, colour: bool) -> Self {
        match format {
            Format::Table => Self::Table(Table::new(colour, TimeZone::system())),
            Format::Json => Self::Json,
            Format::Csv => Self::Csv,
        }
    }

    /// Writes the lines that `record` gives rise to, if any. `run` has taken the record already.
    pub fn push(
        &mut self,
        record: &Record,
        run: &Accumulator,
        out: &mut impl Write,
    ) -> io::Result<()> {
        match (self, record) {
            (Self::Table(table), _) => table.push(record, run, out),
            (Self::Json, Record::Header(header)) => json::header(header, out),
            (Self::Json, Record::Sample(_)) => json::interval(&run.interval().into(), out),
            (Self::Csv, Record::Header(_)) => csv::header(out),
            (Self::Csv, Record::Sample(_)) => csv::interval(&run.interval().into(), out),
            (Self::Json | Self::Csv, _) => Ok(()),
        }
    }

    /// Writes the summary of the run. It makes many small writes, so give it a buffer.
    pub fn finish(&self, run: &Accumulator, out: &mut impl Write) -> io::Result<()> {
        let report = run.summary().into();
        match self {
            Self::Table(table) => table.summary(&report, out),
            Self::Json => json::summary(&report, out),
            Self::Csv => csv::summary(&report, out),
        }
    }
}
