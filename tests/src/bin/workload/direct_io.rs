//! Reads that must each wait for the disk.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use memmap2::MmapMut;
use trident_tests::Truth;

pub fn run(path: &Path) -> Result<()> {
    let file = File::options().read(true).custom_flags(libc::O_DIRECT).open(path);
    let mut file = file.with_context(|| path.display().to_string())?;
    // A mapping has the alignment that direct I/O needs.
    let mut buffer = MmapMut::map_anon(64 << 10)?;
    let before = Truth::own()?;
    while file.read(&mut buffer)? > 0 {}
    Truth::own()?.since(&before).report();
    Ok(())
}
