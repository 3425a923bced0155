//! The recording: one SQLite file of raw counts. `docs/recordings.md` describes its format.

mod archive;
mod cells;
mod image;
mod import;
mod journal;
mod mpi;
mod queue;
mod read;
mod recorder;
mod schema;
#[cfg(test)]
mod tests;
mod trace;
mod volumes;
mod write;

use std::path::Path;
use std::{fs, io};

use anyhow::{Result, ensure};
pub use archive::Archive;
pub use cells::{cost_reading, cpu_ns};
pub use image::Images;
pub use import::{Existing, Import};
pub use journal::journal;
pub use queue::weight;
pub use read::{CallPaths, Detail, Recording, Run, Selection};
pub use recorder::Recorder;

/// Fails unless a new recording may be put at `path`.
pub fn check_vacant(path: &Path, force: bool) -> Result<()> {
    let Ok(found) = fs::symlink_metadata(path) else { return Ok(()) };
    let name = path.display();
    ensure!(
        found.is_file() || found.is_symlink(),
        "{name} is not a plain file; give the recording another name"
    );
    ensure!(force, "{name} exists; give the recording another name, or --force to replace it");
    Ok(())
}

pub fn remove_if_there(path: &Path) -> io::Result<()> {
    fs::remove_file(path)
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
