//! Goes through any number of recordings, with one open at a time, and keeps their ids apart.

use std::fs;
use std::hash::Hasher;
use std::path::PathBuf;

use anyhow::Result;
use trident_core::model::Record;
use twox_hash::XxHash64;

use crate::recording::{Recording, Run, Selection};

/// A run, and the file that holds it.
pub struct Visit<'a> {
    pub recording: &'a Recording,
    pub run: &'a Run,
    pub starts_file: bool,
    /// Reports the fraction of this run that is done.
    pub progress: &'a dyn Fn(f64),
}

/// Visits the runs that are `wanted`. `progress` receives the fraction of all files that is done.
pub fn each_run(
    paths: &[PathBuf],
    progress: &dyn Fn(f64),
    mut wanted: impl FnMut(&Recording, &Run) -> Result<bool>,
    mut visit: impl FnMut(&Visit) -> Result<()>,
) -> Result<()> {
    // If a file has no metadata, opening it below reports the reason.
    let size = |path| fs::metadata(path).map_or(0.0, |file| file.len() as f64);
    let files: Vec<_> = paths.iter().map(|path| (path, size(path))).collect();
    let all: f64 = files.iter().map(|(_, bytes)| bytes).sum();
    let mut before = 0.0;
    for (path, bytes) in files {
        let recording = Recording::open(path)?;
        let share = bytes / all / recording.runs().len() as f64;
        let mut starts_file = true;
        for run in recording.runs() {
            let progress = &|done| progress(before + share * done);
            if wanted(&recording, run)? {
                let starts_file = std::mem::take(&mut starts_file);
                visit(&Visit { recording: &recording, run, starts_file, progress })?;
            }
            progress(1.0);
            before += share;
        }
    }
    Ok(())
}

/// How the ids in a file are mapped to the ids in the tables.
#[derive(Clone, Copy, Debug)]
pub enum Ids {
    /// Offset by the highest id of the earlier files. A single file keeps its ids.
    After(i64),
    /// Hashed with the run's [`fingerprint`], so that they do not depend on the other files.
    Hashed(u64),
}

impl Ids {
    pub(super) fn of(self, stored: u64) -> i64 {
        match self {
            Self::After(highest) => highest.wrapping_add_unsigned(stored),
            Self::Hashed(run) => (XxHash64::oneshot(run, &stored.to_le_bytes()) >> 1).cast_signed(),
        }
    }
}

/// Identifies a run, and stays the same when its file grows, moves or is copied. Datasets name
/// their files by this value, so changing it would duplicate every run that is exported again.
pub fn fingerprint(recording: &Recording, run: &Run) -> Result<u64> {
    let header = &run.header;
    let origin =
        (&header.host.name, &header.host.boot_id, &header.source, header.start.as_millisecond());
    let mut hasher = XxHash64::with_seed(0);
    hasher.write(&serde_json::to_vec(&origin)?);
    // Two imports may have the same host and start, so the first counts are hashed too.
    let first = Selection { until: run.times.map(|(first, _)| first), ..Selection::default() };
    recording.read(run, first, &mut |record| {
        if let Record::Sample(sample) = record {
            let jobs = sample.jobs.iter().flat_map(|(_, readings)| readings);
            for reading in jobs.chain(sample.node.iter().flat_map(|(_, readings)| readings)) {
                for (series, value) in reading.group.series.iter().zip(&reading.values) {
                    hasher.write(series.event.as_bytes());
                    hasher.write(&value.to_le_bytes());
                }
            }
        }
        Ok(())
    })?;
    Ok(hasher.finish())
}
