//! A comparison of two runs, in each format.

use std::io::{self, Write};

use serde::Serialize;
use trident_core::analysis::{Check, Comparison};

use super::csv_cell::{cell, io_error};
use super::{Format, json_line, table};

#[derive(Serialize)]
#[serde(tag = "type", rename = "comparison")]
pub struct Compared<'a> {
    /// The two paths, as the user gave them.
    pub a: &'a str,
    pub b: &'a str,
    #[serde(flatten)]
    pub comparison: &'a Comparison<'a>,
    pub checks: &'a [Check<'a>],
}

impl Compared<'_> {
    pub fn write(&self, format: Format, colour: bool, out: &mut impl Write) -> io::Result<()> {
        match format {
            Format::Table => {
                let text =
                    table::comparison([self.a, self.b], self.comparison, self.checks, colour);
                out.write_all(text.as_bytes())
            }
            Format::Json => json_line::write_line(self, out),
            Format::Csv if self.comparison.jobs.iter().any(|job| job.scaling.is_some()) => {
                self.places(out)
            }
            Format::Csv => {
                out.write_all(b"job,name,unit,a,b,difference,fraction,points,estimated\n")?;
                let mut writer = csv::Writer::from_writer(out);
                for (job, c) in self.comparison.all() {
                    let names = [job.unwrap_or(""), c.name, c.unit].map(cell);
                    let numbers = [c.a, c.b, c.difference, c.fraction, c.points];
                    writer.serialize((names, numbers, u8::from(c.estimated))).map_err(io_error)?;
                }
                writer.flush()
            }
        }
    }

    /// Writes the places in the code where scaling loses time, as CSV.
    fn places(&self, out: &mut impl Write) -> io::Result<()> {
        out.write_all(b"job,kind,path,function,file,module,line,rest,seconds_a,seconds_b,excess_seconds,loss,error\n")?;
        let mut writer = csv::Writer::from_writer(out);
        for job in &self.comparison.jobs {
            let Some(scaling) = &job.scaling else { continue };
            for (kind, places) in [("work", &scaling.places), ("idleness", &scaling.idleness)] {
                for p in places {
                    let path = p.path.join(";");
                    let names = [job.b, kind, &path, p.function, p.file.unwrap_or(""), p.module];
                    let numbers = [p.seconds_a, p.seconds_b, p.excess_seconds, p.loss, p.error];
                    let row = (names.map(cell), p.line, u8::from(p.rest), numbers);
                    writer.serialize(row).map_err(io_error)?;
                }
            }
        }
        writer.flush()
    }
}
