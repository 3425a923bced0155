//! Stands between cargo and rustc, to keep this machine's paths out of the BPF objects.
//!
//! Remapping paths is not enough: cargo hashes the location of the standard library and the
//! host's triple into `-C metadata`, and rustc hashes that into every symbol's name.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use xshell::Cmd;

const CALLED_AS_WRAPPER: &str = "TRIDENT_XTASK_WRAPS_RUSTC";

/// Makes `cargo` call this program in place of rustc.
pub fn wrap(cargo: Cmd) -> Result<Cmd> {
    Ok(cargo.env("RUSTC_WRAPPER", env::current_exe()?).env(CALLED_AS_WRAPPER, "1"))
}

pub fn is_called() -> bool {
    env::var_os(CALLED_AS_WRAPPER).is_some()
}

/// Replaces this process by the rustc that cargo asked for. Returns only on failure.
pub fn exec_rustc() -> Result<ExitCode> {
    let mut arguments: Vec<OsString> = env::args_os().skip(1).collect();
    let for_bpf = arguments.iter().any(|argument| argument == super::TARGET);
    let metadata =
        arguments.iter_mut().find(|argument| argument.as_encoded_bytes().starts_with(b"metadata="));
    if let Some(metadata) = metadata
        && for_bpf
    {
        let package = format!("{}-{}", env::var("CARGO_PKG_NAME")?, env::var("CARGO_PKG_VERSION")?);
        *metadata = format!("metadata={package}").into();

        // Cargo compiles our own package from the checkout's root, and any other from the
        // package's. The linker runs in the checkout too, so it finds our sources under "." and
        // copies their lines into BTF, for the verifier's log. It finds no other crate's.
        let ours = env::var_os("CARGO_PRIMARY_PACKAGE").is_some();
        arguments.push(remap(env::current_dir()?.into(), if ours { "." } else { &package }));
        if !ours {
            arguments.extend(env::var_os("CARGO_MANIFEST_DIR").map(|from| remap(from, &package)));
        }
        arguments.extend(env::var_os("OUT_DIR").map(|from| remap(from, &format!("{package}/out"))));
    }
    let (rustc, arguments) = arguments.split_first().context("cargo named no rustc")?;
    Err(Command::new(rustc).args(arguments).exec()).context("cannot run rustc")
}

fn remap(from: OsString, to: &str) -> OsString {
    ["--remap-path-prefix=".into(), from, "=".into(), OsString::from(to)].into_iter().collect()
}
