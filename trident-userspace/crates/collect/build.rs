//! Builds the MPI wrapper, which is embedded in the binary.

use std::error::Error;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use trident_mpi::WRAPPER_FILE;
use trident_mpi::functions::{self, Kind};
use trident_mpi::signature::Signature;

/// The wrapper is optimised in every profile, and takes none of the binary's flags. The lints are
/// the workspace's, and apply when the compiler is clippy.
const FLAGS: &str = "--crate-name trident_mpi --crate-type cdylib --edition 2024 --cfg wrapper \
    -Copt-level=3 -Ccodegen-units=1 -Clto=fat -Cpanic=abort -Cforce-unwind-tables=yes \
    -Cstrip=debuginfo -Clink-arg=-nostartfiles -Clink-arg=-Wl,-Bsymbolic,--hash-style=gnu \
    -Dunsafe_code -Wclippy::pedantic -Wclippy::undocumented_unsafe_blocks \
    -Aclippy::must_use_candidate";

fn main() -> Result<(), Box<dyn Error>> {
    let (out, source) =
        (PathBuf::from(env::var("OUT_DIR")?), Path::new("../../../trident-mpi/src"));
    println!("cargo::rerun-if-changed={}", source.display());
    println!("cargo::rerun-if-env-changed=RUSTC_WORKSPACE_WRAPPER");
    let exports = out.join("exports.rs");
    fs::write(&exports, write_exports()?)?;

    let linter = env::var_os("RUSTC_WORKSPACE_WRAPPER").filter(|own| !own.is_empty());
    let mut words = linter.into_iter().chain(env::var_os("RUSTC"));
    let mut rustc = Command::new(words.next().ok_or("RUSTC is not set")?);
    rustc.args(words).args(FLAGS.split_whitespace()).args(["--target", &env::var("TARGET")?]);
    rustc.args(linker().map(|linker| format!("-Clinker={linker}")));
    rustc.arg(source.join("lib.rs")).arg("-o").arg(out.join(WRAPPER_FILE));
    if rustc.env("TRIDENT_MPI_EXPORTS", exports).status()?.success() {
        return Ok(());
    }
    Err("the MPI wrapper did not compile".into())
}

fn linker() -> Option<String> {
    let flags = env::var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    let given = flags.split('\x1f').find_map(|flag| flag.strip_prefix("-Clinker="));
    given.map(str::to_owned).or_else(|| env::var("RUSTC_LINKER").ok())
}

/// Each function is also exported under its `PMPI_` name, which Fortran's bindings call. A function
/// that may have a form with large counts is exported with the suffix `_c` too.
fn write_exports() -> Result<String, Box<dyn Error>> {
    let (mut names, mut table, mut stubs) = (String::new(), Vec::new(), String::new());
    for function in functions::all() {
        let path = if function.kind == Kind::Poll { "poll" } else { "call" };
        let has_counts = !matches!(function.kind, Kind::Poll | Kind::Wait | Kind::Lifetime);
        let large = has_counts.then_some(("_c", Signature::LARGE));
        for (suffix, flag) in [("", 0)].into_iter().chain(large) {
            let name = format!("P{function}{suffix}");
            for skipped in [1, 0] {
                let (name, number) = (&name[skipped..], table.len());
                let (signature, name_at) = (function.signature.0 | flag, names.len() + skipped);
                let arguments = function.arguments;
                table.push(format!(
                    "Export {{ signature: Signature({signature}), name_at: {name_at}, arguments: {arguments} }}"
                ));
                let attribute = format!("#[unsafe(export_name = {name:?})]");
                writeln!(stubs, "arch::stub!({attribute} stub_{number}, {path:?}, {number});")?;
            }
            write!(names, "{name}\0")?;
        }
    }
    Ok(format!(
        "static NAMES: &[u8] = b{names:?};
        #[allow(clippy::unreadable_literal)]
        static EXPORTS: [Export; {}] = [{}];
        {stubs}",
        table.len(),
        table.join(",\n")
    ))
}
