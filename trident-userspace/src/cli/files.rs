//! The recordings that the user's paths stand for.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, ensure};

/// A file's device and inode, which all its names share.
pub fn identity(path: &Path) -> io::Result<(u64, u64)> {
    fs::metadata(path).map(|file| (file.dev(), file.ino()))
}

/// Replaces each folder by the recordings in and below it, and lists each file only once.
pub fn recordings(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let (mut files, mut known) = (Vec::new(), HashSet::new());
    for path in paths {
        let cannot_read = |path: &Path| format!("cannot read {}", path.display());
        let mut found = Vec::new();
        if path.is_dir() {
            for entry in walkdir::WalkDir::new(path).sort_by_file_name() {
                let file = entry.with_context(|| cannot_read(path))?.into_path();
                let ending = file.extension().unwrap_or_default();
                if ending.eq_ignore_ascii_case("trident") && !file.is_dir() {
                    found.push(file);
                }
            }
            ensure!(!found.is_empty(), "the folder {} holds no .trident files", path.display());
        } else {
            found.push(path.clone());
        }
        for file in found {
            if known.insert(identity(&file).with_context(|| cannot_read(&file))?) {
                files.push(file);
            }
        }
    }
    Ok(files)
}
