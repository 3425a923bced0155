//! `cargo xtask dist`: a .deb, an .rpm and a tarball of the same files, for this architecture.

mod formats;
mod glibc;
pub mod notices;
mod tree;

use std::path::PathBuf;

use anyhow::Result;
use xshell::Shell;

pub use formats::deb;
pub use glibc::compile;
pub use tree::Tree;

use crate::{debian, folders};

/// What [`compile`] needs on this machine.
pub const PACKAGES: [&str; 2] = ["binutils", "python3-venv"];

#[derive(clap::Args)]
pub struct Options {
    /// The cargo profile
    #[arg(long, default_value = "release")]
    profile: String,
}

fn folder() -> PathBuf {
    folders::checkout().join("target/dist")
}

pub fn run(sh: &Shell, options: &Options) -> Result<()> {
    debian::install(sh, &[&PACKAGES[..], &["rpm"]].concat())?;
    let built = compile(sh, &options.profile, &[])?;
    let tree = Tree::new(sh, built.binary("trident-bpf")?)?;
    for format in [formats::deb, formats::rpm, formats::tarball] {
        println!("{}", format(sh, &tree, &folder())?.display());
    }
    Ok(())
}
