//! The suites: where each one runs, which tests it has, and which Debian packages it needs.

use clap::ValueEnum;

use crate::vm::node::{self, Debian};
use crate::vm::{Arch, Cgroups, Kernel, Rig, rig};

/// What `cargo xtask test`, and therefore CI, runs.
pub const QUICK: &[Suite] =
    &[Suite::Unit, Suite::Pprof, Suite::Host, Suite::OldestKernel, Suite::Skylake];
/// What `cargo xtask accept` runs.
pub const SLOW: &[Suite] = &[
    Suite::Licences,
    Suite::Arm64,
    Suite::Genoa,
    Suite::SapphireRapids,
    Suite::Tickless,
    Suite::CgroupV1,
    Suite::CgroupV2,
    Suite::ManyCpus,
    Suite::Hotplug,
    Suite::Slow,
    Suite::Peer,
    Suite::MpiLong,
    Suite::MpiOthers,
    Suite::MpiSmall,
    Suite::MpiFull,
    Suite::Soak,
    Suite::Fleet,
    Suite::Fuzz,
    Suite::Service,
    Suite::SlurmV1,
    Suite::SlurmV2,
    Suite::Htcondor,
];

/// The programs that tests on the host run.
const HOST_PACKAGES: [&str; 12] = [
    "bpftool",
    "curl",
    "fio",
    "g++",
    "gfortran",
    "git",
    "jq",
    "libc6-dbg",
    "linux-perf",
    "musl-tools",
    "strace",
    "sudo",
];
/// These run a 32-bit program. Unlike gcc-multilib, they can be installed beside a cross compiler.
const PACKAGES_FOR_32_BITS: &[&str] =
    if cfg!(target_arch = "x86_64") { &["libc6-i386"] } else { &[] };
/// These build and run MPI programs, with Open MPI and with MPICH.
pub const MPI_PACKAGES: [&str; 4] = ["libmpich-dev", "libopenmpi-dev", "mpich", "openmpi-bin"];
/// These build the binaries whose symbols the unit tests read.
const SYMBOL_PACKAGES: [&str; 7] =
    ["clang", "dwz", "g++", "gcc-aarch64-linux-gnu", "gfortran", "libc6-dbg", "xz-utils"];
/// Every ignored test on the host is slow, except those that have a suite of their own.
const SLOW_FILTER: &str =
    "--skip stacks::peer:: --skip soak:: --skip mpi::long:: --skip mpi::others::";
pub const DEBIAN_12: &[Kernel] = &[Kernel::Linux6_1, Kernel::Linux6_12];

#[derive(Clone, Copy, ValueEnum)]
pub enum Suite {
    /// Whatever needs no privilege
    Unit,
    /// The binary on this kernel, as root
    Host,
    /// The emulated PMU, in arm64 guests
    Arm64,
    /// Linux 5.10, in an x86 guest
    OldestKernel,
    /// Linux's Intel driver on a simulated Skylake-SP
    Skylake,
    /// Linux's AMD driver on a simulated Genoa
    Genoa,
    /// Linux's Intel driver on a simulated Sapphire Rapids
    SapphireRapids,
    /// Sampling on the simulated Skylake-SP, with a CPU that has no tick
    Tickless,
    /// An MPI program's instructions, in arm64 guests
    MpiSmall,
    /// The same with a billion instructions, five times in each way
    MpiFull,
    /// hpcc and 128 ranks on this kernel, as root
    MpiLong,
    /// Open MPI 5, MPICH 5, the standard ABI, Intel MPI and mpi4py, as root
    MpiOthers,
    /// Pure cgroup v1, in x86 guests
    CgroupV1,
    /// Pure cgroup v2, in x86 guests
    CgroupV2,
    /// 32 CPUs, in x86 guests
    ManyCpus,
    /// CPUs that go offline and return, in x86 guests
    Hotplug,
    /// The long tests on this kernel, as root
    Slow,
    /// Call stacks of Debian's programs beside perf's, as root
    Peer,
    /// 100,000 jobs on this kernel, as root
    Soak,
    /// An exported dataset, read by other SQL engines
    Fleet,
    /// Each parser under libFuzzer, for 45 s or `TRIDENT_FUZZ_SECONDS`
    Fuzz,
    /// An exported profile, read by pprof
    Pprof,
    /// The package's unit under systemd
    Service,
    /// The package and Debian's Slurm under systemd, with cgroup v1
    SlurmV1,
    /// The package and Debian's Slurm under systemd, with cgroup v2
    SlurmV2,
    /// The package and Debian's `HTCondor` under systemd
    Htcondor,
    /// The dependencies' licences and sources, with cargo-deny
    Licences,
}

