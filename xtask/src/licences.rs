//! Checks the dependencies against `deny.toml`, with cargo-deny.

use std::path::PathBuf;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{conda, dist, folders};

const VERSION: &str = "0.19.0";

/// Skips the check unless cargo-deny is in the cache or on conda-forge: compiling it takes minutes.
pub fn check_if_quick(sh: &Shell) -> Result<()> {
    match prebuilt(sh) {
        Ok(folder) => run(sh, folder),
        Err(error) => {
            eprintln!(
                "Skipped the licences: {error:#}. `cargo xtask accept licences` checks them."
            );
            Ok(())
        }
    }
}

/// Also checks the notices that the packages carry.
pub fn check(sh: &Shell) -> Result<()> {
    let compiled = |_| {
        folders::cached(&cached_name(), |folder| {
            let root = folder.join(conda::PREFIX);
            Ok(cmd!(sh, "cargo install --locked --root {root} cargo-deny@{VERSION}").run()?)
        })
    };
    run(sh, prebuilt(sh).or_else(compiled)?)?;
    dist::notices::check(sh)
}

fn cached_name() -> String {
    format!("cargo-deny-{VERSION}")
}

fn prebuilt(sh: &Shell) -> Result<PathBuf> {
    folders::cached(&cached_name(), |folder| conda::install(sh, "cargo-deny", VERSION, folder))
}

fn run(sh: &Shell, mut folder: PathBuf) -> Result<()> {
    folder.push(conda::PREFIX);
    Ok(cmd!(sh, "{folder}/bin/cargo-deny --locked check licenses bans sources").run()?)
}
