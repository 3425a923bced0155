//! Formatting, licences, clippy, shellcheck and the page's script, with every warning an error.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{cycles, debian, ebpf, licences, page};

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
    ebpf::clippy(sh)
}
