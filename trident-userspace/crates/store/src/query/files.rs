//! Goes through any number of recordings, with one open at a time.

use std::{fs, path::PathBuf};

use anyhow::Result;

use crate::recording::{Recording, Run};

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