/// Where and how a suite runs.
pub enum Place {
    CargoDeny,
    Unprivileged,
    Fuzzer,
    /// Unprivileged, with the SQL engines that read exported datasets.
    Engines,
    /// Unprivileged, with pprof.
    Pprof,
    Root {
        ignored: bool,
        /// Whether to test a release build.
        optimised: bool,
    },
    /// As root, with the MPI libraries that Debian does not have.
    OtherMpis,
    /// On each of Debian 12's kernels.
    Guest {
        arch: Arch,
        cpus: u16,
        cgroups: Cgroups,
    },
    /// On the simulated PMU, with these extra kernel parameters.
    Rig(Rig, &'static str),
    /// A guest with MPI and this many CPUs, on each of these kernels.
    Mpi(Arch, u16, &'static [Kernel]),
    /// A guest that boots a whole Debian, with systemd and the schedulers.
    Node(Debian, Kernel, Cgroups),
}

impl Suite {
    /// Where the suite runs, and the filter that selects its tests.
    pub fn definition(self) -> (Place, &'static str) {
        let guest = |arch, cpus, cgroups| Place::Guest { arch, cpus, cgroups };
        match self {
            Self::Licences => (Place::CargoDeny, ""),
            Self::Unit => (Place::Unprivileged, ""),
            Self::Host => (Place::Root { ignored: false, optimised: false }, ""),
            Self::Slow => (Place::Root { ignored: true, optimised: false }, SLOW_FILTER),
            Self::Peer => (Place::Root { ignored: true, optimised: true }, "stacks::peer::"),
            Self::Soak => (Place::Root { ignored: true, optimised: true }, "soak::"),
            Self::Fleet => (Place::Engines, "fleet::"),
            Self::Fuzz => (Place::Fuzzer, ""),
            Self::Pprof => (Place::Pprof, "profiles::pprof"),
            Self::Arm64 => (guest(Arch::Arm64, 1, Cgroups::V2), "arm64::"),
            Self::OldestKernel => {
                (Place::Mpi(Arch::X86, 2, &[Kernel::Linux5_10]), "oldest_kernel::")
            }
            Self::Skylake => (Place::Rig(Rig::Skylake, ""), "rig::"),
            Self::Tickless => {
                (Place::Rig(Rig::Skylake, "nohz_full=1"), "rig::sampling::an_isolated")
            }
            Self::Genoa => (Place::Rig(Rig::Genoa, ""), "rig::"),
            Self::SapphireRapids => (Place::Rig(Rig::SapphireRapids, ""), "rig::"),
            Self::MpiSmall => (Place::Mpi(Arch::Arm64, 1, DEBIAN_12), "mpi::small::"),
            Self::MpiFull => (Place::Mpi(Arch::Arm64, 1, &[Kernel::Linux6_12]), "mpi::full::"),
            Self::MpiLong => (Place::Root { ignored: true, optimised: true }, "mpi::long::"),
            Self::MpiOthers => (Place::OtherMpis, "mpi::others::"),
            Self::CgroupV1 => (guest(Arch::X86, 2, Cgroups::V1), "cgroup_v1::"),
            Self::CgroupV2 => (guest(Arch::X86, 2, Cgroups::V2), "cgroup_v2::"),
            Self::ManyCpus => (guest(Arch::X86, 32, Cgroups::V2), "many_cpus::"),
            Self::Hotplug => (guest(Arch::X86, 4, Cgroups::V2), "hotplug::"),
            Self::Service => {
                (Place::Node(Debian::Bookworm, Kernel::Linux6_1, Cgroups::V2), "service::")
            }
            // Debian's 6.12 has no v1 memory or cpuset controller.
            Self::SlurmV1 => {
                (Place::Node(Debian::Bookworm, Kernel::Linux6_1, Cgroups::V1), "slurm::")
            }
            Self::SlurmV2 => {
                (Place::Node(Debian::Bookworm, Kernel::Linux6_12, Cgroups::V2), "slurm::")
            }
            Self::Htcondor => {
                (Place::Node(Debian::Trixie, Kernel::Linux6_12, Cgroups::V2), "htcondor::")
            }
        }
    }

    pub fn packages(self) -> Vec<&'static str> {
        match self.definition().0 {
            Place::Unprivileged => {
                [&["chromium", "gcc", "libpfm4-dev"], &SYMBOL_PACKAGES[..]].concat()
            }
            Place::CargoDeny => vec!["gcc"],
            Place::Fuzzer => crate::fuzz::PACKAGES.to_vec(),
            Place::Engines => vec!["default-jre-headless", "python3-venv"],
            Place::Pprof => vec!["golang-github-google-pprof-dev", "golang-go"],
            Place::Root { .. } if matches!(self, Self::Peer) => {
                [&HOST_PACKAGES[..], &["hpcc", "python3", "xz-utils"]].concat()
            }
            Place::Root { .. } if matches!(self, Self::MpiLong) => {
                [&HOST_PACKAGES[..], &MPI_PACKAGES, &["hpcc"]].concat()
            }
            Place::Root { .. } => {
                [&HOST_PACKAGES[..], &MPI_PACKAGES, PACKAGES_FOR_32_BITS].concat()
            }
            Place::OtherMpis => [&MPI_PACKAGES[..], &["gfortran", "python3-venv"]].concat(),
            Place::Mpi(arch, ..) | Place::Guest { arch, .. } => arch.packages(),
            Place::Rig(..) => [&Arch::X86.packages()[..], &rig::PACKAGES].concat(),
            Place::Node(..) => node::packages(),
        }
    }
}
