//! Runs programs as root.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

/// sudo clears the environment. The variables whose names have these prefixes are passed on.
const KEPT: [&str; 3] = ["TRIDENT_", "RUST_", "NO_COLOR"];

/// A command that runs `program` as root: through sudo, unless we are root already.
///
/// `variables` are added to its environment.
pub fn as_root<'a>(
    sh: &'a Shell,
    program: impl AsRef<Path>,
    variables: &[(&str, &OsStr)],
) -> Cmd<'a> {
    let program = program.as_ref();
    if rustix::process::geteuid().is_root() {
        return cmd!(sh, "{program}").envs(variables.iter().copied());
    }
    let kept = std::env::vars_os()
        .filter(|(name, _)| KEPT.iter().any(|start| name.to_string_lossy().starts_with(start)));
    let added = variables.iter().map(|&(name, value)| (name.into(), value.to_owned()));
    let settings = kept
        .chain(added)
        .map(|(name, value)| [name, "=".into(), value].into_iter().collect::<OsString>());
    cmd!(sh, "sudo env {settings...} {program}")
}

/// Replaces this process by `command`, which then gets our signals. Returns only on failure.
pub fn exec(command: Cmd) -> Result<ExitCode> {
    let shown = command.to_string();
    Err(Command::from(command).exec()).with_context(|| format!("cannot run `{shown}`"))
}
