//! The licences and notices of other people's code in the binary, which must be passed on with it.
//!
//! cargo-about finds the crates and the texts of their licences, as `dist/about.toml` and
//! `dist/about.hbs` tell it to. This module adds what cargo-about does not know of: Rust's standard
//! library, the page's vendored scripts, and files such as the `NOTICE` that Apache-2.0 asks for.

use std::fmt::Write;
use std::path::Path;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::cargo;

const CARGO_ABOUT: &str = "0.9.3";
const VENDORED: &str = "trident-userspace/crates/render/src/html/vendor";
const INTRODUCTION: &str = "trident-bpf holds the code below, and Rust's standard library \
    (LICENSE-RUST.html).\nSQLite, which libsqlite3-sys holds, is in the public domain.\n";
/// The template follows this with the path of a crate's manifest. The line is replaced by the
/// crate's files whose names begin with one of [`NOTICES`].
const PLACEHOLDER: &str = "@notices ";
const NOTICES: [&str; 3] = ["COPYRIGHT", "LICENSE-THIRD-PARTY", "NOTICE"];

/// Writes `LICENSE-RUST.html` and `LICENSE-THIRD-PARTY` into `folder`.
pub fn write(sh: &Shell, folder: &Path) -> Result<()> {
    let sysroot = cmd!(sh, "rustc --print sysroot").read()?;
    let library = Path::new(&sysroot).join("share/doc/rust/COPYRIGHT-library.html");
    sh.copy_file(library, folder.join("LICENSE-RUST.html"))?;

    let mut text = INTRODUCTION.to_owned();
    for vendored in sh.read_dir(VENDORED)? {
        let name = vendored.file_name().unwrap_or_default().display();
        write!(text, "\n======== {name} ========\n{}", sh.read_file(vendored.join("LICENSE"))?)?;
    }
    let about = cargo::install(sh, "cargo-about", CARGO_ABOUT, &["--features=cli"])?;
    cmd!(sh, "cargo fetch --locked").run()?;
    for package in ["trident-userspace", "trident-ebpf"] {
        let generate = cmd!(sh, "{about}/cargo-about generate --frozen --fail --all-features")
            .args(["--config", "dist/about.toml", "dist/about.hbs"])
            .arg(format!("--manifest-path={package}/Cargo.toml"));
        for line in generate.read()?.lines() {
            match line.strip_prefix(PLACEHOLDER) {
                Some(manifest) => append_notices(sh, manifest.as_ref(), &mut text)?,
                None => writeln!(text, "{line}")?,
            }
        }
    }
    Ok(sh.write_file(folder.join("LICENSE-THIRD-PARTY"), text)?)
}

fn append_notices(sh: &Shell, manifest: &Path, text: &mut String) -> Result<()> {
    for file in sh.read_dir(manifest.with_file_name(""))? {
        let name = file.file_name().unwrap_or_default().to_string_lossy().to_uppercase();
        if NOTICES.iter().any(|start| name.starts_with(start)) {
            writeln!(text, "---- {name} ----\n{}", sh.read_file(file)?)?;
        }
    }
    Ok(())
}

/// Fails unless the files have one notice of each kind. It is no unit test because it needs
/// cargo-about, which takes minutes to compile.
pub fn check(sh: &Shell) -> Result<()> {
    let folder = sh.create_temp_dir()?;
    write(sh, folder.path())?;
    let read = |name| sh.read_file(folder.path().join(name));
    let text = read("LICENSE-RUST.html")? + &read("LICENSE-THIRD-PARTY")?;
    for (kind, notice) in [
        ("the standard library", "Rust Standard Library"),
        ("uPlot", "Leon Sorokin"),
        ("a NOTICE file", "Apache Arrow"),
        ("code that a crate has copied", "Julien Schmidt"),
        ("iced-x86, which has no licence file", "2018-present iced project"),
        ("chrono", "Copyright (c) 2014, Kang Seonghoon"),
        ("libm", "Rich Felker"),
        ("the kernel programs", "= aya-ebpf v"),
    ] {
        ensure!(text.contains(notice), "the notices leave out {kind}: found no {notice:?}");
    }
    for unwanted in ["= xshell v", "= libfuzzer-sys v", "= trident-", PLACEHOLDER] {
        ensure!(!text.contains(unwanted), "the notices should not have {unwanted:?}");
    }
    Ok(())
}
