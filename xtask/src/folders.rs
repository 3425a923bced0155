//! Where the sources are, and where downloads and big builds are kept.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};

/// The root of the workspace.
pub fn checkout() -> PathBuf {
    // Cargo does not rebuild a checkout that was moved, so the compiled-in path may be stale.
    let mut folder = PathBuf::from(
        env::var_os("CARGO_MANIFEST_DIR").unwrap_or_else(|| env!("CARGO_MANIFEST_DIR").into()),
    );
    folder.pop();
    folder
}

/// The project's part of the user's cache folder.
pub fn cache() -> Result<PathBuf> {
    let folder = env::var_os("XDG_CACHE_HOME")
        .filter(|folder| !folder.is_empty())
        .map(PathBuf::from)
        .or_else(|| env::home_dir().map(|home| home.join(".cache")))
        .context("found no cache folder; set HOME or XDG_CACHE_HOME")?
        .join("trident-bpf");
    fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    Ok(folder)
}

/// The cache's folder `name`, which `fill` makes the first time that it is asked for.
///
/// The folder appears complete or not at all, so an interrupted or concurrent run does no harm.
pub fn cached(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let cache = cache()?;
    let folder = cache.join(name);
    if !folder.exists() {
        let scratch = tempfile::tempdir_in(&cache)?;
        let draft = scratch.path().join(name);
        fs::create_dir(&draft)?;
        fill(&draft)?;
        if let Err(error) = fs::rename(&draft, &folder)
            && !folder.exists()
        {
            return Err(error).with_context(|| format!("cannot create {}", folder.display()));
        }
    }
    Ok(folder)
}
