//! What a guest is: its processor, kernel and cgroup layout.

use std::path::PathBuf;
use std::{env, fmt};

use anyhow::{Context, Result};
use clap::ValueEnum;
use clap::builder::ArgPredicate;
use xshell::Shell;

use crate::debian;
use crate::spelling::name;

#[derive(Clone, Copy, clap::Args)]
pub struct Machine {
    /// The processor; arm64 has an emulated PMU, whose counts are exact with one CPU
    #[arg(long, default_value = "arm64", default_value_if("rig", ArgPredicate::IsPresent, "x86"))]
    pub arch: Arch,
    /// Which of Debian's kernels to boot
    #[arg(long, default_value = "6.12")]
    pub kernel: Kernel,
    /// The number of CPUs
    #[arg(long, default_value_t = 1)]
    pub cpus: u16,
    /// What is mounted under /sys/fs/cgroup
    #[arg(long, default_value = "v2")]
    pub cgroups: Cgroups,
    /// Simulate this server's PMU, for Linux's own drivers; implies --arch x86
    #[arg(long, value_name = "CPU")]
    pub rig: Option<Rig>,
    /// On the rig, keep time by counting instructions, so that the host's load changes nothing
    #[arg(long, requires = "rig")]
    pub icount: bool,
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
    #[value(name = "5.10")]
    Linux5_10,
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

#[derive(Clone, Copy, ValueEnum)]
pub enum Rig {
    /// AMD Zen 4: 6 counters, memory controllers, data fabric and RAPL
    Genoa,
    /// Intel Skylake-SP: 4 general counters, memory controllers, I/O stacks and RAPL
    Skylake,
    /// Intel Sapphire Rapids: 8 general counters and RAPL
    SapphireRapids,
}

impl Rig {
    /// The guest that the tests and the benchmark use.
    pub fn machine(self) -> Machine {
        let plain = Machine::new(Arch::X86, Kernel::Linux6_12, 2, Cgroups::V2);
        Machine { rig: Some(self), icount: true, ..plain }
    }
}

impl Cgroups {
    /// The kernel parameters that make systemd mount this layout.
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
    /// The name that Rust, GCC and QEMU use.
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
    pub fn new(arch: Arch, kernel: Kernel, cpus: u16, cgroups: Cgroups) -> Self {
        Self { arch, kernel, cpus, cgroups, rig: None, icount: false }
    }

    /// The files of the kernel's package, downloaded when first needed.
    pub fn kernel_files(self, sh: &Shell) -> Result<PathBuf> {
        let architecture = self.arch.debian();
        // The cloud kernels are smaller, but lack the drivers for uncore and RAPL.
        let flavour = if self.rig.is_some() { "" } else { "cloud-" };
        let package = |series| format!("linux-image-{series}{flavour}{architecture}");
        match self.kernel {
            Kernel::Linux5_10 => debian::unpacked_from_11(sh, &[&package("")], architecture),
            Kernel::Linux6_1 => debian::unpacked(sh, &package(""), architecture),
            Kernel::Linux6_12 => debian::unpacked(sh, &package("6.12-"), architecture),
        }
    }

    pub fn vmlinuz(self, sh: &Shell) -> Result<PathBuf> {
        let boot = self.kernel_files(sh)?.join("boot");
        // The package without a series in its name is 6.1 only in Debian 12, so check the version.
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
        write!(f, "--arch {arch} --kernel {kernel} --cpus {} --cgroups {cgroups}", self.cpus)?;
        if let Some(rig) = &self.rig {
            write!(f, " --rig {}{}", name(rig), if self.icount { " --icount" } else { "" })?;
        }
        Ok(())
    }
}
