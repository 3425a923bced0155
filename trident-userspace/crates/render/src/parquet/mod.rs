//! A dataset of Parquet files, partitioned as Hive does: `TABLE/date=DAY/host=NAME/RUN.parquet`.

mod file;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt::Write;
use std::path::Path;

use anyhow::{Context, Result};
use file::TableFile;
use jiff::civil::Date;
use jiff::tz::Offset;
use trident_files::caller::Caller;
use trident_files::outfile::Readers;
use trident_store::query::{Ids, Source, Table, Visit, fingerprint};

pub struct Dataset<'a> {
    pub folder: &'a Path,
    pub caller: Option<Caller>,
    /// Who may read the files. The folders are open to all, as their names show only days and hosts.
    pub readers: Readers,
}

/// Adds a run to the dataset, replacing the run's earlier files for the same days.
pub fn export_run(dataset: &Dataset, source: &Source, visit: &Visit) -> Result<()> {
    let folder = dataset.folder;
    let Visit { recording, run, .. } = *visit;
    // A run's fingerprint is not final until the run has its first interval.
    if run.times.is_none() && !run.finished {
        return Ok(());
    }
    let (key, host) = (fingerprint(recording, run)?, partition(&run.header.host.name));
    let failed = || format!("cannot write to {}", folder.display());
    let mut files: BTreeMap<(Table, Date), TableFile> = BTreeMap::new();
    source.rows(visit, Ids::Hashed(key), &mut |table, time, row| {
        let date = Offset::UTC.to_datetime(time).date();
        // Gaps, markers and calls may come in any order; other tables' earlier days are complete.
        if !matches!(table, Table::Gaps | Table::Markers | Table::MpiCalls) {
            (files.extract_if((table, Date::MIN)..(table, date), |_, _| true))
                .try_for_each(|(_, file)| file.finish())
                .with_context(failed)?;
        }
        let file = match files.entry((table, date)) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let path = format!("{}/date={date}/host={host}/{key:016x}.parquet", table.name());
                entry.insert(TableFile::new(dataset, folder.join(path), table))
            }
        };
        file.push(row).with_context(failed)
    })?;
    files.into_values().try_for_each(TableFile::finish).with_context(failed)
}

/// A name as one component of a path, which readers turn back into the name. Spark would decode
/// each escaped byte as a character of its own, so only ASCII is escaped.
fn partition(name: &str) -> String {
    if name.is_empty() {
        return "__HIVE_DEFAULT_PARTITION__".to_owned();
    }
    name.chars().fold(String::new(), |mut escaped, c| {
        if c.is_ascii_alphanumeric() || "-_.".contains(c) || !c.is_ascii() {
            escaped.push(c);
        } else {
            let _ = write!(escaped, "%{:02X}", u32::from(c));
        }
        escaped
    })
}
