//! Installs packages from conda-forge. It needs micromamba on the `PATH`.

use std::path::Path;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

/// [`install`] puts a package's files in this subfolder.
pub const PREFIX: &str = "conda";

pub fn install(sh: &Shell, package: &str, version: &str, folder: &Path) -> Result<()> {
    cmd!(sh, "micromamba create --yes --quiet --no-deps --prefix {folder}/{PREFIX}")
        .args(["--channel", "conda-forge", &format!("{package}={version}")])
        .run()
        .with_context(|| format!("micromamba could not install {package}"))
}

pub fn is_available(sh: &Shell) -> bool {
    cmd!(sh, "micromamba --version").quiet().ignore_stdout().run().is_ok()
}

/// Installs `packages` and their dependencies at `prefix`, unless they are there. An environment
/// cannot be moved, so it is made in place, and a marker file records that it is complete.
pub fn environment(sh: &Shell, packages: &[&str], prefix: &Path) -> Result<()> {
    let (mark, wanted) = (prefix.join("installed"), packages.join(" "));
    if sh.read_file(&mark).is_ok_and(|installed| installed == wanted) {
        return Ok(());
    }
    sh.remove_path(prefix)?;
    cmd!(
        sh,
        "micromamba create --yes --quiet --prefix {prefix} --channel conda-forge {packages...}"
    )
    .run()
    .with_context(|| format!("micromamba could not install {wanted}"))?;
    Ok(sh.write_file(mark, wanted)?)
}
