//! Other tools' files. An accepted file must also survive being stored, read back and shown.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result};
use trident_core::analysis::{Merge, Per};
use trident_core::catalog::Catalog;
use trident_core::model::{Record, SeriesKind};
use trident_files::outfile::Readers;
use trident_render::Format;
use trident_store::import::{self, Lines, Options, trace};
use trident_store::recording::{Detail, Existing, Import, Recording, Selection};

use crate::Input;

pub static CATALOG: LazyLock<Arc<Catalog>> = LazyLock::new(|| Catalog::builtin().into());

/// A file in one of the formats that `import` recognises by itself.
pub fn recognised(input: &Input) -> Result<()> {
    read(input, &input.file(), &Options::default())
}

/// A trace's format, a line of `===`, and the trace.
pub fn declared(input: &Input) -> Result<()> {
    let text = input.text();
    let (format, rows) = text.split_once("===\n").context("it has no trace")?;
    let trace_format = Some(trace::Format::load(&input.write("format.toml", format))?);
    read(input, &input.write("rows", rows), &Options { trace_format, ..Options::default() })
}

fn read(input: &Input, path: &Path, options: &Options) -> Result<()> {
    let mut records = Vec::new();
    import::read(&mut Lines::open(path, &|_, _| {})?, options, &mut |record| {
        records.push(record);
        Ok(())
    })?;
    let recording = path.with_extension("trident");
    if input.with_slow_checks { round_trip(&records, &recording) } else { Ok(()) }
}

fn round_trip(records: &[Record], path: &Path) -> Result<()> {
    let mut import = Import::begin(path, Existing::Replace, Readers::All)?;
    records.iter().try_for_each(|record| import.push(record.clone()))?;
    import.commit()?;

    let recording = Recording::open(path).unwrap();
    for detail in [Detail::Intervals, Detail::Totals] {
        let (mut merge, mut stored) = (Merge::new(Per::Process, CATALOG.clone()), Vec::new());
        for run in recording.runs() {
            let end = run.times.map_or(run.header.start, |(_, last)| last);
            let mut loader = merge.begin(&run.header, end, [].into());
            let mut take = |record: Record| {
                stored.push(record.clone());
                loader.push(record);
                Ok(())
            };
            recording.read(run, Selection { detail, ..Selection::default() }, &mut take).unwrap();
            loader.finish(true);
        }
        assert_eq!(sums(&stored), sums(records), "what was read, and what was stored");
        for format in [Format::Table, Format::Json] {
            trident_render::report(&merge.report(), format, false, &mut io::sink()).unwrap();
        }
    }
    Ok(())
}

/// The total of each counter that has counted something.
fn sums(records: &[Record]) -> BTreeMap<String, i128> {
    let mut sums = BTreeMap::new();
    for record in records {
        let Record::Sample(sample) = record else { continue };
        let jobs = sample.jobs.iter().flat_map(|(_, readings)| readings);
        for reading in jobs.chain(sample.node.iter().flat_map(|(_, readings)| readings)) {
            for (series, value) in reading.group.series.iter().zip(&reading.values) {
                if series.kind == SeriesKind::Counter {
                    *sums.entry(series.to_string()).or_default() += i128::from(*value);
                }
            }
        }
    }
    sums.retain(|_, sum| *sum != 0);
    sums
}
