//! Guests: real kernels under QEMU, for an emulated PMU and for whatever would change a host.

mod image;
mod machine;
pub mod mpi;
pub mod node;
mod qemu;
pub mod rig;

use std::path::{self, Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use xshell::Shell;

pub use image::Image;
pub use machine::{Arch, Cgroups, Kernel, Machine, Rig};
pub use qemu::boot;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    machine: Machine,
    /// Boot this Debian, with systemd, schedulers and /root/trident-bpf.deb; needs --arch x86
    #[arg(long, conflicts_with = "rig")]
    debian: Option<node::Debian>,
    /// Add Open MPI, MPICH, and the tests' launch, halo.openmpi and halo.mpich
    #[arg(long, conflicts_with = "debian")]
    mpi: bool,
    /// Copy a file or folder into the guest (repeatable)
    #[arg(long, value_name = "HERE:THERE", value_parser = parse_copy)]
    copy: Vec<(PathBuf, PathBuf)>,
    /// Add this to the kernel's command line
    #[arg(long, value_name = "PARAMETERS", default_value = "")]
    append: String,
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
    let Machine { rig, arch, .. } = options.machine;
    ensure!(rig.is_none() || matches!(arch, Arch::X86), "--rig needs --arch x86");
    let (mut image, root) = match (options.debian, arch) {
        (None, _) if rig.is_some() => (rig::image(sh)?, Path::new("/")),
        (None, arch) => (Image::new(sh, arch)?, Path::new("/")),
        (Some(release), Arch::X86) => (node::image(sh, release)?, Path::new("/node")),
        (Some(_), Arch::Arm64) => bail!("--debian needs --arch x86"),
    };
    if options.mpi {
        mpi::add(sh, &image, arch)?;
    }
    image.parameters.clone_from(&options.append);
    for (here, there) in &options.copy {
        image.add(sh, here, &root.join(there.strip_prefix("/").unwrap_or(there)))?;
    }
    let script = shlex::try_join(options.command.iter().map(String::as_str))?;
    boot(sh, options.machine, &image, &script, Duration::from_secs(options.timeout))
}
