//! Formatting and clippy, with every warning an error.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::ebpf;

pub fn everything(sh: &Shell) -> Result<()> {
    cmd!(sh, "cargo fmt --all --check").run()?;
    cmd!(sh, "cargo clippy --locked --workspace --all-targets -- -D warnings").run()?;
    ebpf::clippy(sh)
}
