//! Shows the summary so far of a job that has no recording yet.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use trident_render::Format;

/// Far above any real summary.
const MAX_BYTES: u64 = 64 << 20;

pub fn show(json: &Path, format: Format) -> Result<()> {
    let path = if format == Format::Json { json.to_owned() } else { json.with_extension("txt") };
    let read = || -> io::Result<_> {
        // The job's owner may have replaced the file by a link or a pipe, for root to read.
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        let file = File::options().read(true).custom_flags(flags).open(&path)?;
        let status = file.metadata()?;
        if status.len() > MAX_BYTES {
            return Err(io::Error::other("it is too large to be a summary"));
        }
        Ok((status.modified()?, io::read_to_string(io::Read::take(file, status.len()))?))
    };
    let (written, summary) = read().with_context(|| format!("cannot read {}", path.display()))?;
    let age = Duration::from_secs(written.elapsed().unwrap_or_default().as_secs());
    writeln!(
        io::stderr(),
        "trident-bpf: {} is {} old: the job is still running there, or its collector was killed",
        trident_render::printable(&path.to_string_lossy()),
        humantime::format_duration(age)
    )?;
    let mut out = io::stdout().lock();
    match format {
        Format::Table => {
            summary.lines().try_for_each(|l| writeln!(out, "{}", trident_render::printable(l)))?;
        }
        // The job's owner can edit the file, and must not send escape codes to root's terminal.
        Format::Json => writeln!(out, "{}", summary.replace(char::is_control, ""))?,
        Format::Csv => {}
    }
    Ok(())
}
