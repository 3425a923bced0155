//! Links for an older C library than this machine's, against the stubs that come with Zig.

use std::env::consts::ARCH;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::cargo::{self, Built};
use crate::folders;

/// The version of glibc in `AlmaLinux` 8.
pub const OLDEST: &str = "2.28";
const TOOLS: [&str; 2] = ["cargo-zigbuild==0.24.1", "ziglang==0.17.1"];

/// Builds trident-bpf, the workloads and the `further` targets.
pub fn compile(sh: &Shell, profile: &str, further: &[&str]) -> Result<Built> {
    let tools = folders::cache()?.join("zig");
    cmd!(sh, "python3 -m venv {tools}").run()?;
    cmd!(sh, "{tools}/bin/pip install --quiet --disable-pip-version-check").args(TOOLS).run()?;
    let cargo = cmd!(sh, "{tools}/bin/cargo-zigbuild zigbuild --locked --profile {profile}")
        .args(["--target", &format!("{ARCH}-unknown-linux-gnu.{OLDEST}")])
        .args(["-p", "trident-userspace", "-p", "trident-tests", "--bins"])
        .args(further)
        .arg("--target-dir")
        .arg(super::folder())
        .env("CARGO_ZIGBUILD_PYTHON_PATH", tools.join("bin/python3"));
    let built = cargo::build(cargo)?;
    check(sh, built.binary("trident-bpf")?)?;
    Ok(built)
}

fn check(sh: &Shell, binary: &Path) -> Result<()> {
    let listing = cmd!(sh, "readelf --version-info --wide {binary}").read()?;
    let newest = newest_version(&listing).context("the binary names no version of glibc")?;
    ensure!(numbers(newest) <= numbers(OLDEST), "the binary needs glibc {newest}, not {OLDEST}");
    eprintln!("The newest version of glibc that the binary names is {newest}.");
    Ok(())
}

fn newest_version(listing: &str) -> Option<&str> {
    let versions = listing.split_whitespace().filter_map(|word| word.strip_prefix("GLIBC_"));
    versions.max_by_key(|version| numbers(version))
}

/// A version with a name, such as `ABI_DT_RELR`, is newer than any that we link for.
fn numbers(version: &str) -> Vec<u32> {
    version.split('.').map(|part| part.parse().unwrap_or(u32::MAX)).collect()
}

#[cfg(test)]
mod tests {
    use super::newest_version;

    #[test]
    fn versions_are_compared_as_numbers() {
        let listing = "Name: GLIBC_2.3.4  Flags: none\n Name: GLIBC_2.34\n Name: GLIBC_2.9 GCC_3.0";
        assert_eq!(newest_version(listing), Some("2.34"));
        assert_eq!(newest_version("GLIBC_ABI_DT_RELR GLIBC_2.17"), Some("ABI_DT_RELR"));
    }
}
