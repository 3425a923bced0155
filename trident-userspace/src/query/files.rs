//! Goes through any number of recordings, with one open at a time.

use std::{collections::HashSet, fs, os::unix::fs::MetadataExt, path::PathBuf};

use anyhow::Result;

use crate::store::{Recording, Run};

/// A run, and the file that holds it.
pub struct Visit<'a> {
    pub recording: &'a Recording,
    pub run: &'a Run,
    pub starts_file: bool,
    /// Takes the share of this run that is done.
    pub progress: &'a dyn Fn(f64),
}

/// A file that is named twice is read once. `progress` takes the share of all that is done.
pub fn each_run(
    paths: &[PathBuf],
    progress: &dyn Fn(f64),
    mut visit: impl FnMut(&Visit) -> Result<()>,
) -> Result<()> {
    let (mut seen, mut files) = (HashSet::new(), Vec::new());
    for path in paths {
        // Opening it will say what is wrong with a file that has no metadata.
        let found = fs::metadata(path).ok();
        if found.as_ref().is_none_or(|file| seen.insert((file.dev(), file.ino()))) {
            files.push((path, found.map_or(0.0, |file| file.len() as f64)));
        }
    }
    let all: f64 = files.iter().map(|(_, bytes)| bytes).sum();
    let mut before = 0.0;
    for (path, bytes) in files {
        let recording = Recording::open(path)?;
        let share = bytes / all / recording.runs().len() as f64;
        for (number, run) in recording.runs().iter().enumerate() {
            let progress = &|done| progress(before + share * done);
            visit(&Visit { recording: &recording, run, starts_file: number == 0, progress })?;
            progress(1.0);
            before += share;
        }
    }
    Ok(())
}
