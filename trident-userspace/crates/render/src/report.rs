//! The summary of recordings, in each format.

use std::io::{self, Write};

use jiff::tz::TimeZone;
use trident_core::analysis::Report;

use super::{Format, csv, json, table::Table};

/// `out` should be buffered, as the writes are small.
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
