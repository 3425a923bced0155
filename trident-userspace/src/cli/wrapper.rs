//! `mpi-wrapper`: writes the library that a site's jobs preload.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use nix::unistd::Uid;
use trident_collect::sources::mpi::write_wrapper;
use trident_files::destination::{Destination, Missing};

pub fn run(folder: &Path) -> Result<u8> {
    let write = || {
        let destination = Destination::of_folder(folder, Missing::Make(0o755))?;
        let is_safe = !(Uid::effective().is_root() && destination.is_exposed());
        ensure!(is_safe, "others than root could replace it, and so run code in every job");
        write_wrapper(&folder.canonicalize()?)
    };
    let entry =
        write().with_context(|| format!("cannot put the wrapper in {}", folder.display()))?;
    writeln!(std::io::stdout(), "{}", entry.display())?;
    Ok(0)
}
