//! `cargo xtask run`: from a checkout to a result in one command.

use std::env;
use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{cargo, sudo};

/// First arguments that need no root. Under sudo, the files that they write would belong to root.
const UNPRIVILEGED: [&str; 11] = [
    "-h",
    "--help",
    "help",
    "-V",
    "--version",
    "list",
    "import",
    "report",
    "query",
    "compare",
    "export",
];

pub fn exec(sh: &Shell, mut arguments: Vec<OsString>) -> Result<ExitCode> {
    let built = cargo::build(cargo::binaries(sh, "release"))?;
    let trident = built.binary("trident-bpf")?;
    if arguments.is_empty() {
        eprintln!("Profiling a small workload. For your own, see `cargo xtask run -- --help`.");
        arguments = vec!["--".into(), built.binary("workload")?.into(), "demo".into()];
    }

    // Paths among the arguments are relative to where the user is.
    sh.change_dir(env::current_dir()?);
    let command = if UNPRIVILEGED.iter().any(|first| arguments[0] == *first) {
        cmd!(sh, "{trident}")
    } else {
        sudo::as_root(sh, trident, &[])
    };
    sudo::exec(command.args(arguments))
}
