//! Folders and one-line files that a machine may lack.

use std::fs;
use std::path::{Path, PathBuf};

/// The names in a folder, sorted, each with its path.
pub fn entries(folder: &Path) -> Vec<(String, PathBuf)> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut entries: Vec<_> =
        entries.map(|entry| (entry.file_name().to_string_lossy().into(), entry.path())).collect();
    entries.sort();
    entries
}

/// The trimmed text of a file, or an empty string if it cannot be read.
pub fn attribute(folder: &Path, name: &str) -> String {
    fs::read_to_string(folder.join(name)).unwrap_or_default().trim().to_owned()
}
