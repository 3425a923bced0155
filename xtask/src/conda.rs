//! Packages from conda-forge, for those who have micromamba.

use std::path::Path;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

/// Where a package's files are, in the folder that it was installed in.
pub const PREFIX: &str = "conda";

pub fn install(sh: &Shell, package: &str, version: &str, folder: &Path) -> Result<()> {
    cmd!(sh, "micromamba create --yes --quiet --no-deps --prefix {folder}/{PREFIX}")
        .args(["--channel", "conda-forge", &format!("{package}={version}")])
        .run()
        .with_context(|| format!("micromamba could not install {package}"))
}
