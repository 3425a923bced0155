//! Rust's standard library for another target: prebuilt, or compiled from its source.

use std::path::Path;

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use crate::{conda, folders};

/// Where both rustup and conda-forge put the source, below their own root.
const LIBRARY: &str = "lib/rustlib/src/rust/library";
/// The only way to tell cargo of a source outside the sysroot.
const SOURCE_ROOT: &str = "__CARGO_TESTS_ONLY_SRC_ROOT";

/// Returns whether the standard library for `target` is there, or rustup could install it.
pub fn install_prebuilt(sh: &Shell, target: &str) -> Result<bool> {
    let folder = cmd!(sh, "rustc --print target-libdir --target {target}").read()?;
    Ok(sh.path_exists(folder) || cmd!(sh, "rustup target add {target}").run().is_ok())
}

/// Makes `cargo` build these `crates` of the standard library, and installs its source if needed.
pub fn build_std<'a>(sh: &Shell, cargo: Cmd<'a>, crates: &str) -> Result<Cmd<'a>> {
    let cargo = cargo.arg(format!("-Zbuild-std={crates}")).env("RUSTC_BOOTSTRAP", "1");
    let sysroot = cmd!(sh, "rustc --print sysroot").read()?;
    if sh.var_os(SOURCE_ROOT).is_some() || Path::new(&sysroot).join(LIBRARY).exists() {
        return Ok(cargo);
    }

    let version = cmd!(sh, "rustc --version").read()?;
    let version = version.split(' ').nth(1).context("rustc gave no version")?;
    let name = format!("rust-src-{version}");
    if !folders::cache()?.join(&name).exists() {
        eprintln!("Installing the source of Rust's standard library (rust-src).");
        if cmd!(sh, "rustup component add rust-src").run().is_ok() {
            return Ok(cargo);
        }
    }
    let folder = folders::cached(&name, |folder| {
        conda::install(sh, "rust-src", version, folder).context("rustup could not install rust-src")
    })?;
    Ok(cargo.env(SOURCE_ROOT, folder.join(conda::PREFIX).join(LIBRARY)))
}
