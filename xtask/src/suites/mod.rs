//! `cargo xtask test` and `accept`: runs the suites, and reports how each one ended.

mod catalog;
mod host;

use std::time::{Duration, Instant};
use std::{panic, thread};

use anyhow::{Result, ensure};
use xshell::Shell;

use self::catalog::{DEBIAN_12, Place, Suite};
pub use self::catalog::{MPI_PACKAGES, QUICK, SLOW};
use self::host::{all, as_root, unprivileged, with_engines, with_pprof};
use crate::spelling::name;
use crate::vm::{self, Arch, Cgroups, Image, Machine, node, rig};
use crate::{debian, fuzz, licences, mpi_others};

const GUEST_TIME_LIMIT: Duration = Duration::from_mins(10);

#[derive(clap::Args)]
pub struct Selection {
    /// Run only these
    suites: Vec<Suite>,
    /// Arguments for the test executables, such as a test's name, in place of a suite's own filter
    #[arg(last = true)]
    filter: Vec<String>,
}

/// Runs the selected suites, or else the `usual` ones. A failure does not stop the rest.
pub fn run(sh: &Shell, selection: &Selection, usual: &[Suite]) -> Result<()> {
    let suites = if selection.suites.is_empty() { usual } else { &selection.suites };
    let mut packages: Vec<_> = suites.iter().flat_map(|suite| suite.packages()).collect();
    packages.sort_unstable();
    packages.dedup();
    debian::install(sh, &packages)?;

    // The tests' `skip!` adds a line to this file. It is created here so that root does not own it.
    let scratch = sh.create_temp_dir()?;
    let skips = scratch.path().join("skips");
    sh.write_file(&skips, "")?;
    let _skips = sh.push_env("TRIDENT_SKIPS", &skips);

    let run_lane = |sh: &Shell, lane| -> Vec<_> {
        let run_one = |suite: &Suite| {
            eprintln!("\n== {} ==", name(suite));
            let start = Instant::now();
            let outcome = run_suite(sh, *suite, &selection.filter);
            (name(suite), start.elapsed().as_secs(), outcome)
        };
        suites.iter().filter(|suite| Lane::of(**suite) == lane).map(run_one).collect()
    };
    let mut outcomes = run_lane(sh, Lane::Alone);
    thread::scope(|scope| {
        let other_shell = sh.clone();
        let arm64 = scope.spawn(move || run_lane(&other_shell, Lane::Arm64));
        outcomes.extend(run_lane(sh, Lane::Rig));
        outcomes.extend(arm64.join().unwrap_or_else(|cause| panic::resume_unwind(cause)));
    });

    eprintln!("\n{}", sh.read_file(skips)?);
    for (name, seconds, outcome) in &outcomes {
        match outcome {
            Ok(()) => eprintln!("{name:<15} {seconds:>4} s  passed"),
            Err(error) => eprintln!("{name:<15} {seconds:>4} s  FAILED: {error:#}"),
        }
    }
    ensure!(outcomes.iter().all(|(.., outcome)| outcome.is_ok()), "not every suite passed");
    Ok(())
}

/// The suites of one lane run one after another, and the rig's lane runs beside arm64's.
///
/// The guests of those two lanes each use one CPU of the host, and keep time by counting
/// instructions, so the host's load changes none of their results.
#[derive(Clone, Copy, PartialEq)]
enum Lane {
    Alone,
    Arm64,
    Rig,
}

impl Lane {
    fn of(suite: Suite) -> Self {
        match suite.definition().0 {
            Place::Guest { arch: Arch::Arm64, .. } | Place::Mpi(Arch::Arm64, ..) => Self::Arm64,
            Place::Rig(..) => Self::Rig,
            _ => Self::Alone,
        }
    }
}

fn run_suite(sh: &Shell, suite: Suite, filter: &[String]) -> Result<()> {
    let (place, own_filter) = suite.definition();
    let own_filter: Vec<_> = own_filter.split(' ').map(str::to_owned).collect();
    let filter = if filter.is_empty() { &own_filter } else { filter };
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
