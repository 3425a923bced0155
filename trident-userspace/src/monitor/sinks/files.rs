//! The files that the options name, opened before anything else is started.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path, PathBuf};

use anyhow::{Result, ensure};
use nix::unistd::Uid;
use trident_files::caller::Caller;
use trident_files::outfile::{Readers, open_for};
use trident_store::recording;

use super::Options;

/// The output files. They are truncated only when there is something to write, so a run that cannot
/// start keeps earlier results.
pub struct Files {
    pub(super) live: File,
    pub(super) summary: Option<(File, PathBuf)>,
    pub(super) readers: Readers,
}

impl Files {
    pub fn open(options: &Options, caller: Option<&Caller>, has_command: bool) -> Result<Self> {
        // Only the results of an ordinary user's command are sure to hold no other user's job.
        let is_own_job = has_command && (caller.is_some() || !Uid::effective().is_root());
        let readers = if is_own_job { Readers::All } else { Readers::Owner };
        if let Some(path) = &options.recording {
            recording::check_vacant(path, options.force)?;
        }
        // Check before opening, so that no file is made in vain, and again afterwards, when a
        // symbolic link to a new file can be resolved.
        check_apart(options)?;
        let live = match &options.log {
            Some(path) => open_for(caller, path, readers)?,
            None if has_command => io::stderr().as_fd().try_clone_to_owned()?.into(),
            None => io::stdout().as_fd().try_clone_to_owned()?.into(),
        };
        let open =
            |path: &PathBuf| open_for(caller, path, readers).map(|file| (file, path.clone()));
        let summary = options.summary.as_ref().map(open).transpose()?;
        check_apart(options)?;
        if let Some((summary, path)) = &summary {
            let (one, other) = (live.metadata()?, summary.metadata()?);
            ensure!(
                !one.is_file() || (one.dev(), one.ino()) != (other.dev(), other.ino()),
                "the live output goes to {} too; give --summary a file of its own",
                path.display()
            );
        }
        Ok(Self { live, summary, readers })
    }
}

/// Fails if another output is the recording or its journal.
fn check_apart(options: &Options) -> Result<()> {
    let Some(recording) = &options.recording else { return Ok(()) };
    let real = |path: &Path| fs::canonicalize(path).or_else(|_| path::absolute(path)).ok();
    let taken = [real(recording), real(&recording::journal(recording))];
    for other in [&options.log, &options.summary].into_iter().flatten() {
        ensure!(
            !taken.contains(&real(other)),
            "another output goes to {}; give the recording a file of its own",
            other.display()
        );
    }
    Ok(())
}
