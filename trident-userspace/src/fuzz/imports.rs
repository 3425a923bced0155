//! Other tools' files. What is accepted must also survive being stored, read and shown.

use std::{
    collections::BTreeMap,
    io,
    path::Path,
    sync::{Arc, LazyLock},
};

use anyhow::{Context, Result};
use trident_core::{
    analysis::{Merge, Per},
    catalog::Catalog,
    model::Record,
};
use trident_files::outfile::Readers;
use trident_render::Format;
use trident_store::{
    import::{self, Lines, Options, trace},
    recording::{Detail, Existing, Import, Recording, Selection},
};

use super::Input;

pub static CATALOG: LazyLock<Arc<Catalog>> = LazyLock::new(|| Catalog::builtin().into());

pub fn recognised(input: &Input) -> Result<()> {
    read(input, input.path, &Options::default())
}

/// A trace's format, a line of `===`, and the trace.
pub fn declared(input: &Input) -> Result<()> {
    let text = input.text();
    let (format, rows) = text.split_once("===\n").context("it has no trace")?;
    let trace_format = Some(trace::Format::load(&input.beside("format.toml", format))?);
    read(input, &input.beside("rows", rows), &Options { trace_format, ..Options::default() })
}

fn read(input: &Input, path: &Path, options: &Options) -> Result<()> {
    let mut records = Vec::new();
    import::read(&mut Lines::open(path, &|_, _| {})?, options, &mut |record| {
        records.push(record);
        Ok(())
    })?;
    if input.is_thorough { store(&records, &path.with_extension("trident")) } else { Ok(()) }
}

fn store(records: &[Record], path: &Path) -> Result<()> {
    let mut import = Import::begin(path, Existing::Replace, Readers::All)?;
    records.iter().try_for_each(|record| import.push(record.clone()))?;
    import.commit()?;

    let recording = Recording::open(path).unwrap();
    for detail in [Detail::Intervals, Detail::Totals] {
        let (mut merge, mut stored) = (Merge::new(Per::Process, CATALOG.clone()), Vec::new());
        for run in recording.runs() {
            let mut intake = merge.begin(
                &run.header,
                run.times.map_or(run.header.start, |(_, last)| last),
                [].into(),
            );
            let mut take = |record: Record| {
                stored.push(record.clone());
                intake.push(record);
                Ok(())
            };
            recording.read(run, Selection { detail, ..Selection::default() }, &mut take).unwrap();
            intake.finish(true);
        }
        assert_eq!(sums(&stored), sums(records), "what was read, and what was stored");
        for format in [Format::Table, Format::Json] {
            trident_render::report(&merge.report(), format, false, &mut io::sink()).unwrap();
        }
    }
    Ok(())
}

/// Of each counter that has counted something.
fn sums(records: &[Record]) -> BTreeMap<String, i128> {
    let mut sums = BTreeMap::new();
    for record in records {
        let Record::Sample(sample) = record else { continue };
        let jobs = sample.jobs.iter().flat_map(|(_, readings)| readings);
        for reading in jobs.chain(sample.node.iter().flat_map(|(_, readings)| readings)) {
            for (series, value) in reading.group.series.iter().zip(&reading.values) {
                if series.kind == trident_core::model::SeriesKind::Counter {
                    *sums.entry(series.to_string()).or_default() += i128::from(*value);
                }
            }
        }
    }
    sums.retain(|_, sum| *sum != 0);
    sums
}
