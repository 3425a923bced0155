//! `cargo xtask test` and `accept`: which tests run where.

use std::ffi::OsStr;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use xshell::{Shell, cmd};

use crate::cargo::{self, Built};
use crate::failures::run_tests;
use crate::spelling::name;
use crate::vm::node::{self, Debian};
use crate::vm::{self, Arch, Cgroups, Image, Kernel, Machine, Rig, rig};
use crate::{debian, folders, fuzz, licences, mpi_others, sudo};

pub const QUICK: &[Suite] = &[
    Suite::Unit,
    Suite::Pprof,
    Suite::Host,
    Suite::Arm64,
    Suite::MpiSmall,
    Suite::OldestKernel,
    Suite::Skylake,
];
pub const SLOW: &[Suite] = &[
    Suite::Licences,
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
/// What runs a 32-bit program. Unlike gcc-multilib, it can be installed beside a cross compiler.
const PACKAGES_FOR_32_BITS: &[&str] =
    if cfg!(target_arch = "x86_64") { &["libc6-i386"] } else { &[] };
/// What builds and runs MPI programs, with either library.
pub const MPI_PACKAGES: [&str; 4] = ["libmpich-dev", "libopenmpi-dev", "mpich", "openmpi-bin"];
/// What makes the binaries whose symbols are read.
const SYMBOL_PACKAGES: [&str; 7] =
    ["clang", "dwz", "g++", "gcc-aarch64-linux-gnu", "gfortran", "libc6-dbg", "xz-utils"];
/// The test targets that need root on this kernel.
const AS_ROOT: [&str; 2] = ["host", "rehearsal"];
/// The Python packages that read exported datasets.
const ENGINES: [&str; 2] = ["duckdb-cli==2.0.1", "pyspark==4.3.0"];
const DEBIAN_12: &[Kernel] = &[Kernel::Linux6_1, Kernel::Linux6_12];
const GUEST_TIME_LIMIT: Duration = Duration::from_mins(10);

#[derive(clap::Args)]
pub struct Selection {
    /// Run only these
    suites: Vec<Suite>,
    /// Arguments for the test executables, such as a test's name, in place of a suite's own filter
    #[arg(last = true)]
    filter: Vec<String>,
}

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
    /// Call paths of Debian's programs beside perf's, as root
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

enum Place {
    CargoDeny,
    Unprivileged,
    Fuzzer,
    /// Unprivileged, with the [`ENGINES`].
    Engines,
    /// Unprivileged, with pprof.
    Pprof,
    Root {
        ignored: bool,
        /// With the binaries of a release.
        optimised: bool,
    },
    /// As root, with the MPIs of [`mpi_others`].
    OtherMpis,
    /// On each of Debian 12's kernels.
    Guest {
        arch: Arch,
        cpus: u16,
        cgroups: Cgroups,
    },
    /// With these further parameters for the kernel.
    Rig(Rig, &'static str),
    /// A guest with MPI and so many CPUs, on these kernels.
    Mpi(Arch, u16, &'static [Kernel]),
    Node(Debian, Kernel, Cgroups),
}

impl Suite {
    /// Where its tests run, and how their names begin.
    fn definition(self) -> (Place, &'static str) {
        let guest = |arch, cpus, cgroups| Place::Guest { arch, cpus, cgroups };
        match self {
            Self::Licences => (Place::CargoDeny, ""),
            Self::Unit => (Place::Unprivileged, ""),
            Self::Host => (Place::Root { ignored: false, optimised: false }, ""),
            Self::Slow => (Place::Root { ignored: true, optimised: false }, "slow::"),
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

    fn packages(self) -> Vec<&'static str> {
        match self.definition().0 {
            Place::Unprivileged => {
                [&["chromium", "gcc", "libpfm4-dev"], &SYMBOL_PACKAGES[..]].concat()
            }
            Place::CargoDeny => vec!["gcc"],
            Place::Fuzzer => fuzz::PACKAGES.to_vec(),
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

    fn run(self, sh: &Shell, filter: &[String]) -> Result<()> {
        let (place, own_filter) = self.definition();
        let filter = if filter.is_empty() { &[own_filter.to_owned()] } else { filter };
        match place {
            Place::Unprivileged => unprivileged(sh, filter),
            Place::CargoDeny => licences::check(sh),
            Place::Fuzzer => fuzz::run(sh, filter),
            Place::Engines => with_engines(sh, filter),
            Place::Pprof => with_pprof(sh, filter),
            Place::Root { ignored, optimised } => as_root(sh, ignored, optimised, &[], filter),
            Place::OtherMpis => {
                let folder = mpi_others::install(sh)?;
                as_root(sh, true, false, &[("TRIDENT_MPI_OTHERS", folder.as_os_str())], filter)
            }
            Place::Rig(cpu, parameters) => {
                let mut image = rig::image(sh)?;
                vm::mpi::add(sh, &image, Arch::X86)?;
                parameters.clone_into(&mut image.parameters);
                in_guest(sh, cpu.machine(), &image, filter)
            }
            Place::Guest { arch, cpus, cgroups } => {
                let image = Image::new(sh, arch)?;
                all(DEBIAN_12.iter().map(|&kernel| {
                    in_guest(sh, Machine::new(arch, kernel, cpus, cgroups), &image, filter)
                }))
            }
            Place::Mpi(arch, cpus, kernels) => {
                let image = Image::new(sh, arch)?;
                vm::mpi::add(sh, &image, arch)?;
                all(kernels.iter().map(|&kernel| {
                    in_guest(sh, Machine::new(arch, kernel, cpus, Cgroups::V2), &image, filter)
                }))
            }
            Place::Node(release, kernel, cgroups) => {
                let machine = Machine::new(Arch::X86, kernel, 2, cgroups);
                in_guest(sh, machine, &node::image(sh, release)?, filter)
            }
        }
    }
}

/// Runs the selected suites, or else the `usual` ones. A failure does not stop the rest.
pub fn run(sh: &Shell, selection: &Selection, usual: &[Suite]) -> Result<()> {
    let suites = if selection.suites.is_empty() { usual } else { &selection.suites };
    let mut packages: Vec<_> = suites.iter().flat_map(|suite| suite.packages()).collect();
    packages.sort_unstable();
    packages.dedup();
    debian::install(sh, &packages)?;

    let mut outcomes = Vec::new();
    for suite in suites {
        eprintln!("\n== {} ==", name(suite));
        let start = Instant::now();
        let outcome = suite.run(sh, &selection.filter);
        outcomes.push((name(suite), start.elapsed().as_secs(), outcome));
    }
    eprintln!();
    for (name, seconds, outcome) in &outcomes {
        match outcome {
            Ok(()) => eprintln!("{name:<15} {seconds:>4} s  passed"),
            Err(error) => eprintln!("{name:<15} {seconds:>4} s  FAILED: {error:#}"),
        }
    }
    ensure!(outcomes.iter().all(|(.., outcome)| outcome.is_ok()), "not every suite passed");
    Ok(())
}

/// Goes through all the outcomes, and then fails if any did.
fn all(outcomes: impl Iterator<Item = Result<()>>) -> Result<()> {
    let failures: Vec<_> = outcomes.filter_map(Result::err).map(|e| format!("{e:#}")).collect();
    ensure!(failures.is_empty(), "{}", failures.join("; "));
    Ok(())
}

/// One build serves every suite on the host: choosing packages would change their dependencies'
/// features, and compile those again.
fn build_for_host(sh: &Shell) -> Result<Built> {
    cargo::build(cmd!(sh, "cargo build --locked --workspace --all-targets"))
}

fn unprivileged(sh: &Shell, filter: &[String]) -> Result<()> {
    let built = build_for_host(sh)?;
    let _trident = sh.push_env("TRIDENT_BIN", built.binary("trident-bpf")?);
    let _workload = sh.push_env("TRIDENT_WORKLOAD", built.binary("workload")?);
    let mut count = 0;
    let tests =
        built.tests.iter().filter(|test| test.name != "guest" && !AS_ROOT.contains(&&*test.name));
    all(tests.map(|test| {
        let _inside = sh.push_dir(&test.package);
        let command = || sh.cmd(&test.path).env("CARGO_MANIFEST_DIR", &test.package).args(filter);
        let selected = count_tests(command())?;
        count += selected;
        if selected > 0 {
            run_tests(command())?;
        }
        Ok(())
    }))?;
    ensure!(count > 0, "no test matches {filter:?}");
    Ok(())
}

fn with_engines(sh: &Shell, filter: &[String]) -> Result<()> {
    let environment = folders::cache()?.join("engines");
    cmd!(sh, "python3 -m venv {environment}").run()?;
    cmd!(sh, "{environment}/bin/pip install --quiet").args(ENGINES).run()?;
    let _engines = sh.push_env("TRIDENT_ENGINES", environment.join("bin"));
    unprivileged(sh, &[filter, &["--ignored".to_owned()]].concat())
}

fn with_pprof(sh: &Shell, filter: &[String]) -> Result<()> {
    let folder = folders::cached("pprof", |folder| {
        // Debian ships only its source, in a GOPATH with all that it needs.
        let build = cmd!(sh, "go build -o {folder}/pprof github.com/google/pprof");
        let settings =
            [("GO111MODULE", "off"), ("GOPATH", "/usr/share/gocode"), ("CGO_ENABLED", "0")];
        Ok(build.envs(settings).run()?)
    })?;
    let _pprof = sh.push_env("TRIDENT_PPROF", folder.join("pprof"));
    unprivileged(sh, &[filter, &["--ignored".to_owned()]].concat())
}

fn as_root(
    sh: &Shell,
    ignored: bool,
    optimised: bool,
    more_variables: &[(&str, &OsStr)],
    filter: &[String],
) -> Result<()> {
    let built = build_for_host(sh)?;
    let release = optimised.then(|| cargo::build(cargo::binaries(sh, "release"))).transpose()?;
    let binaries = release.as_ref().unwrap_or(&built);
    let ignored = ignored.then_some("--ignored");
    // Unpacked and not installed, which would start its server.
    let architecture = cmd!(sh, "dpkg --print-architecture").quiet().read().ok();
    let prometheus = architecture.as_ref().map(|own| debian::unpacked(sh, "prometheus", own));
    let prometheus = prometheus.transpose()?.map(|files| files.join("usr/bin"));
    let older = architecture.map(|own| debian::unpacked_from_11(sh, &["dash", "libc6"], &own));
    let older = older.transpose()?;
    let mut count = 0;
    all(AS_ROOT.into_iter().map(|name| {
        let test = built.test(name)?;
        let mut variables = vec![
            ("TRIDENT_BIN", binaries.binary("trident-bpf")?.as_os_str()),
            ("TRIDENT_WORKLOAD", binaries.binary("workload")?.as_os_str()),
            ("CARGO_MANIFEST_DIR", test.package.as_os_str()),
        ];
        variables.extend(more_variables);
        variables.extend(prometheus.as_ref().map(|bin| ("TRIDENT_PROMETHEUS", bin.as_os_str())));
        variables.extend(older.as_ref().map(|files| ("TRIDENT_DEBIAN_11", files.as_os_str())));
        let _inside = sh.push_dir(&test.package);
        let selected = count_tests(sh.cmd(&test.path).args(ignored).args(filter))?;
        count += selected;
        if selected > 0 {
            // A shell starts background jobs with SIGINT ignored, which the tests would inherit.
            let command = sudo::as_root(sh, "env", &variables).arg("--default-signal");
            // Tests that ran side by side would disturb each other's counts.
            run_tests(command.arg(&test.path).arg("--test-threads=1").args(ignored).args(filter))?;
        }
        Ok(())
    }))?;
    ensure!(count > 0, "no test matches {filter:?}");
    Ok(())
}

fn count_tests(test: xshell::Cmd) -> Result<usize> {
    Ok(test.arg("--list").read()?.lines().filter(|line| line.ends_with(": test")).count())
}

fn in_guest(sh: &Shell, machine: Machine, image: &Image, filter: &[String]) -> Result<()> {
    let filter = shlex::try_join(filter.iter().map(String::as_str))?;
    let script = format!(
        "guest --ignored --list {filter} | grep ': test$' >/dev/null ||
            {{ echo No test matches.; exit 1; }}
         guest --ignored --test-threads=1 {filter}"
    );
    let status = vm::boot(sh, machine, image, &script, GUEST_TIME_LIMIT)?;
    ensure!(status == 0, "exit status {status} in the guest ({machine})");
    Ok(())
}
