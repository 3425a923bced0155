//! Guests: real kernels under QEMU, for an emulated PMU and for whatever would change a host.

mod image;
mod machine;
mod qemu;

use std::path::{self, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use xshell::Shell;

pub use image::Image;
pub use machine::{Arch, Cgroups, Kernel, Machine};
pub use qemu::boot;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    machine: Machine,
    /// Copy a file or folder into the guest (repeatable)
    #[arg(long, value_name = "HERE:THERE", value_parser = parse_copy)]
    copy: Vec<(PathBuf, PathBuf)>,
    /// Stop the guest, and fail, after this long
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    timeout: u64,
    /// What to run, as root; trident-bpf, workload, guest (the tests) and busybox are on PATH
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

fn parse_copy(text: &str) -> Result<(PathBuf, PathBuf)> {
    let (here, there) = text.rsplit_once(':').context("expected two paths with a colon between")?;
    Ok((path::absolute(here)?, there.into()))
}

/// Runs the command in a new guest, and returns its exit status.
pub fn run(sh: &Shell, options: &Options) -> Result<u8> {
    let image = Image::new(sh, options.machine.arch)?;
    for (here, there) in &options.copy {
        image.add(sh, here, there)?;
    }
    let script = shlex::try_join(options.command.iter().map(String::as_str))?;
    boot(sh, options.machine, &image, &script, Duration::from_secs(options.timeout))
}
