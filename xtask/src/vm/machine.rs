//! What a guest is: its processor, kernel and cgroup layout.

use std::env;
use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::ValueEnum;
use xshell::Shell;

use crate::debian;
use crate::spelling::name;

#[derive(Clone, Copy, clap::Args)]
pub struct Machine {
    /// The processor; arm64 has an emulated PMU, whose counts are exact with one CPU
    #[arg(long, default_value = "arm64")]
    pub arch: Arch,
    /// Which of Debian's cloud kernels to boot
    #[arg(long, default_value = "6.12")]
    pub kernel: Kernel,
    /// The number of CPUs
    #[arg(long, default_value_t = 1)]
    pub cpus: u16,
    /// What is mounted under /sys/fs/cgroup
    #[arg(long, default_value = "v2")]
    pub cgroups: Cgroups,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Arch {
    #[value(alias = "aarch64")]
    Arm64,
    #[value(alias = "x86_64")]
    X86,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Kernel {
    #[value(name = "6.1")]
    Linux6_1,
    #[value(name = "6.12")]
    Linux6_12,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Cgroups {
    V1,
    V2,
    Hybrid,
}

impl Cgroups {
    /// The kernel parameters that have systemd mount them so.
    pub fn for_systemd(self) -> &'static str {
        match self {
            Self::V1 => {
                "systemd.unified_cgroup_hierarchy=0 systemd.legacy_systemd_cgroup_controller=1"
            }
            Self::V2 => "systemd.unified_cgroup_hierarchy=1",
            Self::Hybrid => "systemd.unified_cgroup_hierarchy=0",
        }
    }
}

impl Arch {
    /// Its name to Rust, GCC and QEMU.
    pub fn gnu(self) -> &'static str {
        match self {
            Self::Arm64 => "aarch64",
            Self::X86 => "x86_64",
        }
    }

    pub fn debian(self) -> &'static str {
        match self {
            Self::Arm64 => "arm64",
            Self::X86 => "amd64",
        }
    }

    pub fn is_foreign(self) -> bool {
        self.gnu() != env::consts::ARCH
    }

    /// The packages that building for such a guest, and running it, need on this machine.
    pub fn packages(self) -> Vec<&'static str> {
        let (qemu, cross_compiler) = match self {
            Self::Arm64 => ("qemu-system-arm", ["gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross"]),
            Self::X86 => ("qemu-system-x86", ["gcc-x86-64-linux-gnu", "libc6-dev-amd64-cross"]),
        };
        let mut packages = vec![qemu, "cpio"];
        if self.is_foreign() {
            packages.extend(cross_compiler);
        }
        packages
    }
}

impl Machine {
    /// The kernel's image, downloaded when first needed.
    pub fn vmlinuz(self, sh: &Shell) -> Result<PathBuf> {
        let architecture = self.arch.debian();
        let package = match self.kernel {
            Kernel::Linux6_1 => format!("linux-image-cloud-{architecture}"),
            Kernel::Linux6_12 => format!("linux-image-6.12-cloud-{architecture}"),
        };
        let boot = debian::unpacked(sh, &package, architecture)?.join("boot");
        // The plain name means 6.1 only in Debian 12.
        let start = format!("vmlinuz-{}.", name(&self.kernel));
        let found = sh.read_dir(&boot)?.into_iter().find(|file| {
            file.file_name().is_some_and(|name| name.to_string_lossy().starts_with(&start))
        });
        found.with_context(|| {
            format!("found no {start}* in {}; guests need Debian 12's kernels", boot.display())
        })
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (arch, kernel, cgroups) = (name(&self.arch), name(&self.kernel), name(&self.cgroups));
        write!(f, "--arch {arch} --kernel {kernel} --cpus {} --cgroups {cgroups}", self.cpus)
    }
}
