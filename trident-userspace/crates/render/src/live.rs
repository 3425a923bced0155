//! A run's output, written as its records arrive.

use std::{
    io::{self, Write},
    sync::Arc,
};

use jiff::tz::TimeZone;
use trident_core::{
    analysis::{Accumulator, Per},
    catalog::Catalog,
    model::Record,
};

use super::{Format, csv, json, table::Table};

pub struct Live {
    accumulator: Accumulator,
    writer: Writer,
}

enum Writer {
    Table(Table),
    Json,
    Csv,
}

impl Live {
    pub fn new(format: Format, per: Per, colour: bool, catalog: Arc<Catalog>) -> Self {
        let writer = match format {
            Format::Table => Writer::Table(Table::new(colour, TimeZone::system())),
            Format::Json => Writer::Json,
            Format::Csv => Writer::Csv,
        };
        Self { accumulator: Accumulator::new(per, catalog), writer }
    }

    /// Also keeps each job's timeline, which a report on a single job needs.
    pub fn with_timelines(self) -> Self {
        Self { accumulator: self.accumulator.with_timelines(), ..self }
    }

    pub fn run(&self) -> &Accumulator {
        &self.accumulator
    }

    /// Adds a record to the run, and writes the complete lines that result, if any.
    pub fn push(&mut self, record: &Record, out: &mut impl Write) -> io::Result<()> {
        self.accumulator.push(record);
        let run = &self.accumulator;
        match (&mut self.writer, record) {
            (Writer::Table(table), _) => table.push(record, run, out),
            (Writer::Json, Record::Header(header)) => json::header(header, out),
            (Writer::Json, Record::Sample(_)) => json::interval(&run.interval().into(), out),
            (Writer::Csv, Record::Header(_)) => csv::header(out),
            (Writer::Csv, Record::Sample(_)) => csv::interval(&run.interval().into(), out),
            (Writer::Json | Writer::Csv, _) => Ok(()),
        }
    }

    /// Adds a record to the run without writing anything, so that it counts in the summary.
    pub fn keep(&mut self, record: &Record) {
        self.accumulator.push(record);
    }

    /// Writes the summary of the run. `out` should be buffered, as the writes are small.
    pub fn finish(&self, out: &mut impl Write) -> io::Result<()> {
        match &self.writer {
            Writer::Table(table) => table.summary(&self.accumulator.summary().into(), out),
            Writer::Json => self.summary_json(out),
            Writer::Csv => csv::summary(&self.accumulator.summary().into(), out),
        }
    }

    /// Writes the summary as one line of JSON, whatever the format.
    pub fn summary_json(&self, out: &mut impl Write) -> io::Result<()> {
        json::summary(&self.accumulator.summary().into(), out)
    }
}
