//! The built-in trace formats, and how their files are recognised.

use std::path::Path;
use std::sync::LazyLock;

use anyhow::Result;
use trident_core::catalog::{ConfigError, Declaration};

use super::Format;
use super::rows::Rows;
use crate::import::Lines;

/// Decides from its headings whether a file with some of a format's columns is really that tool's.
/// Another tool's `rss` or `mem` may be in any unit.
type Test = fn(&[String]) -> bool;

const BUILTIN: [(&str, Test); 4] = [
    (include_str!("../../../../../traces/prmon.toml"), |found| {
        count(found, &["wtime"]) > 0 || count(found, &["pss", "vmem", "rchar", "utime"]) > 2
    }),
    (include_str!("../../../../../traces/prmon-summary.toml"), |_| true),
    (include_str!("../../../../../traces/nvidia-smi.toml"), |found| !found.is_empty()),
    // `pmon` and `vgpu` have the same columns, and one more.
    (include_str!("../../../../../traces/nvidia-smi-dmon.toml"), |found| {
        count(found, &["gpu"]) > 0
            && count(found, &["pwr", "sm", "pclk", "bar1", "rxpci"]) > 0
            && count(found, &["pid", "vgpu"]) == 0
    }),
];

fn count(found: &[String], names: &[&str]) -> usize {
    names.iter().filter(|name| found.iter().any(|one| one.eq_ignore_ascii_case(name))).count()
}

fn formats() -> impl Iterator<Item = Format> {
    BUILTIN.into_iter().map(|(text, _)| {
        let format = Format::parse(&Declaration::new("a built-in format", text));
        let mut format = format.expect("a built-in format is right");
        (format.is_builtin, format.clock.is_builtin) = (true, true);
        format
    })
}

impl Format {
    /// Loads the format in a file, or the built-in format of that name.
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        if let Some(format) = formats().find(|format| path == Path::new(&format.name)) {
            return Ok(format);
        }
        let hint = if path.exists() { "" } else { "; give a file, prmon or nvidia-smi" };
        let source = Declaration::read(path).map_err(|error| ConfigError(format!("{error}{hint}")));
        Self::parse(&source?)
    }
}

/// The built-in format that the file has.
pub fn recognise(lines: &mut Lines) -> Result<Option<&'static Format>> {
    static FORMATS: LazyLock<Vec<Format>> = LazyLock::new(|| formats().collect());
    for (format, (_, test)) in FORMATS.iter().zip(BUILTIN) {
        let mut rows = Rows::new(format, None);
        // An error below the header is reported later, when the file is read.
        let has_row = rows.advance(lines).unwrap_or(false);
        lines.rewind()?;
        if rows.headings().map_or_else(|| has_row && test(&[]), test) {
            return Ok(Some(format));
        }
    }
    Ok(None)
}
