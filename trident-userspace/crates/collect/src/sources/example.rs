//! For tests: made-up trees of kernel files, and readings as text.

use std::fs;
use std::path::Path;

use trident_core::model::Reading;

/// Writes each `path: text` line under `root`. A `|` in the text starts a new line.
pub fn write(root: &Path, files: &str) {
    for (path, text) in files.lines().filter_map(|line| line.trim().split_once(": ")) {
        let path = root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text.replace('|', "\n") + "\n").unwrap();
    }
}

/// Spells readings as `name=value`, in the series' units.
pub fn describe(readings: &[Reading]) -> String {
    let all = readings.iter().flat_map(|reading| reading.group.series.iter().zip(&reading.values));
    let all = all.map(|(series, value)| format!("{series}={}", *value as f64 * series.scale));
    all.collect::<Vec<_>>().join(" ")
}
