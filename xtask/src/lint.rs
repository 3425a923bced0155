//! `cargo xtask lint`: the checks that run no test. Every warning is an error.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::{cycles, debian, ebpf, licences, page, rust_std};

const SCRIPTS: &[&str] = &[
    ".ci/run",
    "dist/htcondor/summary",
    "dist/package/installed.sh",
    "dist/package/removing.sh",
    "dist/prometheus/make-token",
    "dist/slurm/epilog",
    "dist/slurm/prolog",
    "tests/programs/launch.sh",
    "xtask/src/bench/instructions.sh",
    "xtask/src/bench/registers.sh",
    "xtask/src/vm/init.sh",
    "xtask/src/vm/node-init.sh",
];

pub fn everything(sh: &Shell) -> Result<()> {
    debian::install(sh, &["shellcheck"])?;
    cmd!(sh, "shellcheck {SCRIPTS...}").run()?;
    cycles::check(sh)?;
    page::lint(sh)?;
    licences::check_if_quick(sh)?;
    cmd!(sh, "cargo fmt --all --check").run()?;
    cmd!(sh, "cargo clippy --locked --workspace --all-targets -- -D warnings").run()?;
    check_portable_crates(sh)?;
    ebpf::clippy(sh)
}

/// The crates that read, analyse and render recordings must not depend on Linux.
fn check_portable_crates(sh: &Shell) -> Result<()> {
    const TARGET: &str = "aarch64-apple-darwin";
    ensure!(rust_std::install_prebuilt(sh, TARGET)?, "rustup could not install {TARGET}");
    let packages = ["core", "files", "store", "render"].map(|name| format!("-ptrident-{name}"));
    Ok(cmd!(sh, "cargo check --locked --target {TARGET} {packages...}").run()?)
}
