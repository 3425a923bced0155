//! Builds the kernel programs into the objects that are committed and embedded in the binary.
//!
//! The same sources, rustc and linker give the same bytes on any machine, so that comparing
//! bytes tells whether a committed object is stale.

mod elf;
pub mod wrapper;

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::{cargo, rust_std};

const TARGET: &str = "bpfel-unknown-none";
const ARCHITECTURES: [&str; 2] = ["x86_64", "aarch64"];
const OBJECTS: &str = "trident-userspace/bpf";
/// Names the rustc that built the committed objects.
const BUILT_BY: &str = "trident-userspace/bpf/rustc-version";
/// The last release that uses rustc's own LLVM rather than the system's.
const LINKER_VERSION: &str = "0.10.4";

/// Rebuilds the committed objects.
pub fn update(sh: &Shell) -> Result<()> {
    for architecture in ARCHITECTURES {
        let (path, object) = (committed(architecture), build(sh, architecture)?);
        // Writing the same bytes again would make cargo rebuild the binary.
        if sh.read_binary_file(&path).is_ok_and(|old| old == object) {
            eprintln!("{} is up to date.", path.display());
        } else {
            sh.write_file(&path, &object)?;
            eprintln!("Wrote {} ({} bytes).", path.display(), object.len());
        }
    }
    Ok(sh.write_file(BUILT_BY, rustc_version(sh)? + "\n")?)
}

/// Fails unless the committed objects are what the sources build.
pub fn check(sh: &Shell) -> Result<()> {
    const REMEDY: &str = "run `cargo xtask build-ebpf` and commit the result";
    let (theirs, ours) = (sh.read_file(BUILT_BY).context(REMEDY)?, rustc_version(sh)?);
    let theirs = theirs.trim();
    ensure!(
        theirs == ours,
        "cannot check the BPF objects: {theirs} built them, and this is {ours}, whose output \
         differs; use the same rustc, or {REMEDY}"
    );
    for architecture in ARCHITECTURES {
        let path = committed(architecture);
        ensure!(
            sh.read_binary_file(&path).context(REMEDY)? == build(sh, architecture)?,
            "{} is stale: its sources have changed; {REMEDY}",
            path.display()
        );
    }
    eprintln!("The committed BPF objects are up to date.");
    Ok(())
}

/// Lints the kernel programs as they are compiled: for BPF.
pub fn clippy(sh: &Shell) -> Result<()> {
    Ok(cargo_for_bpf(sh, "clippy", ARCHITECTURES[0])?.args(["--", "-D", "warnings"]).run()?)
}

fn committed(architecture: &str) -> PathBuf {
    Path::new(OBJECTS).join(format!("{architecture}.o"))
}

fn rustc_version(sh: &Shell) -> Result<String> {
    Ok(cmd!(sh, "rustc --version").read()?)
}

fn build(sh: &Shell, architecture: &str) -> Result<Vec<u8>> {
    let _path = put_linker_on_path(sh)?;
    let built = cargo::build(cargo_for_bpf(sh, "build", architecture)?)?;
    let linked = fs::read(built.binary("trident-ebpf")?)?;
    elf::refuse_new_atomics(&linked)?;
    elf::strip_dwarf(&linked).context("cannot strip the BPF object")
}

fn cargo_for_bpf<'a>(sh: &'a Shell, subcommand: &str, architecture: &str) -> Result<Cmd<'a>> {
    let flags = [
        &format!("--cfg=bpf_target_arch=\"{architecture}\""),
        // v3 adds 32-bit registers, whose bounds the oldest supported verifiers lose track of.
        "-Ctarget-cpu=v2",
        "-Clink-arg=--btf",
    ];
    let cargo = cmd!(sh, "cargo {subcommand} --locked --package trident-ebpf --features programs")
        .args(["--profile", "bpf", "--target", TARGET])
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .env("CARGO_INCREMENTAL", "0");
    rust_std::build_std(sh, wrapper::wrap(cargo)?, "core")
}

/// Installs the linker in the cache, unless the right version is on the `PATH` already.
fn put_linker_on_path(sh: &Shell) -> Result<Option<xshell::PushEnv<'_>>> {
    let found = cmd!(sh, "bpf-linker --version").ignore_stderr().read();
    if found.is_ok_and(|version| version == format!("bpf-linker {LINKER_VERSION}")) {
        return Ok(None);
    }
    let bin = cargo::install(sh, "bpf-linker", LINKER_VERSION, &[])?;
    let rest = sh.var_os("PATH").unwrap_or_default();
    let path = env::join_paths([bin].into_iter().chain(env::split_paths(&rest)))?;
    Ok(Some(sh.push_env("PATH", path)))
}
